/**
 * The `sql` verifier, which runs the response's query and the gold query in the sandbox, and compares their results.
 */
import { realpathSync, statSync } from 'node:fs';
import { isAbsolute, join, resolve } from 'node:path';
import { z } from 'zod';
import { InputError } from '../../core/errors.ts';
import type { Verdict } from '../../core/interfaces/verifier.ts';
import { LIMITS } from '../../core/recipe/limits.ts';
import { Access } from '../../infra/access.ts';
import { errorVerdict, type PreparedVerifier } from '../grade.ts';
import { pythonRuntime } from '../sandbox/runtimes.ts';
import { runSandboxed, wallSeconds } from '../sandbox/sandbox.ts';
import { probe } from '../sandbox/status.ts';
import { extractCode } from './fences.ts';
import { breach, crashOf } from './outcome.ts';
import { sqlHarness } from './sql-harness.ts';
import { difference, ordersRows } from './sql-results.ts';
import { textOf } from './tests.ts';

const options = z.strictObject({
  folder: z.string().optional().describe('Where the database files that rows name are'),
  maxSteps: z
    .int()
    .positive()
    .max(LIMITS.totalTokens)
    .default(200_000_000)
    .describe("Steps of SQLite's virtual machine, for each query"),
  cpuSeconds: z.int().min(1).max(600).default(30),
  memoryMb: z.int().min(64).max(16_384).default(1024),
  outputMb: z.int().min(1).max(256).default(64),
});
type Options = z.infer<typeof options>;
type Result = { rows: unknown[][]; failure?: undefined } | { failure: string };

const databaseColumns = ['database', 'db', 'db_path', 'db_file', 'db_id', 'sql_context', 'context', 'schema'];
const isScript = (text: string): boolean => /\bcreate\s+(?:\w+\s+)?(?:table|view)\b/i.test(text);
const isQuery = (text: string): boolean => /^\s*(?:select|with|values)\b/im.test(text);
const wrong = (reason: string): Verdict => ({ verdict: 'wrong', reward: 0, reason });

/** A name may leave out its ending, and Spider's and BIRD's stand for NAME/NAME.sqlite. */
function databaseFile(name: string, folder: string | undefined): string {
  if (folder === undefined) throw new Error(`the row names the database ${name}, so the option folder is needed`);
  const inside = new Access([folder]);
  const outside = new Error(`the database ${name} is outside the folder`);
  if (isAbsolute(name) || name.split('/').includes('..')) throw outside;
  for (const file of [name, `${name}.sqlite`, `${name}.db`, join(name, `${name}.sqlite`)]) {
    const path = resolve(folder, file);
    if (!inside.allows(path)) throw outside;
    if (statSync(path, { throwIfNoEntry: false })?.isFile()) return realpathSync(path);
  }
  throw new Error(`the folder has no database ${name}`);
}

function databaseOf(row: Record<string, unknown>, folder: string | undefined): { script: string; file?: string } {
  const given = databaseColumns.map((column) => textOf(row, column)).filter(Boolean);
  const name = given.find((text) => !isScript(text) && !text.includes('\n'));
  const script = given.find(isScript);
  // Beside a database file, a script is only the schema that the prompt shows.
  if (name && (folder !== undefined || !script)) return { script: '', file: databaseFile(name, folder) };
  if (script) return { script };
  throw new Error('the row has no database: give `database`, as a SQL script or the name of a file');
}

export const sql: PreparedVerifier<Options> = {
  name: 'sql',
  summary: "The query gives the gold query's result set on the row's read-only SQLite database",
  options,
  timeLimit: 3000,
  async prepare(settings) {
    const { folder } = settings;
    if (folder !== undefined && !statSync(folder, { throwIfNoEntry: false })?.isDirectory()) {
      throw new InputError(`The option folder of the verifier sql must be a local folder, and ${folder} is not.`);
    }
    await probe(pythonRuntime, 'import sqlite3; print(1)', settings);
  },
  async verify({ response, answer, row, options }) {
    // Spider's `sql` is a parse tree, which a table holds as JSON text.
    const stated = textOf(row, 'gold_sql', 'sql', 'SQL').replace(/^\s*\{.*/s, '');
    const gold = stated || [textOf(row, 'query'), answer].findLast(isQuery) || answer;
    if (!gold.trim()) return errorVerdict('the row has no gold query: give answer, sql or query');
    const { script, file } = databaseOf(row, options.folder);
    const query = extractCode(response, ['sql', 'sqlite'], isQuery).trim();
    const program = pythonRuntime(sqlHarness, options);
    const run = await runSandboxed({
      ...program,
      files: { ...program.files, ...(file && { '/code/database': { hostFile: file } }) },
      stdin: JSON.stringify({ script, gold, query, maxSteps: options.maxSteps }),
    });
    if (run.ending === 'wall') return { ...errorVerdict(`no result after ${wallSeconds(options)} s`), timed: true };

    const cutShort: Result = { failure: breach(run, options) ?? crashOf(run) };
    const lines = run.stdout.split('\n').slice(0, -1);
    const [wanted = cutShort, got = cutShort] = lines.map((line): Result => JSON.parse(line));
    if (wanted.failure !== undefined) return errorVerdict(`the gold query fails: ${wanted.failure}`);
    if (got.failure !== undefined) return wrong(got.failure);
    const reason = difference(got.rows, wanted.rows, ordersRows(gold));
    return reason ? wrong(reason) : { verdict: 'correct', reward: 1 };
  },
};
