import { execFileSync } from 'node:child_process';
import { mkdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { ordersRows } from '../../verifiers/code/sql.ts';
import { grade } from '../../verifiers/grade.ts';
import { loadCheck } from '../../verifiers/registry.ts';
import { temporaryFolder } from '../support/folders.ts';

const script = "CREATE TABLE pet (name TEXT, age INT); INSERT INTO pet VALUES ('b', 2), ('a', 1), ('c', 2), (NULL, 9)";
const loaded = new Map();

async function verify(response, answer, row = { database: script }, folder = undefined) {
  if (!loaded.has(folder)) loaded.set(folder, await loadCheck({ name: 'sql', folder, maxSteps: 100_000 }, []));
  return grade(loaded.get(folder), { response, answer, prompt: [], row });
}

describe.runIf(process.platform === 'linux')('sql', () => {
  test.each([
    ['SELECT name FROM pet', 'Try:\n```sql\nselect name AS n from pet order by 1;\n```', 'correct'],
    ['SELECT name FROM pet ORDER BY age, name', 'SELECT name FROM pet', 'wrong', /order/],
    ['SELECT age FROM pet', 'SELECT DISTINCT age FROM pet', 'wrong', /too few/],
    ['SELECT age FROM pet', 'SELECT name, age FROM pet', 'wrong', /columns/],
    ['SELECT 3, 0.3', 'SELECT 3.0, 0.1 + 0.2', 'correct'],
    ['SELECT 9007199254740993', 'SELECT 9007199254740992', 'wrong', /differ/],
    ['SELECT 1', "SELECT value FROM json_each('[1]')", 'correct'],
    ['SELECT 1 WHERE 0', '-- nothing', 'wrong', /not a query/],
    ['SELECT 1 WHERE 0', 'DELETE FROM pet', 'wrong', /not authorized/],
    ['SELECT 1 WHERE 0', "ATTACH ':memory:' AS other", 'wrong', /not authorized/],
    ['SELECT 1', 'SELECT 1; SELECT 2', 'wrong', /one statement/],
    [
      'SELECT 1',
      'WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n',
      'wrong',
      /steps/,
    ],
    ['SELECT colour FROM pet', 'SELECT 1', 'error', /gold query fails: no such column/],
  ])('against %j, %j is %s', async (gold, response, verdict, reason = /^/) => {
    const result = await verify(response, gold);
    expect([result.verdict, result.reason ?? '']).toEqual([verdict, expect.stringMatching(reason)]);
  });

  test('a row names a file inside the folder, and cannot leave it', async () => {
    const root = temporaryFolder();
    const folder = join(root, 'databases');
    mkdirSync(join(folder, 'pets'), { recursive: true });
    for (const file of [join(folder, 'pets/pets.sqlite'), join(root, 'outside.sqlite')]) {
      execFileSync('python3', [
        '-c',
        'import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])',
        file,
        script,
      ]);
    }
    symlinkSync(join(root, 'outside.sqlite'), join(folder, 'link.sqlite'));
    const count = (row) => verify('SELECT count(*) FROM pet', 'SELECT 4', row, folder);
    expect(await count({ db_id: 'pets' })).toMatchObject({ verdict: 'correct' });
    for (const database of ['../outside.sqlite', join(root, 'outside.sqlite'), 'link.sqlite', 'link']) {
      expect(await count({ database })).toMatchObject({
        verdict: 'error',
        reason: expect.stringContaining('outside the'),
      });
    }
    expect((await verify('SELECT 1', 'SELECT 1', { db_id: 'pets' })).reason).toMatch(/option folder/);
  });
});

test('only the outermost ORDER BY orders the rows', () => {
  const decoys = [
    "'order by ('",
    '"ORDER BY"',
    '(SELECT 1 ORDER BY 1)',
    'rank() OVER (ORDER BY a)',
    '/* order by */',
    '-- order by )\n',
    'border by',
  ];
  const holds = fc.property(fc.array(fc.constantFrom(...decoys)), (parts) => {
    expect(ordersRows(`SELECT ${parts.join(' ')}`)).toBe(false);
    expect(ordersRows(`SELECT ${parts.join(' ')} Order\nBy 1`)).toBe(true);
  });
  fc.assert(holds, { seed: 1 });
});
