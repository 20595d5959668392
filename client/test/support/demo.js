// The real `rowcast demo`, with its own PostgreSQL, for one file of tests.

import { execFileSync, spawn } from 'node:child_process';
import { createHmac } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createInterface } from 'node:readline';
import pg from 'pg';
import { afterAll, beforeAll, beforeEach, inject } from 'vitest';
import { Rowcast } from '../../src/index.ts';

const SEED = readFileSync(new URL('../../../examples/household/seed.sql', import.meta.url), 'utf8');

/** Starts a program, and reads its output until each pattern has matched in turn. */
export async function start(command, args, patterns, from = 'stdout') {
  const child = spawn(command, args, { stdio: ['ignore', 'pipe', 'pipe'] });
  const exited = once(child, 'exit');
  const found = [];
  await new Promise((resolve, reject) => {
    child[from === 'stdout' ? 'stderr' : 'stdout'].resume();
    exited.then(() => reject(new Error(`${command} ended early`)));
    createInterface(child[from]).on('line', (line) => {
      const match = patterns[found.length]?.exec(line);
      if (match && found.push(match[1]) === patterns.length) resolve();
    });
  });
  const stop = () => {
    child.kill();
    return exited;
  };
  return { found, stop };
}

export function sharedDemo() {
  const demo = {
    sql: async (text) => [await demo.database.query(text)].flat().at(-1).rows,
    as: (user, text) => demo.sql(`select rowcast.act_as('${user}'); ${text}`),
    token(sub, seconds = 3600) {
      const encode = (value) => Buffer.from(JSON.stringify(value)).toString('base64url');
      const iat = Date.now() / 1000;
      const signed = `${encode({ alg: 'HS256' })}.${encode({ sub, tenant: sub === 'kim' ? 'birch' : 'maple', iat, exp: iat + seconds })}`;
      return `${signed}.${createHmac('sha256', demo.secret).update(signed).digest('base64url')}`;
    },
    client: (user, options) => new Rowcast({ url: demo.url, token: demo.token(user), ...options }),
    /** Adds to the rules. Later gateways start with them too. */
    migrate(rules) {
      demo.config += `\n${rules}`;
      writeFileSync(demo.file, demo.config);
      execFileSync(inject('rowcast'), ['migrate', '--config', demo.file]);
    },
    /** Another gateway on the same database. */
    async serve(port = 0) {
      const file = demo.file.replace('rowcast.toml', 'other.toml');
      writeFileSync(file, demo.config.replace(/^listen = .*/m, `listen = "127.0.0.1:${port}"`));
      const { found, stop } = await start(inject('rowcast'), ['serve', '--config', file], [/"url":"(.*?)"/], 'stderr');
      return { url: found[0], port: new URL(found[0]).port, stop };
    },
    async settle() {
      while ((await demo.sql('select waiting from rowcast.backlog()'))[0].waiting !== '0');
    },
  };
  beforeAll(async () => {
    const patterns = [/serving .* at (http\S+)/, /Configuration: +(\S+)/];
    const { found, stop } = await start(inject('rowcast'), ['demo', '--listen', '127.0.0.1:0'], patterns);
    const config = readFileSync(found[1], 'utf8');
    const setting = (name) => new RegExp(`^${name} = "(.*)"`, 'm').exec(config)[1];
    Object.assign(demo, { url: found[0], file: found[1], config, stop, secret: setting('jwt_secret') });
    demo.database = new pg.Client(setting('url'));
    await demo.database.connect();
  });
  beforeEach(async () => {
    await demo.sql(`truncate groceries, recipes restart identity; ${SEED}`);
    await demo.settle();
  });
  afterAll(async () => {
    await demo.database.end();
    await demo.stop();
  });
  return demo;
}
