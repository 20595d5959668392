import { expect, test } from 'vitest';
import { LosslessNumber, RowcastError } from '../src/index.ts';
import { parseJson, stringifyJson } from '../src/json.ts';
import { sharedDemo } from './support/demo.js';

const demo = sharedDemo();

test('records are created, read, updated and deleted', async () => {
  const sam = demo.client('sam');
  const { path } = await sam.create('groceries', { name: 'Oats' });
  const { etag } = await sam.getVersioned(path);
  expect(await sam.update(path, { checked: true }, { ifMatch: etag })).toMatchObject({ name: 'Oats', checked: true });
  await expect(sam.delete(path, { ifMatch: etag })).rejects.toMatchObject({ status: 412 });
  await expect(demo.client('kim').get(path)).rejects.toMatchObject({ code: 'not_found' });
  await sam.delete(path);
  await expect(sam.get(path)).rejects.toBeInstanceOf(RowcastError);
});

test('a list reads every page', async () => {
  await demo.sql(
    "insert into groceries (household_id, name, checked) select 'maple', n, true from generate_series(1, 2500) n",
  );
  const { results } = await demo.client('sam').list('groceries', { filter: "checked && name != 'a&b=c'" });
  expect(new Set(results.map(({ id }) => id)).size).toBe(2500);
});

test('an error names the field at fault', async () => {
  const error = await demo
    .client('sam')
    .create('groceries', { name: null })
    .catch((error) => error);
  expect(error).toMatchObject({ status: 400, code: 'invalid_field', fieldDetails: [{ field: 'name' }] });
});

test.each(['groceries/1/..', 'groceries/1?x', 'groceries/1#2', 'recipes/%2e%2E/groceries/1'])(
  '%s cannot reach another record',
  async (path) => {
    await expect(demo.client('sam').delete(path)).rejects.toThrow('is not a path');
  },
);

test('requests that are refused together refresh the token once', async () => {
  let [current, refreshes] = ['stale', 0];
  const token = async ({ refresh }) => {
    if (refresh) {
      refreshes++;
      await new Promise((resolve) => setTimeout(resolve, 500));
      current = demo.token('sam');
    }
    return current;
  };
  const sam = demo.client('sam', { token });
  const records = await Promise.all([1, 2, 3].map((id) => sam.get(`groceries/${id}`)));
  expect([records.map(({ name }) => name), refreshes]).toEqual([['Milk', 'Eggs', 'Sourdough'], 1]);
});

test('numbers keep every digit, both ways', () => {
  const text = '{"big":9007199254740993,"exact":0.12345678901234567890123,"small":[1,0.1,-2.5]}';
  const exact = new LosslessNumber('0.12345678901234567890123');
  expect(parseJson(text)).toEqual({ big: 9007199254740993n, exact, small: [1, 0.1, -2.5] });
  expect(stringifyJson(parseJson(text))).toBe(text);
});

test("a json column's odd keys stay data", () => {
  expect(Object.entries(parseJson('{"a":1,"a":2,"__proto__":{"b":1}}'))).toEqual([
    ['a', 2],
    ['__proto__', { b: 1 }],
  ]);
});
