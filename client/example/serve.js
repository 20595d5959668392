// Serves the example app, and passes its other requests on to `rowcast demo`, as an app's own server would.
// Usage: node example/serve.js [the demo's URL] [port]

import { readFileSync } from 'node:fs';
import { createServer, request } from 'node:http';
import { basename, extname } from 'node:path';
import { pipeline } from 'node:stream';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';

const [demo = 'http://127.0.0.1:8080', port = '5173'] = process.argv.slice(2);
const TYPES = { '': 'text/html', '.js': 'text/javascript', '.css': 'text/css' };

const here = fileURLToPath(new URL('.', import.meta.url));
const { outputFiles } = await build({
  absWorkingDir: here,
  entryPoints: ['main.tsx', 'style.css'],
  outdir: 'dist',
  bundle: true,
  minify: true,
  format: 'esm',
  write: false,
});
const files = new Map(outputFiles.map((file) => [`/${basename(file.path)}`, file.contents]));
files.set('/', readFileSync(`${here}index.html`));

const server = createServer((asked, answer) => {
  const path = asked.url.split('?')[0];
  if (files.has(path)) return answer.setHeader('content-type', TYPES[extname(path)]).end(files.get(path));
  const passed = request(demo, { path: asked.url, method: asked.method, headers: asked.headers }, (reply) => {
    pipeline(reply, answer.writeHead(reply.statusCode, reply.headers), () => {});
  });
  passed.on('error', () =>
    answer.headersSent ? answer.destroy() : answer.writeHead(502).end(`Is rowcast demo at ${demo}?`),
  );
  asked.pipe(passed);
});
server.listen(Number(port), '127.0.0.1', () => {
  console.log(`Open http://127.0.0.1:${server.address().port}/?as=sam and, in a second window, /?as=alex`);
});
