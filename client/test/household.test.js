// The example app, on phones in real Chromium. SCREENSHOTS names a folder to save pictures in.

import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { sharedBrowser, texts } from './support/browser.js';
import { sharedDemo, start } from './support/demo.js';

const demo = sharedDemo();
const device = sharedBrowser();
let gateway;
let app;

beforeAll(async () => {
  gateway = await demo.serve();
  const serve = fileURLToPath(new URL('../example/serve.js', import.meta.url));
  app = await start(process.execPath, [serve, gateway.url, '0'], [/(http\S+)\?/]);
});
afterAll(() => Promise.all([app.stop(), gateway.stop()]));

async function open(user, { context, clock } = {}) {
  const page = await (context ?? (await device({ deviceScaleFactor: process.env.SCREENSHOTS ? 2 : 1 }))).newPage();
  // The second gateway, which tests may restart, has no demo members.
  await page.route('**/console/members', async (route) =>
    route.fulfill({ response: await route.fetch({ url: `${demo.url}/console/members` }) }),
  );
  if (clock) await page.clock.install();
  page.lists = [];
  page.on('request', (request) => request.url().includes('max_page_size') && page.lists.push(request.url()));
  await page.goto(`${app.found[0]}?as=${user}`);
  await page.waitForSelector('.status.live');
  await page.waitForSelector('li');
  await page.unrouteAll();
  return page;
}

const snap = (page, name) =>
  process.env.SCREENSHOTS && page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png` });
const names = (page) => texts(page, '.name');
const toasts = (page) => texts(page, '.toasts p');
const show = (page, name) => page.getByRole('button', { name }).click();
const rename = (user, id, name) => demo.as(user, `update groceries set name = '${name}' where id = ${id}`);

test('a tick shows on the other phone, highlighted, with a toast and no list request; another household sees nothing', async () => {
  const [sam, alex, kim] = [await open('sam'), await open('alex'), await open('kim')];
  const listed = alex.lists.length;
  await sam.getByLabel('Milk').click();
  await expect.poll(texts(alex, 'li.rowcast-changed:has(:checked)')).toEqual(['MilkSam']);
  await expect.poll(toasts(alex)).toEqual(['Sam checked off Milk']);
  await Promise.all([snap(sam, 'sam'), snap(alex, 'alex'), snap(kim, 'kim')]);
  expect(alex.lists).toHaveLength(listed);
  expect(await sam.getByLabel('Milk').isChecked()).toBe(true);
  expect(await names(kim)()).toEqual(['Rice', 'Green tea']);
  for (const page of [sam, kim]) expect(await texts(page, '.rowcast-changed, .toasts p')()).toEqual([]);
});

test('a bulk clear is one toast', async () => {
  await demo.sql('update groceries set checked = id > 1');
  const [sam, alex] = [await open('sam'), await open('alex')];
  await show(sam, 'Clear 3 checked');
  await expect.poll(toasts(alex)).toEqual(['Sam cleared 3 items']);
  expect([await names(sam)(), await names(alex)()]).toEqual([['Milk'], ['Milk']]);
});

test("a highlight lasts 4 s from the latest change, and one's own other device gets none", async () => {
  const alex = await open('alex', { clock: true });
  await alex.clock.pauseAt(Date.now() + 5000);
  const ticking = (selector) => () => alex.clock.runFor(10).then(texts(alex, selector));
  const expectLit = (lit) => expect.poll(ticking('.rowcast-changed .name')).toEqual(lit);
  const step = async (user, id, name, lit) => {
    await rename(user, id, name);
    await expect.poll(ticking('.name')).toContain(name);
    await expectLit(lit);
  };
  const wait = async (ms, lit) => {
    await alex.clock.fastForward(ms);
    expect(await ticking('.rowcast-changed .name')()).toEqual(expect.arrayContaining(lit));
    await expect.poll(texts(alex, '.rowcast-changed .name')).toEqual(lit);
  };
  await step('alex', 2, 'Yolks', []);
  await step('sam', 1, 'Cream', ['Cream']);
  await step('sam', 3, 'Rye', ['Cream', 'Rye']);
  await wait(2500, ['Cream', 'Rye']);
  await step('sam', 1, 'Kefir', ['Kefir', 'Rye']);
  await wait(2000, ['Kefir']);
  await wait(2000, []);
});

test('the safety net polls every 60 s when connected, and every 15 s when not', async () => {
  const alex = await open('alex', { clock: true });
  const listsAfter = async (ms) => {
    const before = alex.lists.length;
    await alex.clock.fastForward(ms);
    await alex.waitForTimeout(1000);
    return alex.lists.length - before;
  };
  expect(await listsAfter(45_000)).toBe(0);
  // Any frame keeps the watchdog from ending the stream.
  await demo.sql("update recipes set steps = 'Flip.'");
  await demo.settle();
  await alex.waitForTimeout(1000);
  expect(await listsAfter(16_000)).toBe(1);
  await alex.route('**/api/events?*', (route) => route.abort());
  await listsAfter(60_000);
  await alex.waitForSelector('.status.connecting');
  expect([await listsAfter(9000), await listsAfter(7000)]).toEqual([0, 1]);
});

test('an open form offers the saved version, even of a change that could not be replayed', async () => {
  const [sam, alex] = [await open('sam'), await open('alex')];
  for (const page of [sam, alex]) {
    await show(page, 'Recipes');
    await show(page, 'Pancakes');
  }
  await alex.getByLabel('Steps').fill('Half-typed');
  await sam.getByLabel('Steps').fill('Rest the batter.');
  await show(sam, 'Save');
  await expect.poll(texts(alex, '[role=alert] p')).toEqual(['Sam saved this recipe while you were editing.']);
  await snap(alex, 'form');
  expect(await alex.getByLabel('Steps').inputValue()).toBe('Half-typed');
  await show(alex, 'Load the saved version');
  expect(await alex.getByLabel('Steps').inputValue()).toBe('Rest the batter.');
  expect(await alex.getByRole('alert').count()).toBe(0);

  await alex.context().setOffline(true);
  await alex.waitForSelector('.status.paused');
  await demo.sql("update recipes set steps = 'Flip.'; truncate groceries");
  await demo.settle();
  await alex.context().setOffline(false);
  await expect.poll(texts(alex, '[role=alert] p')).toEqual(['Someone saved this recipe while you were editing.']);
});

test('a page that was offline, hidden, or whose gateway restarted catches up from its cursor', async () => {
  const alex = await open('alex');
  const listed = alex.lists.length;
  const setHidden = (value) =>
    alex.evaluate((value) => {
      Object.defineProperty(document, 'hidden', { value, configurable: true });
      document.dispatchEvent(new Event('visibilitychange'));
    }, value);
  const restart = async () => {
    gateway = await demo.serve(gateway.port);
  };
  for (const [name, status, leave, comeBack] of [
    ['Offline', 'paused', () => alex.context().setOffline(true), () => alex.context().setOffline(false)],
    ['Hidden', 'paused', () => setHidden(true), () => setHidden(false)],
    ['Restarted', 'connecting', () => gateway.stop(), restart],
  ]) {
    await leave();
    await alex.waitForSelector(`.status.${status}`);
    await rename('sam', 1, name);
    await demo.settle();
    expect(await names(alex)()).not.toContain(name);
    await comeBack();
    await expect.poll(texts(alex, '.rowcast-changed .name')).toEqual([name]);
  }
  expect(alex.lists).toHaveLength(listed);
});

test('a tick made offline shows at once, and is sent on return', async () => {
  const [sam, alex] = [await open('sam'), await open('alex')];
  await sam.context().setOffline(true);
  await sam.waitForSelector('.status.paused');
  await sam.getByLabel('Eggs').click();
  await expect.poll(texts(sam, ':checked + .name')).toEqual(['Eggs']);
  await sam.context().setOffline(false);
  await expect.poll(texts(alex, ':checked + .name')).toEqual(['Eggs']);
});

test('a revoked share disappears, from the list and from an open form', async () => {
  const [alex, editor] = [await open('alex'), await open('alex')];
  for (const page of [alex, editor]) await show(page, 'Recipes');
  await demo.sql(
    "insert into recipes (household_id, created_by, title, private) values ('maple', 'sam', 'Surprise', true)",
  );
  const [{ allow }] = await demo.sql("select rowcast.allow('maple', 'users/alex', 'recipe/3')");
  await expect.poll(names(alex)).toEqual(['Pancakes', 'Surprise']);
  await show(editor, 'Surprise');
  await editor.getByLabel('Title').waitFor();
  await demo.sql(`select rowcast.revoke('${allow}')`);
  await expect.poll(names(alex)).toEqual(['Pancakes']);
  await expect.poll(texts(editor, '[role=alert] p, form')).toEqual(['This recipe is no longer available.']);
});

test('markup in a name stays text', async () => {
  const markup = '<img src=x onerror="throw 1"><b>Jam</b>';
  const [sam, alex] = [await open('sam'), await open('alex')];
  await demo.sql("select rowcast.put_user('maple', 'sam', '<i>Sam</i>')");
  await sam.getByLabel('New item').fill(markup);
  await show(sam, 'Add');
  await expect.poll(toasts(alex)).toEqual([`<i>Sam</i> added ${markup}`]);
  expect(await names(alex)()).toContain(markup);
  expect(await alex.locator('img, b, i').count()).toBe(0);
});

test('seven open tabs on HTTP/1.1 all load, write and hear', async () => {
  const context = await device();
  const tabs = [];
  for (const user of ['kim', ...Array(6).fill('alex')]) tabs.push(await open(user, { context }));
  await tabs.at(-1).getByLabel('Milk').click();
  await rename('kim', 5, 'Noodles');
  for (const tab of tabs.slice(1)) await expect.poll(texts(tab, ':checked + .name')).toEqual(['Milk']);
  await expect.poll(names(tabs[0])).toEqual(['Noodles', 'Green tea']);
});

test('a burst of 5,000 events on a 5,000-row list is applied with no list request', async () => {
  await demo.sql(
    "delete from groceries; insert into groceries (household_id, name) select 'maple', 'Item ' || n from generate_series(1, 5000) n",
  );
  await demo.settle();
  const alex = await open('alex');
  await alex.waitForTimeout(1000);
  const listed = alex.lists.length;
  await alex.evaluate(() => {
    window.pauses = [0];
    new PerformanceObserver((list) => pauses.push(...list.getEntries().map(({ duration }) => duration))).observe({
      type: 'longtask',
    });
  });
  await demo.as('sam', 'update groceries set checked = true');
  const started = performance.now();
  await alex.waitForFunction(() => document.querySelectorAll('li :checked').length === 5000, null, { polling: 100 });
  const seconds = (performance.now() - started) / 1000;
  await expect.poll(toasts(alex)).toEqual(['Sam changed 5000 items']);
  expect(alex.lists).toHaveLength(listed);
  console.log(
    `The burst took ${seconds.toFixed(1)} s; the longest task over 50 ms, ${await alex.evaluate(() => Math.max(...pauses))} ms.`,
  );
});
