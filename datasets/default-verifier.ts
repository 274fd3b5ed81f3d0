/**
 * Defaults for a dataset whose recipe names no verifier: which one suits its rows, and where `sql` finds its databases.
 */
import { existsSync } from 'node:fs';
import { isAbsolute, join, parse } from 'node:path';
import { type VerifierSpec, verifierUses } from '../core/interfaces/verifier.ts';
import { Random } from '../core/random.ts';
import type { PinnedDataset, PinnedFile } from '../core/recipe/dataset-spec.ts';
import type { Task } from '../core/text/task.ts';
import type { Access } from '../infra/access.ts';
import { verifierInRow } from './layouts/checks.ts';
import { choicesOf } from './layouts/choices.ts';
import { Columns, type LayoutSpec } from './layouts/columns.ts';
import { readTasks } from './read.ts';
import { isRow, textOf } from './row.ts';

const SAMPLE_SIZE = 1000;
/** About how much of a dataset with many files is read to draw the sample. */
const SAMPLED_BYTES = 2 ** 28;
/** `choice` can grade nothing but letters, so it needs nearly every row. */
const CHOICE_SHARE = 0.95;
/**
 * A row whose answer is a formula counts as this many votes for `math`: `exact` would misgrade it, whereas `math` can
 * still grade a word. A plain number gets one vote, since trivia sets have years as answers.
 */
const FORMULA_WEIGHT = 4;

/** A plain number, such as `-3`, `$1,200.50`, `15%` or `9 (apples)`. */
const NUMBER = /^[-+−]?\$?[\d.,]*\d%?(?: \([a-z ]+\))?$/;
const MATH_WORDS = /sqrt|(?:arc)?(?:sin|cos|tan)|log|ln|exp|pi/g;

/** LaTeX, or plain algebra such as `t^2 - 25`, `3/4` and `(2, -1)`. Dates, codes and `A+` are text. */
function isFormula(answer: string): boolean {
  // LaTeX: text between dollars, or a command such as \frac.
  if (/^\$.+\$$|\\[a-z]{2}/.test(answer)) return true;
  const symbols = answer.replace(MATH_WORDS, 'f').replaceAll('"', '');
  // Other characters, a word of three letters, or a date such as 2020-01-02 make it text.
  if (!/^[\w\s.,+\-−*/^=<>≤≥()[\]{}|!√π²³°]+$/.test(symbols) || /[A-Za-z]{3}|^\d+([-/])\d+\1\d+$/.test(symbols))
    return false;
  // An operator between operands (`x + 1`, `a - b`, `2x-y`), a root or power sign, a function call, or a tuple.
  return /[\w)}] ?[+*/^=<>≤≥] ?[-\w({√π]|[\w)}] [-−] \w|\d[a-z]-\w|\b[a-z]-\d|[√π²³]|f\(|^[([]-?\d[^,]*,.*[)\]]$/.test(
    symbols,
  );
}

/** The verifier that one task's layout and answer suggest. */
export function impliedVerifier(task: Task, spec: LayoutSpec = {}): string {
  const columns = new Columns(task.row, spec);
  const has = (...keys: string[]): boolean => keys.some((key) => columns.get(key) !== undefined);
  const verifier = verifierInRow(columns);
  if (verifier) return verifier;
  // A prompt such as "... (A) Paris (B) Rome".
  const listsOptions = /\s\(?A[.):] .*\s\(?B[.):] /s.test(task.prompt.at(-1)?.content ?? '');
  if (/^\(?[A-Z]\)?$/.test(task.answer) && (listsOptions || choicesOf(columns))) return 'choice';
  const isMath =
    (has('problem') && has('solution', 'answer', 'expectedanswer')) ||
    (isRow(columns.get('rewardmodel')) && /math/i.test(textOf([columns.get('ability'), columns.get('datasource')]))) ||
    task.traces.some((trace) => /\\boxed|#### *-?\d/.test(trace)) ||
    NUMBER.test(task.answer) ||
    isFormula(task.answer);
  return isMath ? 'math' : 'exact';
}

/** One task's vote for a verifier. The sample keeps only this, since a row may hold megabytes of tests. */
interface Vote {
  verifier: string;
  isFormula: boolean;
}

const voteOf = (task: Task, spec: LayoutSpec): Vote => ({
  verifier: impliedVerifier(task, spec),
  isFormula: isFormula(task.answer),
});

function winnerOf(votes: readonly Vote[]): string {
  const count = (name: string): number => votes.filter(({ verifier }) => verifier === name).length;
  const [commonest = 'exact'] = [...new Set(votes.map(({ verifier }) => verifier))].sort((a, b) => count(b) - count(a));
  if (votes.length === 0 || !['choice', 'math', 'exact'].includes(commonest)) return commonest;
  if (count('choice') >= CHOICE_SHARE * votes.length) return 'choice';
  const formulas = votes.filter((vote) => vote.verifier === 'math' && vote.isFormula).length;
  return count('math') + (FORMULA_WEIGHT - 1) * formulas >= count('exact') ? 'math' : 'exact';
}

/** The one verifier that suits most of these tasks. */
export const commonVerifier = (tasks: readonly Task[], spec: LayoutSpec = {}): string =>
  winnerOf(tasks.map((task) => voteOf(task, spec)));

/** Of a large dataset in many files, evenly spaced files stand for the rest. */
function sampledFiles({ spec, files }: PinnedDataset): PinnedFile[] {
  const bytes = files.reduce((sum, { size }) => sum + size, 0);
  const stride = spec.limit === undefined ? Math.ceil(bytes / SAMPLED_BYTES) : 1;
  return stride > 1 ? files.filter((_, i) => i % stride === 0) : files;
}

/** Files are often sorted by subject or source, so the sample is drawn from all rows, by reservoir sampling. */
export async function defaultVerifier(dataset: PinnedDataset): Promise<string> {
  // Bad rows are counted by the stage that reads the whole dataset.
  const sampled = { ...dataset, spec: { ...dataset.spec, maxBadRows: 1 }, files: sampledFiles(dataset) };
  const random = new Random('default verifier');
  const sample: Vote[] = [];
  let seen = 0;
  for await (const task of readTasks(sampled, { plugins: [] })) {
    const position = seen < SAMPLE_SIZE ? seen : random.integer(0, seen);
    if (position < SAMPLE_SIZE) sample[position] = voteOf(task, dataset.spec);
    seen++;
  }
  return winnerOf(sample);
}

/** Spider and BIRD unpack their databases into a folder beside the file of questions. */
export function withDatabases(verifier: VerifierSpec, file: string | undefined, access: Access): VerifierSpec {
  const [use, ...others] = verifierUses(verifier);
  if (use?.name !== 'sql' || use.folder !== undefined || others.length > 0) return verifier;
  if (file === undefined || !isAbsolute(file)) return verifier;
  const { dir, name: split } = parse(file);
  const folder = [`${split}_databases`, `${split}_database`, 'database']
    .map((name) => join(dir, name))
    .find((path) => access.allows(path) && existsSync(path));
  return folder ? { ...use, folder } : verifier;
}
