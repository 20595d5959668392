// Calls to the gateway that served this page, with whatever token is given.

/** Throws the gateway's own message unless the answer is a success. */
export async function call(token, path, { headers, ...options } = {}) {
  const response = await fetch(path, {
    ...options,
    headers: { ...headers, authorization: `Bearer ${token}` },
    cache: 'no-store',
  });
  if (response.ok) return response;
  const { message = response.statusText } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(message), { isFinal: response.status < 500 && response.status !== 429 });
}

/** Follows the record feed until the signal, or until the token is refused. `text` is the data as it was sent. */
export async function follow(token, { onEvent, onStatus, signal }) {
  let cursor = '';
  while (!signal?.aborted) {
    try {
      const response = await call(token, 'api/events', { headers: { 'last-event-id': cursor }, signal });
      onStatus('live');
      for await (const { event: name, id, data: text } of frames(response)) {
        const data = JSON.parse(text);
        cursor = id ?? (data.resumed === false ? data.last_event_id : cursor);
        if (name !== 'stream.checkpoint') onEvent({ name, data, text });
      }
    } catch (error) {
      if (signal?.aborted) return;
      if (error.isFinal) return onStatus(error.message);
    }
    onStatus('reconnecting');
    await new Promise((resolve) => setTimeout(resolve, 500 + Math.random() * 1000));
  }
}

async function* frames(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = '';
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const whole = (rest + chunk.value).split('\n\n');
    rest = whole.pop();
    for (const frame of whole) {
      const fields = Object.fromEntries(frame.split('\n').map((line) => line.split(/: ?(.*)/s)));
      if (fields.event) yield fields;
    }
  }
}

/** An element whose text stays text. */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}
