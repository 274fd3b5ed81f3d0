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
import { textOf } from './tests.ts';

/** Python source: runs the gold query and then the response's on one read-only database, and prints both results. */
const sqlHarness: string = `
import itertools, json, sqlite3, sys

job = json.loads(sys.stdin.buffer.read())
RECURSIVE = 33
READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, RECURSIVE}
STRIDE = 1000


def cell(value):
    if isinstance(value, bytes): return {'blob': value.hex()}
    if isinstance(value, int) and abs(value) >= 2 ** 53 or value in (float('inf'), float('-inf')): return {'number': str(value)}
    return value


def query(text, most=None):
    steps = itertools.count(STRIDE, STRIDE)
    database.set_progress_handler(lambda: next(steps) > job['maxSteps'], STRIDE)
    try:
        cursor = database.execute(text)
        if cursor.description is None: return {'failure': 'not a query'}
        return {'rows': [list(map(cell, row)) for row in itertools.islice(cursor, most)]}
    except (sqlite3.Error, sqlite3.Warning, MemoryError, ValueError) as error:
        over = str(error) == 'interrupted'
        return {'failure': 'over the limit of %d steps' % job['maxSteps'] if over else str(error) or 'out of memory'}


def authorise(action, table, *_):
    # SQLite asks to update its schema table when a query first uses json_each. query_only keeps that from writing.
    allowed = action in READING or action == sqlite3.SQLITE_UPDATE and table == 'sqlite_master'
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


try:
    database = sqlite3.connect(':memory:' if job['script'] else 'file:/code/database?immutable=1', uri=True)
    database.text_factory = lambda data: data.decode(errors='replace')
    database.executescript(job['script'] + '\\n;PRAGMA query_only = ON; PRAGMA temp_store = MEMORY;')
    database.set_authorizer(authorise)
    gold = query(job['gold'])
except sqlite3.Error as error:
    gold = {'failure': 'its database does not load: %s' % error}
print(json.dumps(gold), flush=True)
if 'rows' in gold: print(json.dumps(query(job['query'], len(gold['rows']) + 1)))
`;

/** A SQL string, a quoted identifier or a comment. */
const quotedOrComment = /'[^']*'|"[^"]*"|`[^`]*`|\[[^\][]*\]|--[^\n]*|\/\*[\s\S]*?(?:\*\/|$)/g;

/** Whether the outermost query has an ORDER BY. One in a subquery, a window, a string or a comment does not count. */
export function ordersRows(query: string): boolean {
  let depth = 0;
  for (const [token] of query.replace(quotedOrComment, ' ').matchAll(/[()]|\border\s+by\b/gi)) {
    if (token === '(') depth++;
    else if (token === ')') depth--;
    else if (depth === 0) return true;
  }
  return false;
}

/** Sums of floats differ in their last digits with the order of the rows. */
const rounded = (cell: unknown): unknown =>
  typeof cell === 'number' && !Number.isInteger(cell) ? Number(cell.toPrecision(12)) : cell;

/** Why two result sets differ, if they do. Repeated rows and the order of columns count; names of columns do not. */
export function difference(actual: unknown[][], gold: unknown[][], ordered: boolean): string | undefined {
  if (actual.length !== gold.length) return actual.length > gold.length ? 'too many rows' : 'too few rows';
  if (actual[0]?.length !== gold[0]?.length) return 'the wrong number of columns';
  const lines = (rows: unknown[][]): string[] => rows.map((row) => JSON.stringify(row.map(rounded)));
  const [got, wanted] = [lines(actual), lines(gold)];
  if (got.toSorted().join() !== wanted.toSorted().join()) return 'the rows differ';
  return ordered && got.join() !== wanted.join() ? 'the rows are in the wrong order' : undefined;
}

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
    // Spider's `sql` is a parse tree, which a CSV file holds as JSON text.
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
