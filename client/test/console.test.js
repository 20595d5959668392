// The console that the gateway embeds. Its tests are here because the browser's tooling is.

import { expect, onTestFinished, test } from 'vitest';
import { sharedBrowser, texts } from './support/browser.js';
import { sharedDemo } from './support/demo.js';

const demo = sharedDemo();
const device = sharedBrowser();

async function open(url) {
  const page = await (await device({ viewport: { width: 1100, height: 640 } })).newPage();
  page.origins = new Set();
  page.on('request', (request) => page.origins.add(new URL(request.url()).origin));
  await page.goto(url);
  return page;
}

async function submit(page, button, fields) {
  for (const [label, value] of Object.entries(fields)) await page.getByLabel(label, { exact: true }).fill(value);
  await page.getByRole('button', { name: button }).click();
}

const heard = (page) => async () =>
  (await texts(page, 'summary')()).map((line) => line.replace(/^.*?(?=[a-z]+\.)/, ''));

test("under the demo it opens on the members' lists, and a tick crosses to one household only", async () => {
  const page = await open(demo.url);
  const [sam, alex, kim] = ['Sam', 'Alex', 'Kim'].map((name) => page.getByRole('article', { name }));
  await expect.poll(texts(kim, 'li')).toEqual(['Rice', 'Green tea']);
  await expect.poll(heard(page)).toEqual(['stream.ready']);
  await sam.getByLabel('Milk').click();
  await expect.poll(texts(alex, '.changed:has(:checked)')).toEqual(['MilkSam']);
  await submit(page, 'Explain', { Path: 'groceries/1' });
  await expect.poll(texts(page, '#verdict')).toEqual(['Visible: a grant allows it']);
  if (process.env.SCREENSHOTS) await page.screenshot({ path: `${process.env.SCREENSHOTS}/console.png` });
  expect((await sam.boundingBox()).y).toBe((await alex.boundingBox()).y);

  await submit(sam, 'Add', { 'New item': '<b>Jam</b>' });
  await expect.poll(texts(alex, 'li span')).toContain('<b>Jam</b>');
  expect([await page.locator('b').count(), await texts(kim, 'li')()]).toEqual([0, ['Rice', 'Green tea']]);
  expect([...page.origins]).toEqual([demo.url]);
});

test('a second window of the demo is not starved of connections', async () => {
  const first = await open(demo.url);
  await expect.poll(texts(first, 'article li')).toHaveLength(10);
  const second = await first.context().newPage();
  await second.goto(demo.url);
  await second.getByLabel('Eggs').first().click();
  await expect.poll(texts(second, ':checked + span')).toEqual(['Eggs', 'Eggs']);
  await first.getByRole('heading', { name: 'Rowcast' }).click();
  await expect.poll(texts(first, ':checked + span')).toEqual(['Eggs', 'Eggs']);
});

test('elsewhere it has only the rights of the token that is pasted, and resumes', async () => {
  const gateway = await demo.serve();
  const page = await open(`${gateway.url}/console`);
  await submit(page, 'Watch', { Token: 'junk' });
  await expect.poll(texts(page, '#status')).toEqual(['the token is neither a JWT nor a personal access token']);
  expect(await page.getByRole('article').count()).toBe(0);

  await submit(page, 'Watch', { Token: demo.token('kim') });
  await expect.poll(heard(page)).toEqual(['stream.ready']);
  await gateway.stop();
  await demo.as('kim', 'update groceries set checked = true where id in (1, 5)');
  onTestFinished((await demo.serve(gateway.port)).stop);
  await expect
    .poll(heard(page))
    .toEqual(['resource.updated groceries/5 by Kim', 'stream.ready', 'stream.closed shutdown', 'stream.ready']);

  await submit(page, 'Explain', { Path: 'groceries/1' });
  await expect.poll(texts(page, '#verdict')).toEqual([expect.stringMatching(/^Not visible: there is no such record/)]);
  await submit(page, 'Explain', { User: 'sam' });
  await expect.poll(texts(page, '#verdict')).toEqual(['only a superuser or a service key may ask about someone else']);
});
