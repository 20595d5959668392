// Fetches, writes and events overtaking each other, against the real gateway.

import { QueryClient, QueryObserver } from '@tanstack/react-query';
import { expect, onTestFinished, test } from 'vitest';
import { Store } from '../src/react/store.ts';
import { sharedDemo } from './support/demo.js';

const demo = sharedDemo();

function gate() {
  const gate = {};
  gate.reached = new Promise((resolve) => Object.assign(gate, { reach: resolve }));
  const opened = new Promise((resolve) => Object.assign(gate, { open: resolve }));
  gate.pass = () => {
    gate.reach();
    return opened;
  };
  return gate;
}

/** Alex's tab. `hold` stops the next request or answer of a method, or the next events, until opened. */
async function tab(resource = 'grocery', collection = 'groceries') {
  const [requests, changes, gates, queries] = [[], [], new Map(), new QueryClient()];
  const pass = (name) => {
    const held = gates.get(name);
    gates.delete(name);
    return held?.pass();
  };
  const delayed = async (url, init) => {
    if (url.includes('/api/events')) {
      const response = await fetch(url, init);
      const transform = async (chunk, out) => {
        await pass('events');
        out.enqueue(chunk);
      };
      return new Response(response.body.pipeThrough(new TransformStream({ transform })), response);
    }
    const method = init.method ?? 'GET';
    requests.push(method);
    await pass(`${method} request`);
    const response = await fetch(url, init);
    await pass(`${method} answer`);
    return response;
  };
  const store = new Store(demo.client('alex', { fetch: delayed }), queries, { [resource]: collection }, 'alex');
  const mirror = store.mirror(resource);
  store.onChanges.add((batch) => changes.push(...batch));
  onTestFinished(store.connect());
  await expect.poll(() => store.status).toBe('live');
  const show = (view = {}) => {
    const queryFn = ({ signal }) => (view.id ? mirror.item(view, signal) : mirror.list(view, signal));
    const observer = new QueryObserver(queries, { queryKey: mirror.shelf.key(view), queryFn, retry: false });
    const names = () =>
      [observer.getCurrentResult().data ?? []]
        .flat()
        .map(({ name }) => name)
        .join(' ');
    names.history = new Set();
    onTestFinished(observer.subscribe(() => names() && names.history.add(names())));
    return names;
  };
  const hold = (name) => gates.set(name, gate()).get(name);
  return { mirror, requests, changes, show, hold, heard: (count) => expect.poll(() => changes).toHaveLength(count) };
}

const SEEDED = 'Milk Eggs Sourdough Tomatoes';
const rename = (id, name) => demo.as('sam', `update groceries set name = '${name}' where id = ${id}`);

async function tabWithList() {
  const opened = await tab();
  const list = opened.show();
  await expect.poll(list).toBe(SEEDED);
  return { ...opened, list };
}

test('events are written into lists and items with no request', async () => {
  const { show, list, requests, changes } = await tabWithList();
  const item = show({ id: '1' });
  await expect.poll(item).toBe('Milk');
  await rename(1, 'Cream');
  await demo.as(
    'alex',
    "delete from groceries where id = 2; insert into groceries (household_id, name) values ('maple', 'Jam')",
  );
  await expect.poll(list).toBe('Cream Sourdough Tomatoes Jam');
  expect([item(), requests]).toEqual(['Cream', ['GET', 'GET']]);
  expect(changes).toMatchObject([
    { kind: 'updated', previous: { name: 'Milk' }, record: { name: 'Cream' }, actorName: 'Sam', byMe: false },
    { kind: 'deleted', previous: { name: 'Eggs' }, record: undefined, byMe: true },
    { kind: 'created', previous: undefined },
  ]);
});

test('a filtered list is refetched once for a burst', async () => {
  const { show, requests } = await tab();
  const list = show({ filter: "name.startsWith('M')" });
  await expect.poll(list).toBe('Milk');
  await demo.sql("update groceries set name = case id when 1 then 'Cream' else 'M' || id end");
  await expect.poll(list).toBe('M2 M3 M4');
  expect(requests).toHaveLength(2);
});

test.each([
  [{}, 'Cream Sourdough Tomatoes'],
  [{ id: '1' }, 'Cream'],
])('a fetch of %j that was in flight does not overwrite newer events', async (view, expected) => {
  const { show, hold, heard } = await tab();
  const answer = hold('GET answer');
  const names = show(view);
  await answer.reached;
  await rename(1, 'Cream');
  await demo.sql('delete from groceries where id = 2');
  await heard(2);
  answer.open();
  await expect.poll(() => [...names.history]).toEqual([expected]);
});

test('a revocation during the first fetch is followed by another fetch', async () => {
  const { show, hold, heard } = await tab();
  const answer = hold('GET answer');
  const list = show();
  await answer.reached;
  const [{ deny }] = await demo.sql("select rowcast.deny('maple', 'users/alex', 'grocery/1')");
  onTestFinished(() => demo.sql(`select rowcast.revoke('${deny}')`));
  await rename(2, 'Yolks');
  await heard(1);
  answer.open();
  await expect.poll(list).toBe('Yolks Sourdough Tomatoes');
});

test('neither an event nor a fetch overwrites a pending write', async () => {
  const { mirror, show, list, hold, heard, changes } = await tabWithList();
  const request = hold('PATCH request');
  const saved = mirror.write('1', { name: 'Mine' });
  await rename(1, 'Theirs');
  await heard(1);
  await expect.poll(show({ id: '1' })).toBe('Mine');
  request.open();
  await saved;
  await rename(1, 'Later');
  await expect.poll(list).toBe('Later Eggs Sourdough Tomatoes');
  expect([...list.history].map((names) => names.split(' ')[0])).toEqual(['Milk', 'Mine', 'Later']);
  expect(changes.map(({ record }) => record.name)).toEqual(['Theirs', 'Later']);
});

test("an older event that arrives after a write's answer does not undo the write", async () => {
  const { mirror, list, hold, heard } = await tabWithList();
  const events = hold('events');
  await rename(1, 'Theirs');
  await events.reached;
  await mirror.write('1', { name: 'Mine' });
  const echo = hold('events');
  events.open();
  await heard(1);
  expect(list()).toBe('Mine Eggs Sourdough Tomatoes');
  echo.open();
});

test("a write's late answer does not overwrite a newer event", async () => {
  const { mirror, list, hold, heard } = await tabWithList();
  const answers = [hold('PATCH answer'), hold('POST answer')];
  const writes = [mirror.write('1', { name: 'Mine' }), mirror.create(undefined, { name: 'Jam' })];
  await Promise.all(answers.map(({ reached }) => reached));
  await rename(1, 'Later');
  await demo.sql("delete from groceries where name = 'Jam'");
  await heard(2);
  for (const answer of answers) answer.open();
  await Promise.all(writes);
  expect(list()).toBe('Later Eggs Sourdough Tomatoes');
});

test('a write that changed nothing does not hide later changes for long', async () => {
  const { mirror, list } = await tabWithList();
  await mirror.write('1', { name: 'Milk' });
  await rename(1, 'Cream');
  await expect.poll(list).toBe('Cream Eggs Sourdough Tomatoes');
});

test('a refused write is taken back, and writes to one record land in order', async () => {
  const { mirror, list, hold } = await tabWithList();
  const refused = mirror.write('1', { name: '' });
  expect(list()).toBe(' Eggs Sourdough Tomatoes');
  await expect(refused).rejects.toMatchObject({ code: 'invalid_field' });
  await expect.poll(list).toBe(SEEDED);

  const first = hold('PATCH request');
  const writes = [mirror.write('2', { name: 'First' }), mirror.write('2', { name: 'Second' })];
  await first.reached;
  await mirror.write('3', null);
  first.open();
  await Promise.all(writes);
  expect(list()).toBe('Milk Second Tomatoes');
  expect(await demo.sql('select name from groceries where id = 2')).toEqual([{ name: 'Second' }]);
});

test('a record too large for its event is fetched', async () => {
  const { list } = await tabWithList();
  await demo.sql("update groceries set name = repeat('x', 1100000) where id = 1");
  await expect.poll(() => list().length).toBeGreaterThan(1_100_000);
});

test("a parent's list is refetched for its own children alone, and they can be written", async () => {
  await demo.sql(
    "create table steps (id serial primary key, recipe_id bigint, name text); insert into recipes (household_id, title) values ('maple', 'Soup')",
  );
  demo.migrate(`[resources.step]
    table = "steps"
    plural = "steps"
    parent = { resource = "recipe", column = "recipe_id" }
    writable = true`);
  await expect
    .poll(() =>
      demo
        .client('alex')
        .list('recipes/-/steps')
        .catch(() => null),
    )
    .toMatchObject({ results: [] });
  const addStep = (recipe, name) => demo.sql(`insert into steps (recipe_id, name) values (${recipe}, '${name}')`);
  await addStep(1, 'Whisk');
  await demo.settle();
  const { mirror, show, requests, heard } = await tab('step', 'recipes/-/steps');
  const list = show({ parent: 'recipes/1' });
  await expect.poll(list).toBe('Whisk');
  await addStep(3, 'Boil');
  await heard(1);
  await new Promise((resolve) => setTimeout(resolve, 300));
  expect([list(), requests]).toEqual(['Whisk', ['GET']]);
  await addStep(1, 'Rest');
  await expect.poll(list).toBe('Whisk Rest');

  await mirror.create('recipes/1', { name: 'Fry' });
  await mirror.write('1', { name: 'Beat' });
  await expect.poll(list).toBe('Beat Rest Fry');
});

test('a removed user is shown nothing', async () => {
  const { list } = await tabWithList();
  await demo.sql("select rowcast.remove_user('maple', 'alex')");
  await expect.poll(list).toBe('');
});
