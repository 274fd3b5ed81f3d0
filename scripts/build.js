// Compiles dist/. With --if-packing it is npm's `prepare`, the only hook that an install from a git URL runs.
import { spawnSync } from 'node:child_process';
import { existsSync, realpathSync, rmSync } from 'node:fs';
import { join, sep } from 'node:path';
import { fileURLToPath } from 'node:url';
import { copyPython } from './compile-checkout.js';

const root = fileURLToPath(new URL('..', import.meta.url));

/** `prepare` also runs on `npm ci` and `npx temper` in a checkout, which needs no dist/. */
function isPacking() {
  const { npm_command: command = '', INIT_CWD: typedIn = root } = process.env;
  return ['pack', 'publish'].includes(command) || !(realpathSync(typedIn) + sep).startsWith(root);
}

if (!process.argv.includes('--if-packing') || isPacking()) {
  const tsc = join(root, 'node_modules', 'typescript', 'bin', 'tsc');
  if (!existsSync(tsc)) await import('./install-dependencies.js');
  rmSync(join(root, 'dist'), { recursive: true, force: true });
  const { status } = spawnSync(process.execPath, [tsc, '--project', join(root, 'tsconfig.build.json')], {
    stdio: ['ignore', process.stderr, process.stderr],
  });
  copyPython(join(root, 'dist'));
  process.exit(status ?? 1);
}
