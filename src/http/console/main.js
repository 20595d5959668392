// The token stays in this page's memory, and the page can do only what the token can.

import { call, element, follow } from './gateway.js';
import { phone } from './phone.js';

const MOST_EVENTS = 200;
const [watch, explain, events, status, verdict] = ['watch', 'explain', 'events', 'status', 'verdict'].map((id) =>
  document.getElementById(id),
);
const token = () => watch.token.value.trim().replace(/^Bearer /i, '');
let watching;

function onEvent({ name, data, text }) {
  const by = data.actor && `by ${data.actor_name ?? data.actor}`;
  const summary = [new Date().toLocaleTimeString(), name, data.path ?? data.reason ?? data.resources, by];
  events.prepend(
    element(
      'li',
      {},
      element('details', {}, element('summary', {}, summary.filter(Boolean).join(' ')), element('pre', {}, text)),
    ),
  );
  events.children[MOST_EVENTS]?.remove();
}

watch.onsubmit = (event) => {
  event.preventDefault();
  watching?.abort();
  watching = new AbortController();
  events.replaceChildren();
  verdict.replaceChildren();
  follow(token(), { onEvent, onStatus: (text) => status.replaceChildren(text), signal: watching.signal });
};

explain.onsubmit = async (event) => {
  event.preventDefault();
  if (!watch.reportValidity()) return;
  const query = new URLSearchParams([...new FormData(explain)].filter(([, value]) => value));
  try {
    const { allowed, reason, notes } = await (await call(token(), `api/tenants/-/explain?${query}`)).json();
    verdict.className = allowed ? 'yes' : 'no';
    verdict.textContent = [`${allowed ? 'Visible' : 'Not visible'}: ${reason}`, ...notes].join('\n');
  } catch (error) {
    verdict.className = 'no';
    verdict.textContent = error.message;
  }
};

const members = await (await fetch('console/members')).json();
if (members.length > 0) {
  document.getElementById('demo').hidden = false;
  document.getElementById('phones').append(...members.map(phone));
  watch.token.value = members[1].token;
  watch.requestSubmit();
  status.before(element('small', {}, `${members[1].name}'s token is filled in · `));
  watch.token.addEventListener('input', () => status.previousSibling.remove(), { once: true });
}
