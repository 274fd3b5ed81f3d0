/** A word-level tokeniser for comparing prompts. It has nothing to do with a model's tokenizer. */
import type { Message } from '../../core/text/task.ts';
import { scramble } from '../hashing.ts';

/**
 * A prompt as 32-bit hashes of its words, numbers and operators, without case, accents or punctuation. The lowest bit
 * marks a figure: a number or an operator, whose change makes another problem.
 */
export type Tokens = number[];

export const isFigure = (token: number): boolean => (token & 1) === 1;

// Scripts that are written without spaces count one character as a word.
const unspaced = '\\p{Script=Han}\\p{Script=Hiragana}\\p{Script=Katakana}\\p{Script=Thai}';
const [space, letter, digit, operator, standalone] = [0, 1, 2, 3, 4];

function classify(character: string): number {
  if (/\p{Nd}/u.test(character)) return digit;
  if (/[-+*/^<>=%×÷≤≥≠√]/.test(character)) return operator;
  if (new RegExp(`[${unspaced}\\p{So}\\p{Cs}]`, 'u').test(character)) return standalone;
  return /[\p{L}\p{M}]/u.test(character) ? letter : space;
}

/** Caches `classify` for each UTF-16 code unit. -1 means not yet classified. */
const kinds = new Int8Array(0x10000).fill(-1);

function kindAt(text: string, at: number): number {
  if (at >= text.length || at < 0) return space;
  const code = text.charCodeAt(at);
  if (kinds[code] === -1) kinds[code] = classify(text[at]!);
  return kinds[code]!;
}

/** Where the word or number that goes on at `at` ends. A word may have digits in it, and a number a point. */
function endOf(text: string, at: number, kind: number): number {
  for (let end = at; ; end++) {
    const next = kindAt(text, end);
    if (next === kind || next === digit) continue;
    if (kind !== digit || text[end] !== '.' || kindAt(text, end + 1) !== digit) return end;
  }
}

/** FNV-1a, with its lowest bit cleared for the mark of a figure. */
function hashOf(text: string, start: number, end: number): number {
  let hash = 0x811c9dc5;
  for (let at = start; at < end; at++) hash = Math.imul(hash ^ text.charCodeAt(at), 0x01000193);
  // V8 stores a 30-bit integer unboxed, which keeps arrays of tokens fast.
  return scramble(hash) & 0x3ffffffe;
}

const numberWords = new Set(
  `zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen
  eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred thousand million dozen half twice`
    .split(/\s+/)
    .map((word) => hashOf(word, 0, word.length)),
);

function plainText(prompt: readonly Message[]): string {
  let text = prompt.map(({ role, content }) => (role === 'system' ? '' : content)).join(' ');
  if (/[^\n -~]/.test(text))
    text = text
      .normalize('NFKD')
      .replace(/[\u0300-\u036f]/g, '')
      .replaceAll('−', '-');
  // A lone underscore is a blank, as in a Sudoku grid. As an operator it counts as a figure.
  if (text.includes('_')) text = text.replace(/(?<!\S)_(?!\S)/g, '*');
  // Drops the commas of 1,000 and the apostrophe of "don't".
  return text.toLowerCase().replace(/,(?<=\d,)(?=\d{3}(?!\d))|['’](?<=[a-z].)(?=[a-z])/g, '');
}

export function tokenise(prompt: readonly Message[]): Tokens {
  const text = plainText(prompt);
  const tokens: Tokens = [];
  for (let start = 0, end = 1; start < text.length; start = end++) {
    const kind = kindAt(text, start);
    if (kind === space) continue;
    // A hyphen between words is not a minus sign.
    if (text[start] === '-' && kindAt(text, start - 1) === letter && kindAt(text, start + 2) === letter) continue;
    if (kind === letter || kind === digit) end = endOf(text, end, kind);
    const hash = hashOf(text, start, end);
    tokens.push(kind === digit || kind === operator || numberWords.has(hash) ? hash | 1 : hash);
  }
  return tokens;
}

export function hashRun(tokens: Tokens, start = 0, end = tokens.length): number {
  let hash = end - start;
  for (let at = start; at < end; at++) {
    hash = Math.imul(hash ^ tokens[at]!, 0x9e3779b1);
    hash ^= hash >>> 15;
  }
  return hash >>> 0;
}

/** The hash of every run of `length` tokens, by where it starts. */
export function runsOf(tokens: Tokens, length: number): Uint32Array {
  const runs = new Uint32Array(Math.max(0, tokens.length - length + 1));
  for (let start = 0; start < runs.length; start++) runs[start] = hashRun(tokens, start, start + length);
  return runs;
}

/** Whether two texts have the same figures in the same order, but for some that only one has, as in "Problem 7". */
export function figuresAgree(a: ArrayLike<number>, b: ArrayLike<number>): boolean {
  if (a.length > b.length) return figuresAgree(b, a);
  let found = 0;
  for (let at = 0; at < b.length && found < a.length; at++) if (b[at] === a[found]) found++;
  return found === a.length;
}
