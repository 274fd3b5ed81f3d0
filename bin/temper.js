#!/usr/bin/env node
import { existsSync } from 'node:fs';

// A checkout runs its source, so that a dist/ left by `npm pack` can never be stale. The package has only dist/.
const source = new URL('../cli/main.ts', import.meta.url);
const compiled = new URL('../dist/cli/main.js', import.meta.url);

if (existsSync(source)) {
  if (!existsSync(new URL('../node_modules/tsx', import.meta.url))) {
    await import(new URL('../scripts/install-dependencies.js', import.meta.url).href);
  }
  const { register } = await import('tsx/esm/api');
  register();
  await import(source.href);
} else if (existsSync(compiled)) {
  await import(compiled.href);
} else {
  console.error('This copy of Temper was never compiled. Install it from git again, without --ignore-scripts.');
  process.exitCode = 1;
}
