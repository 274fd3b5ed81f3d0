import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { packageRoot } from '../../infra/own-modules.ts';
import { verifyFile } from '../../verifiers/verify-file.ts';
import { collect, readPath } from '../datasets/files.ts';
import { VerifierPool } from '../support/in-process-pool.ts';

const pool = new VerifierPool({ plugins: [] });

/** Grades a file as `temper verify` does. Each row says in `expect` which verdict is right. */
async function gradesAsExpected(folder, verifier) {
  const file = join(packageRoot, 'test/cases', folder, 'rows.jsonl');
  const rows = readFileSync(file, 'utf8').trim().split('\n');
  const verdicts = (await collect(verifyFile(file, verifier, pool))).flat();
  expect(verdicts).toMatchObject(rows.map((row) => ({ verdict: JSON.parse(row).expect })));
}

test.each([
  ['choice-after-walkthrough', 'choice'],
  ['choice-box-in-working', 'choice'],
  ['choice-other-languages', 'choice'],
  ['choice-rejected-option-taken', 'choice'],
  ['exact-ignores-answer-is', 'exact'],
  ['only-first-accepted-answer', 'exact'],
  ['math-letter-or-value', 'math'],
  ['countdown-files', 'countdown'],
])('%s, with %s', gradesAsExpected);

test.runIf(process.platform === 'linux').each([
  ['call-values-altered', 'python'],
  ['leetcode-implied-imports', 'python'],
  ['packed-private-tests', 'python'],
  ['scalar-passes-for-list', 'python'],
  ['stdin-has-no-size', 'python'],
])('%s, with %s', gradesAsExpected);

test("either of a row's accepted answers is correct", async () => {
  const { tasks } = await readPath(join(packageRoot, 'test/cases/tables/aliases.jsonl'));
  const cases = ['Washington', 'Washington DC', 'DC'].map((response) => ({ ...tasks[0], response }));
  expect((await pool.verify('exact', cases)).map(({ reward }) => reward)).toEqual([1, 1, 0]);
});
