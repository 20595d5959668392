// One demo member's grocery list.

import { call, element, follow } from './gateway.js';

const HIGHLIGHT_MS = 4000;

// A browser has six connections to a host, so only the window last used follows its members' lists.
const windows = new BroadcastChannel('rowcast demo');

export function phone({ id, name, tenant, token }) {
  const card = document.querySelector('#phone').content.firstElementChild.cloneNode(true);
  const part = (selector) => card.querySelector(selector);
  const recent = new Map();
  let groceries = [];
  let [isFetching, isStale] = [false, false];

  const complain = (error) => part('[role=alert]').replaceChildren(error?.message ?? '');
  const write = (method, path, fields) =>
    call(token, `api/aep/${path}`, { method, body: JSON.stringify(fields) }).then(() => complain(), complain);

  function row({ path, name, checked }) {
    const box = element('input', {
      type: 'checkbox',
      checked,
      onchange: () => write('PATCH', path, { checked: box.checked }),
    });
    const by = recent.get(path)?.by;
    return element(
      'li',
      { className: by ? 'changed' : '' },
      element('label', {}, box, element('span', {}, name), element('small', {}, by ?? '')),
    );
  }
  const render = () => part('ul').replaceChildren(...groceries.map(row));

  async function refetch() {
    isStale = true;
    if (isFetching) return;
    for (isFetching = true; isStale; render()) {
      isStale = false;
      await call(token, 'api/aep/groceries').then(async (page) => {
        groceries = (await page.json()).results;
      }, complain);
    }
    isFetching = false;
  }

  function onEvent({ data }) {
    if (data.record && data.actor !== `users/${id}`) {
      clearTimeout(recent.get(data.path)?.timer);
      const timer = setTimeout(() => recent.delete(data.path) && render(), HIGHLIGHT_MS);
      recent.set(data.path, { by: data.actor_name ?? 'Someone', timer });
    }
    refetch();
  }

  card.ariaLabel = name;
  part('h2 span').textContent = name;
  part('form').onsubmit = (event) => {
    event.preventDefault();
    write('POST', 'groceries', { name: event.target.food.value });
    event.target.reset();
  };
  const onStatus = (status) => part('h2 small').replaceChildren(`${tenant} · ${status}`);
  let following;
  function resume() {
    if (following) return;
    following = new AbortController();
    windows.postMessage(null);
    follow(token, { onEvent, onStatus, signal: following.signal });
  }
  windows.addEventListener('message', () => {
    following?.abort();
    following = undefined;
    onStatus('paused until you click here');
  });
  for (const name of ['focus', 'pointerdown']) addEventListener(name, resume);
  resume();
  return card;
}
