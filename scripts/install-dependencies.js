// Runs `npm ci` if node_modules is missing or out of date. It is plain JavaScript and imports only Node's own modules,
// since nothing else may be installed.
import { spawnSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

const root = fileURLToPath(new URL('..', import.meta.url));

/**
 * @param {string} file
 * @returns {Record<string, { version?: string, optional?: boolean }>}
 */
function packagesIn(file) {
  return JSON.parse(readFileSync(join(root, file), 'utf8')).packages;
}

/** @returns {string | undefined} */
function reasonToInstall() {
  // npm writes this file last, so an install that was cut short has none.
  const record = join('node_modules', '.package-lock.json');
  if (!existsSync(join(root, record))) return 'the dependencies are not installed';
  const present = packagesIn(record);
  for (const [path, { version, optional }] of Object.entries(packagesIn('package-lock.json'))) {
    if (path === '' || (optional && !present[path])) continue;
    if (present[path]?.version !== version || !existsSync(join(root, path))) {
      return `${path} does not match package-lock.json`;
    }
  }
  return undefined;
}

const reason = reasonToInstall();
if (reason) {
  console.error(`setup: ${reason}; running npm ci`);
  // The npm that runs this script passes its own flags down, so undo those that would change what is installed.
  const flags = ['--include=dev', '--include=optional', '--no-global', '--no-dry-run', '--no-audit', '--no-fund'];
  const { status, error } = spawnSync('npm', ['ci', ...flags, '--loglevel=error'], {
    cwd: root,
    stdio: ['ignore', process.stderr, process.stderr],
  });
  if (status !== 0) {
    console.error(`setup: npm ci failed${error ? `: ${error.message}` : ''}. Fix what it reports and run this again.`);
    process.exit(1);
  }
}
