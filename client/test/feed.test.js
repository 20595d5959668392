import { once } from 'node:events';
import { createServer } from 'node:http';
import { expect, onTestFinished, test } from 'vitest';
import { Rowcast } from '../src/index.ts';
import { sharedDemo } from './support/demo.js';

const demo = sharedDemo();

function follow(client, options) {
  const [events, errors] = [[], []];
  const subscription = client.subscribe({
    onEvent: (event) => events.push(event),
    onStatus: (_, error) => error && errors.push(error),
    ...options,
  });
  onTestFinished(() => subscription.close());
  const summary = ({ name, data }) => `${name} ${data.path ?? data.reason ?? data.resumed ?? data.resources}`;
  const heard = () => events.filter(({ name }) => name !== 'stream.checkpoint').map(summary);
  return { events, errors, subscription, heard, live: () => expect.poll(() => subscription.status).toBe('live') };
}

async function mockGateway(respond) {
  const requests = [];
  const server = createServer((request, response) => {
    requests.push({ at: performance.now(), cursor: request.headers['last-event-id'] });
    respond(response, requests.length);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  return { requests, client: new Rowcast({ url: `http://127.0.0.1:${server.address().port}` }) };
}

const READY = 'event: stream.ready\ndata: {"resumed":false,"last_event_id":"e.1"}\n\n';
const stream = (response) => response.writeHead(200, { 'content-type': 'text/event-stream' });

test("every kind of event arrives, but not this client's own writes or another household's", async () => {
  const sam = demo.client('sam');
  const feed = follow(sam);
  await feed.live();
  await sam.update('groceries/1', { checked: true });
  await demo.client('kim').update('groceries/5', { checked: true });
  await demo.client('sam').update('groceries/2', { checked: true });
  await demo.sql("insert into recipes (household_id, title) values ('maple', 'Soup')");
  await demo.sql('update recipes set private = true where id = 3');
  await demo.sql("select rowcast.allow('maple', 'users/sam', 'recipe/3')");
  await demo.sql('delete from recipes where id = 3');
  await demo.sql('truncate groceries');
  await expect
    .poll(feed.heard)
    .toEqual([
      'stream.ready false',
      'resource.updated groceries/2',
      'resource.created recipes/3',
      'resource.hidden recipes/3',
      'access.changed recipe',
      'resource.deleted recipes/3',
      'stream.reset collection_truncated',
      'stream.ready false',
    ]);
});

test("it resumes from a list's cursor, and after the gateway restarts", async () => {
  const gateway = await demo.serve();
  const alex = demo.client('alex', { url: gateway.url });
  const { lastEventId } = await alex.list('groceries');
  await demo.sql('delete from groceries where id = 1');
  const feed = follow(alex, { lastEventId });
  await expect.poll(feed.heard).toHaveLength(2);
  await gateway.stop();
  await demo.sql('delete from groceries where id = 2');
  onTestFinished((await demo.serve(gateway.port)).stop);
  await expect
    .poll(feed.heard)
    .toEqual([
      'stream.ready true',
      'resource.deleted groceries/1',
      'stream.closed shutdown',
      'stream.ready true',
      'resource.deleted groceries/2',
    ]);
});

test('a refused or expired token is replaced', async () => {
  const lifetimes = [3, 3600];
  const token = ({ refresh }) => (refresh ? demo.token('sam', lifetimes.shift()) : 'stale');
  const feed = follow(demo.client('sam', { token }));
  await expect.poll(feed.heard).toEqual(['stream.ready false', 'stream.closed token_expired', 'stream.ready true']);
});

test('a bad filter fails for good, with the reason', async () => {
  const feed = follow(demo.client('sam'), { resources: ['grocery'], filter: 'internal_note == null' });
  await expect.poll(() => feed.subscription.status).toBe('failed');
  expect(feed.errors).toMatchObject([{ code: 'invalid_filter' }]);
});

test('a connection that falls silent, before or after its headers, is replaced', async () => {
  const { client, requests } = await mockGateway((response, count) => count > 1 && stream(response).write(READY));
  const feed = follow(client, { silenceMs: 1000 });
  await expect.poll(() => requests.slice(0, 3).map(({ cursor }) => cursor)).toEqual([undefined, undefined, 'e.1']);
  expect(feed.errors[0].message).toBe('the connection fell silent');
});

test('retries back off and honour Retry-After', async () => {
  const { client, requests } = await mockGateway((response, count) =>
    response.writeHead(503, count === 1 ? { 'retry-after': '1' } : {}).end('not JSON'),
  );
  follow(client);
  await expect.poll(() => requests.length).toBeGreaterThan(3);
  for (const [n, least] of [1100, 240, 490].entries())
    expect(requests[n + 1].at - requests[n].at).toBeGreaterThan(least);
});

test('checkpoints and overflows move the cursor, and half a frame does not', async () => {
  const scripts = [
    `${READY}id: e.5\nevent: stream.checkpoint\ndata: {}\n\nid: e.6\nevent: resource.deleted\ndata: {"pa`,
    'event: stream.reset\ndata: {"reason":"subscriber_overflow","resume_after_event_id":"e.9"}\n\n',
    'id: e.10\nevent: future.thing\ndata: {"count":9007199254740993}\n\n',
  ];
  const { client, requests } = await mockGateway((response, count) => stream(response).end(scripts[count - 1]));
  const feed = follow(client);
  await expect.poll(() => requests.slice(1, 4).map(({ cursor }) => cursor)).toEqual(['e.5', 'e.9', 'e.10']);
  expect(feed.events.at(-1).data.count).toBe(9007199254740993n);
});

test('nothing is delivered after close', async () => {
  const { client } = await mockGateway((response) => stream(response).write(READY + READY));
  const names = [];
  const onEvent = ({ name }) => {
    names.push(name);
    subscription.close();
  };
  const subscription = client.subscribe({ onEvent });
  await expect.poll(() => subscription.status).toBe('closed');
  expect(names).toEqual(['stream.ready']);
});
