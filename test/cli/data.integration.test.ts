import { spawnSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { packageRoot } from '../../infra/own-modules.ts';
import { temporaryFolder } from '../support/folders.ts';

const cwd = temporaryFolder();
const riddles = Array.from({ length: 50 }, (_, i) => JSON.stringify({ id: i, riddle: `${i} + 1?`, result: i + 1 }));
writeFileSync(join(cwd, 'riddles.jsonl'), riddles.join('\n'));
const columns = ['--set', 'columns.prompt=riddle', '--set', 'columns.answer=result', '--limit', '1'];

const temper = (...args) =>
  spawnSync(process.execPath, [join(packageRoot, 'bin/temper.js'), ...args], { cwd, encoding: 'utf8' });

test('data read and verifier-audit take the same settings', () => {
  expect(JSON.parse(temper('data', 'read', 'riddles.jsonl', ...columns).stdout)).toEqual({
    id: '0',
    prompt: [{ role: 'user', content: '0 + 1?' }],
    answer: '1',
  });
  const audit = temper('verifier-audit', 'riddles.jsonl', '--verifier', 'math', '--json', ...columns);
  expect(JSON.parse(audit.stdout)).toMatchObject({ tasks: 1, errors: 0, affected: [] });
});

test('an unknown layout is bad input, and its rows do not fill the screen', () => {
  const { status, stdout, stderr } = temper('data', 'read', 'riddles.jsonl');
  expect([status, stdout]).toEqual([2, '']);
  expect(stderr).toMatch(/riddles.jsonl:1: no prompt column .* set columns.prompt/);
  expect(stderr).toContain('50 of the 50 rows read are bad');
  expect(stderr).not.toContain('riddles.jsonl:30:');
});
