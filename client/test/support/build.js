import { execFileSync } from 'node:child_process';

export default function build(project) {
  const output = execFileSync('cargo', ['build', '--locked', '--message-format=json-render-diagnostics'], {
    cwd: new URL('../../..', import.meta.url),
    stdio: ['ignore', 'pipe', 'inherit'],
    maxBuffer: 1 << 28,
  });
  const messages = output
    .toString()
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
  project.provide('rowcast', messages.findLast((message) => message.executable).executable);
}
