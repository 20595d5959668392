import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';
import { sharedDemo } from './support/demo.js';

const demo = sharedDemo();
const root = fileURLToPath(new URL('..', import.meta.url));

const CORE = `
  import { Rowcast } from '@rowcast/client';
  const client = new Rowcast({ url: process.argv[2], token: process.argv[3] });
  const { lastEventId } = await client.list('groceries');
  await client.delete('groceries/2');
  const feed = client.subscribe({ lastEventId, includeOwn: true, onEvent({ name, data }) {
    if (name === 'resource.deleted') { console.log(data.path); feed.close(); }
  } });`;

const TYPED = `
  import { actorLabel, useResourceList } from '@rowcast/client/react';
  export const useNames = () => useResourceList<{ id: string; path: string; name: string }>('grocery').data?.map((item) => item.name);
  // @ts-expect-error
  export const useWrongly = () => useResourceList(42);
  console.log(actorLabel({ actorName: null, byMe: false }));`;

test('the packed package installs, runs and type-checks outside the checkout', { timeout: 300_000 }, () => {
  const folder = mkdtempSync(join(tmpdir(), 'rowcast-client-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const run = (command, args, cwd = folder) => execFileSync(command, args, { cwd, encoding: 'utf8' }).trim();
  const install = (...packages) => run('npm', ['install', '--prefer-offline', '--no-audit', '--no-fund', ...packages]);
  const tarball = run('npm', ['pack', '--silent', '--pack-destination', folder], root).split('\n').at(-1);
  for (const [name, text] of [
    ['package.json', '{"type": "module"}'],
    ['core.js', CORE],
    ['typed.ts', TYPED],
  ]) {
    writeFileSync(join(folder, name), text);
  }

  install(`./${tarball}`);
  expect(run(process.execPath, ['core.js', demo.url, demo.token('sam')])).toBe('groceries/2');

  install('react@18', '@types/react@18', '@tanstack/react-query@5');
  run(join(root, 'node_modules/.bin/tsc'), ['--strict', '--module', 'nodenext', 'typed.ts']);
  expect(run(process.execPath, ['typed.js'])).toBe('Someone');
});
