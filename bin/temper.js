#!/usr/bin/env node
import { existsSync } from 'node:fs';
import { pathToFileURL } from 'node:url';

/** @param {string} path */
const own = (path) => new URL(`../${path}`, import.meta.url);

// A checkout runs its present source, so that a dist/ left by `npm pack` can never be stale. The package has only dist/.
if (existsSync(own('cli/main.ts'))) {
  if (!existsSync(own('node_modules/esbuild'))) await import(own('scripts/install-dependencies.js').href);
  const { compileCheckout } = await import(own('scripts/compile-checkout.js').href);
  await import(`${pathToFileURL(await compileCheckout())}/cli/main.js`);
} else if (existsSync(own('dist/cli/main.js'))) {
  await import(own('dist/cli/main.js').href);
} else {
  console.error('This copy of Temper was never compiled. Install it from git again, without --ignore-scripts.');
  process.exitCode = 1;
}
