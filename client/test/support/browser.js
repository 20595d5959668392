import { execFileSync } from 'node:child_process';
import { chromium } from 'playwright-core';
import { afterAll, afterEach, beforeAll, expect } from 'vitest';

export const PHONE = { width: 360, height: 600 };

/** Real Chromium. Each device is a context of its own, and an uncaught error on any page fails the test. */
export function sharedBrowser() {
  let browser;
  const errors = [];
  beforeAll(async () => {
    const executablePath = process.env.CHROMIUM ?? execFileSync('sh', ['-c', 'command -v chromium']).toString().trim();
    browser = await chromium.launch({ executablePath, args: ['--disable-quic', '--no-proxy-server'] });
  });
  afterEach(async () => {
    await Promise.all(browser.contexts().map((context) => context.close()));
    expect(errors.splice(0)).toEqual([]);
  });
  afterAll(() => browser.close());
  return async function device(options) {
    const context = await browser.newContext({ viewport: PHONE, ...options });
    context.on('weberror', (error) => errors.push(error.error().message));
    return context;
  };
}

export const texts = (page, selector) => () => page.locator(selector).allTextContents();
