#!/usr/bin/env node
import { existsSync } from 'node:fs';

// A checkout runs its source, so that a dist/ left by `npm pack` can never be stale. The package has only dist/.
const source = new URL('../cli/main.ts', import.meta.url);
if (existsSync(source)) {
  const { register } = await import('tsx/esm/api');
  register();
  await import(source.href);
} else {
  await import(new URL('../dist/cli/main.js', import.meta.url).href);
}
