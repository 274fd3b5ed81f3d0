/** Where a row keeps its gold answer, and whether a list there is several accepted answers or one answer with parts. */
import { verifierUses } from '../../core/interfaces/verifier.ts';
import { structured } from '../formats/json-value.ts';
import { columnKey, isBlank, isRow, textOf } from '../row.ts';
import { verifierInRow } from './checks.ts';
import type { Columns } from './columns.ts';

/** These take a task's `aliases`. Any other verifier is given a list whole, as JSON. */
const ALIAS_VERIFIERS = ['exact', 'math', 'choice', 'tinyv'];

function takesAliases(columns: Columns): boolean {
  const { verifier } = columns.spec;
  if (verifier === undefined) return verifierInRow(columns) === undefined;
  return verifierUses(verifier).some(({ name }) => ALIAS_VERIFIERS.includes(name));
}

/** The value of `1,000`, `-0.5` or `1/2`, and otherwise NaN. */
function numberIn(text: string): number {
  const [top, bottom = '1'] = text.replace(/,(?=\d{3}\b)/g, '').split('/');
  return Number(top) / Number(bottom);
}

/** Two letters in a row, outside LaTeX commands and names such as `sqrt`. */
const hasWords = (text: string): boolean => /\p{L}{2}/u.test(text.replace(/\\[a-z]+|sqrt|pi/g, ''));

/**
 * Whether a list is one answer with parts, so that one item alone is wrong: the roots `["2", "3"]`, the options `["A",
 * "C"]`, or words of the question put in order. A list of formulas is kept whole too, since only `math` can tell
 * whether they are spellings of one value.
 */
function isOneAnswer(items: string[], columns: Columns): boolean {
  const values = items.map(numberIn);
  if (values.every(Number.isFinite)) return new Set(values).size > 1;
  if (!items.some(hasWords)) return new Set(items.map((item) => item.toLowerCase())).size > 1;
  const question = textOf(columns.find('prompt', (value) => typeof value === 'string'));
  const overlap = items.some((item, i) => items.some((other, j) => i !== j && other.split(' ').includes(item)));
  return !overlap && items.every((item) => question.includes(item));
}

/**
 * The accepted answers in a list whose column's name, such as `answer`, does not say that it holds several. Undefined
 * if the list is one answer.
 */
function fromList(list: unknown[], columns: Columns): unknown[] | undefined {
  if (list.length <= 1) return list;
  const areTexts = list.every((item) => typeof item === 'string');
  return areTexts && takesAliases(columns) && !isOneAnswer(list, columns) ? list : undefined;
}

/** Some of verl's sets keep a list of accepted answers, as it is or as JSON text. */
function fromGroundTruth(truth: unknown, columns: Columns): unknown[] {
  const value = structured(truth);
  if (isRow(value) && Array.isArray(value.target)) return value.target;
  // `[1, 5]` is an interval.
  return (Array.isArray(value) && typeof value[0] === 'string' && fromList(value, columns)) || [truth];
}

function fromColumn(found: unknown, key: string, columns: Columns): unknown[] {
  const isPlural = /(?:answers|targets|aliases)$/.test(key);
  const value = isPlural && takesAliases(columns) ? structured(found) : found;
  // SQuAD lists the spans that annotators chose; TriviaQA gives a value and its aliases.
  if (isRow(value) && Array.isArray(value.text)) return value.text;
  if (isRow(value) && 'aliases' in value) return [value.value, value.aliases].flat();
  if (!Array.isArray(value)) return [found];
  // OlympiadBench lists the parts of one answer.
  if (key === 'finalanswer') return [value.map(textOf).join(', ')];
  if (key === 'answers' || (isPlural && takesAliases(columns))) {
    return value.map((item) => (isRow(item) && 'text' in item ? item.text : item));
  }
  return fromList(value, columns) ?? [value];
}

/** Spider has a parse tree in `sql`, and the text in `query`. */
const goldQuery = (columns: Columns): unknown =>
  ['goldsql', 'sql', 'query'].map((key) => structured(columns.get(key))).find((value) => typeof value === 'string');

/** The answers that a row accepts, as they are stored, with the main one first. */
export function acceptedAnswers(columns: Columns): unknown[] {
  const verifier = verifierInRow(columns);
  // The target is given in the prompt, and any expression that makes it is right.
  if (verifier === 'countdown') return [];
  const stated = columns.spec.columns?.answer;
  const rewardModel = stated ? undefined : columns.get('rewardmodel');
  if (isRow(rewardModel)) return fromGroundTruth(rewardModel.ground_truth, columns);
  let foundKey = columnKey(stated ?? '');
  const found = columns.find('answer', (_value, key) => {
    foundKey = key;
    return true;
  });
  if (isBlank(found)) return verifier === 'sql' ? [goldQuery(columns)] : [found];
  const aliases = stated ? undefined : structured(columns.get('answeraliases') ?? columns.get('aliases'));
  return [...fromColumn(found, foundKey, columns), ...(Array.isArray(aliases) ? aliases : [])];
}
