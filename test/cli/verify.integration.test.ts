import { spawnSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { packageRoot } from '../../infra/own-modules.ts';
import { temporaryFolder } from '../support/folders.ts';

function verify(files, ...args) {
  const cwd = temporaryFolder();
  for (const [name, text] of Object.entries(files)) writeFileSync(join(cwd, name), text);
  return spawnSync(process.execPath, [join(packageRoot, 'bin/temper.js'), 'verify', ...args], {
    cwd,
    encoding: 'utf8',
  });
}

const linesOf = (stdout) =>
  stdout
    .trimEnd()
    .split('\n')
    .map((line) => JSON.parse(line));

test('prints a line for each row, in order, and a bad row is an error that names its line', () => {
  const rows = [
    JSON.stringify({ answer: '3 + 4 = 7\n#### 7', response: '\\boxed{7}' }),
    '{"answer": ',
    '',
    JSON.stringify({ answer: 7 }),
    JSON.stringify({ answer: 7, response: '7' }),
  ];
  const result = verify(
    { 'rows.jsonl': rows.join('\n') },
    'rows.jsonl',
    '--verifier',
    'exact',
    '--option',
    'format=boxed',
  );
  expect(result.status, result.stderr).toBe(0);
  expect(linesOf(result.stdout)).toMatchObject([
    { verdict: 'correct', reward: 1 },
    { verdict: 'error', reason: expect.stringMatching(/^line 2: /) },
    { verdict: 'error', reason: expect.stringMatching(/^line 4: .*response/) },
    { verdict: 'wrong', reward: 0, reason: expect.stringContaining('format') },
  ]);
});

test('what a plug-in prints stays out of the results', () => {
  const plugin = `console.log('loading');
    export default { verifiers: [{ name: 'mine', summary: '', verify({ row }: { row: { score: number } }) {
      console.log('checking');
      return { verdict: 'correct', reward: row.score };
    } }] };`;
  const files = { 'rows.jsonl': '{"score": 0.5, "response": ""}', 'plugin.ts': plugin };
  const result = verify(files, 'rows.jsonl', '--verifier', 'mine', '--plugin', 'plugin.ts');
  expect(linesOf(result.stdout)).toEqual([{ verdict: 'correct', reward: 0.5 }]);
  expect(result.stderr).toContain('checking');
});

test.each([
  ['absent.jsonl', 'exact', /no file absent/],
  ['rows.jsonl', 'maths', /no verifier "maths"/],
])('%s with %s is bad input', (file, verifier, message) => {
  const result = verify({ 'rows.jsonl': '{"answer": "1", "response": "1"}' }, file, '--verifier', verifier);
  expect(result).toMatchObject({ status: 2, stdout: '', stderr: expect.stringMatching(message) });
});
