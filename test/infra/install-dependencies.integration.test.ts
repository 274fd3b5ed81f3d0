import { spawnSync } from 'node:child_process';
import { cpSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { packageRoot } from '../../infra/own-modules.ts';
import { temporaryFolder } from '../support/folders.ts';
import { bareMachine, write } from './stand-ins.ts';

const machine = bareMachine();
const wanted = {
  '': {},
  'node_modules/a': { version: '1.0.0' },
  'node_modules/b': { version: '1.0.0', optional: true },
};

function runIn(present, folders = Object.keys(present ?? {})) {
  const clone = temporaryFolder();
  cpSync(join(packageRoot, 'scripts'), join(clone, 'scripts'), { recursive: true });
  write(join(clone, 'package.json'), '{"type":"module"}');
  write(join(clone, 'package-lock.json'), JSON.stringify({ packages: wanted }));
  if (present) write(join(clone, 'node_modules/.package-lock.json'), JSON.stringify({ packages: present }));
  for (const folder of folders) mkdirSync(join(clone, folder));
  return spawnSync(process.execPath, [join(clone, 'scripts/install-dependencies.js')], { encoding: 'utf8' });
}

test.each([
  ['nothing is installed', undefined],
  ['a package is missing', {}],
  ['a package has another version', { 'node_modules/a': { version: '0.9.0' } }],
  ['a package was deleted', { 'node_modules/a': { version: '1.0.0' } }, []],
])('npm ci runs when %s, and keeps off stdout', (_, present, folders = undefined) => {
  machine.program('npm', `console.log('added packages')`);
  const { status, stdout, stderr } = runIn(present, folders);
  expect([status, stdout]).toEqual([0, '']);
  expect(stderr).toContain('running npm ci');
  expect(machine.calls()).toEqual([expect.stringMatching(/^npm ci --include=dev/)]);
});

test('an optional package that npm dropped is no reason to install again', () => {
  expect(runIn({ 'node_modules/a': { version: '1.0.0' } })).toMatchObject({ status: 0, stderr: '' });
});

test('a failed install stops what was to follow', () => {
  machine.program('npm', 'process.exit(7)');
  expect(runIn(undefined)).toMatchObject({ status: 1, stderr: expect.stringContaining('npm ci failed') });
});
