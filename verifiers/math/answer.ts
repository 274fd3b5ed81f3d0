/**
 * Parses a cleaned answer into its structure: a number or expression, a tuple, a set, a matrix, an equation, or text.
 */
import { checkNesting, enclosed, partsOf, splitOutside } from './brackets.ts';
import { plainText } from './clean.ts';
import { nodesOf, variablesOf } from './evaluate.ts';
import { difference, type Expression, parseExpression } from './expression.ts';
import { attempt, BeyondLimit, LIMITS, Unreadable } from './limits.ts';
import { parseMatrix } from './matrix.ts';
import { splitUnit } from './units.ts';
import { isName, isWord, NUMBER_WORD, numberOfWords } from './vocabulary.ts';

export interface Scalar {
  kind: 'scalar';
  value: Expression;
  unit?: string;
  /** What a suffix such as `%` or `million` multiplies the value by. */
  scale?: Expression;
}

/** An equation or inequality with everything moved to the left: `x < 3` has the value `x - 3` and the sign `<`. */
export interface Relation {
  kind: 'relation';
  sign: string;
  value: Expression;
}

export type Answer =
  | Scalar
  | { kind: 'text'; text: string }
  /** Tuples and intervals look alike, so they are one kind. `brackets` is `()`, `[)` and so on, or `:` for a ratio. */
  | { kind: 'tuple'; brackets: string; items: Answer[] }
  | { kind: 'list' | 'set' | 'union'; items: Answer[] }
  | { kind: 'matrix'; rows: Answer[][] }
  /**
   * `x = 5`. With `isLabel`, the left side is an expression such as `a + b`. A response may add one to a bare gold
   * answer, but must not leave out one that the gold answer has.
   */
  | { kind: 'named'; name: string; value: Answer; isLabel?: boolean; relation?: Relation }
  | Relation
  /** `1/2 = 0.5` or `√2 ≈ 1.41`. */
  | { kind: 'restated'; first: Scalar; last: Scalar; rounded: boolean }
  /** `(B) 12`. */
  | { kind: 'option'; letter: string; value: Answer };

export const nameOf = (answer: Answer): string | undefined => (answer.kind === 'named' ? answer.name : undefined);
const text = (words: string): Answer => ({ kind: 'text', text: words });
const interval = (brackets: string, low: Answer, high: Answer): Answer => ({
  kind: 'tuple',
  brackets,
  items: [low, high],
});
const [BELOW_ALL, ABOVE_ALL] = [text('-∞'), text('∞')];
const MAX_OPTION_CHARACTERS = 200;
const LEADING_NUMBER_WORD = new RegExp(`^${NUMBER_WORD}`, 'i');

/**
 * Splits at commas, "and" and "or", and expands `±`. Ranges of one variable, as in `x < 1 or x > 3`, become one range.
 */
function readList(source: string): Answer {
  const parts = partsOf(source, /(?:[,;] ?)?\b(?:and|or)\b|[,;⏎]/g);
  const items = parts.flatMap((part) => {
    if (!/[±∓]/.test(part) || enclosed(part)?.brackets === '{}') return [readItem(part)];
    const signed = (plus: string, minus: string): Answer => readItem(part.replaceAll('±', plus).replaceAll('∓', minus));
    return [signed('+', '-'), signed('-', '+')];
  });
  if (items.length === 1) return items[0]!;
  const [name, ...others] = new Set(items.map(nameOf));
  if (others.length > 0) return { kind: 'list', items: asSolutions(items, others.length + 1) };
  if (name === undefined || !/[<>≤≥∈]/.test(source)) return { kind: 'list', items };
  const ranges = items.map((item) => (item.kind === 'named' ? item.value : item));
  const range = /\band\b/.test(source) ? between(ranges) : { kind: 'union' as const, items: ranges };
  return range ? named(name, range) : { kind: 'list', items };
}

/** `x = 1, y = 2 or x = 3, y = 4` is two pairs. */
function asSolutions(items: Answer[], size: number): Answer[] {
  const repeats = items.every((item, i) => nameOf(item) && nameOf(item) === nameOf(items[i % size]!));
  if (!repeats || items.length === size || items.length % size !== 0) return items;
  const solution = (i: number): Answer => ({
    kind: 'tuple',
    brackets: '()',
    items: items.slice(i * size, (i + 1) * size),
  });
  return Array.from({ length: items.length / size }, (_, i) => solution(i));
}

/** The interval in which two half-lines meet, as in `x > 1 and x < 3`. */
function between(ranges: Answer[]): Answer | undefined {
  const intervals = ranges.filter((range) => range.kind === 'tuple');
  const from = intervals.find((range) => range.items[1] === ABOVE_ALL);
  const to = intervals.find((range) => range.items[0] === BELOW_ALL);
  if (ranges.length > 2 || !from || !to) return undefined;
  return interval(from.brackets[0]! + to.brackets[1], from.items[0]!, to.items[1]!);
}

function readItem(source: string): Answer {
  // "(B) 12" or "B. 12", but not the product "(B)(C)". `clean` has put `"` before each word of a \text{}.
  const option = /^\( ?"?([A-J]) ?\) ?([^-+*/^=(].*|-\d.*)$|^"?([A-J])[).:] (.+)$/.exec(source);
  if (option && source.length < MAX_OPTION_CHARACTERS)
    return { kind: 'option', letter: option[1] ?? option[3]!, value: readOrText(option[2] ?? option[4]!) };
  const { parts: sides, separators: signs } = splitOutside(source, /[=≈<>≤≥≠∈]/g);
  if (signs.length > 0) return readRelation(sides, signs);
  const pieces = partsOf(source, /∪/g);
  if (pieces.length > 1) return { kind: 'union', items: pieces.map(readItem) };
  return readBracketed(source) ?? readMatrix(source) ?? readSymbolic(source) ?? readRatio(source) ?? readScalar(source);
}

function readMatrix(source: string): Answer | undefined {
  const rows = parseMatrix(source)?.map((row) => row.map((value): Scalar => ({ kind: 'scalar', value })));
  return rows && { kind: 'matrix', rows };
}

function readBracketed(source: string): Answer | undefined {
  const group = enclosed(source);
  if (!group || group.inside.startsWith('\\begin')) return undefined;
  if (group.brackets === '{}') {
    // Set-builder notation, such as {x | x > 2}.
    const condition = /^[a-z](?: ?∈ ?\\mathbb\{R\})? ?[|:](.*[<>≤≥≠].*)$/.exec(group.inside)?.[1];
    if (/\\(?:over|choose)\b/.test(group.inside)) return undefined;
    const inner = readList(condition?.trim() ?? group.inside);
    return inner.kind === 'list' ? { kind: 'set', items: inner.items } : inner;
  }
  const parts = partsOf(group.inside, /[,;]/g);
  if (parts.length > 1) return { kind: 'tuple', brackets: group.brackets, items: parts.map(readItem) };
  return group.brackets === '()' || group.brackets === '[]' ? readItem(group.inside) : undefined;
}

function allBut(point: Answer): Answer {
  return { kind: 'union', items: [interval('()', BELOW_ALL, point), interval('()', point, ABOVE_ALL)] };
}

/** Answers that are not expressions: infinity, the empty set, the reals, numerals in other bases, and words. */
function readSymbolic(source: string): Answer | undefined {
  const bare = plainText(source).toLowerCase();
  if (/^[-+]?∞$/.test(bare)) return bare.startsWith('-') ? BELOW_ALL : ABOVE_ALL;
  if (/^(?:∅|(?:the)?emptyset|no(?:real)?solutions?)$/.test(bare)) return text('∅');
  if (/^(?:\\mathbb\{?r\}?|(?:all)?real(?:s|numbers))$/.test(bare)) return interval('()', BELOW_ALL, ABOVE_ALL);
  const excluded = /^\\mathbb ?\{?R\}? ?[∖-] ?\\\{([^,]*)\\\}$/.exec(source)?.[1];
  if (excluded) return allBut(readItem(excluded.trim()));
  // A numeral in a base above ten, such as 1A_{16}, is no product.
  if (/^[\dA-F]{2,}_\{?1[1-6]\}?$/.test(source) && /[A-F]/.test(source)) return text(bare.replace(/[{}]/g, ''));
  const spelt = source.replaceAll('"', '');
  if (LEADING_NUMBER_WORD.test(spelt)) {
    const counted = attempt(() => readScalar(spelt.replace(LEADING_NUMBER_WORD, (words) => `${numberOfWords(words)}`)));
    if (counted) return counted;
  }
  // As products, "east" would equal "seat", and the order BAC would equal ABC.
  const isWords =
    /^[\p{L} '.-]+$/u.test(spelt) &&
    source.split(/[ '.-]+/).some((word) => word.replace('"', '').length > 1 && isWord(word));
  return isWords || /^[A-Z]{2,}$/.test(spelt) ? text(bare.replaceAll('.', '')) : undefined;
}

function readRatio(source: string): Answer | undefined {
  const parts = partsOf(source, /:/g);
  return parts.length > 1 ? { kind: 'tuple', brackets: ':', items: parts.map(readScalar) } : undefined;
}

function readScalar(source: string): Scalar {
  const { value, ...measure } = splitUnit(source);
  return { kind: 'scalar', value: parseExpression(value), ...measure };
}

const named = (name: string, value: Answer): Answer & { kind: 'named' } => ({
  kind: 'named',
  name: plainText(name).replace(/[{}]/g, ''),
  value,
});

function relationOf(left: string, sign: string, right: string): Relation {
  return { kind: 'relation', sign, value: difference(readScalar(left).value, readScalar(right).value) };
}

function readEquation(sides: string[], signs: string[]): Answer {
  const [left, right] = [sides[0]!, sides.at(-1)!];
  if (!left) return readItem(right);
  if (sides.length === 2 && !isName(left) && isName(right) && !/[a-z]/i.test(left.replace(/\\[a-z]+/g, ''))) {
    return readEquation([right, left], signs);
  }
  const relation = attempt(() => relationOf(left, '=', right));
  if (isName(left)) {
    const isRestated = sides.length > 2 && sides[1] && !isName(sides[1]);
    const restated = isRestated ? attempt(() => readEquation(sides.slice(1), signs.slice(1))) : undefined;
    return { ...named(left, restated?.kind === 'restated' ? restated : readItem(right)), relation };
  }
  const [first, last] = [readScalar(left), readScalar(right)];
  if (variablesOf(first.value).length + variablesOf(last.value).length === 0) {
    return { kind: 'restated', first, last, rounded: signs.includes('≈') };
  }
  const isLabel = !nodesOf(first.value).some((node) => node.kind === 'number') && variablesOf(last.value).length === 0;
  if (isLabel || sides.length > 2) return { ...named(left, last), isLabel: true, relation };
  return relationOf(left, '=', right);
}

/** Takes the sides in rising order. A range of one variable becomes an interval. */
function readInequality(sides: string[], signs: string[]): Answer {
  // A lone variable, such as x, \theta or a_1.
  const isFree = (side: string): boolean => /^(?:[a-z]|\\(?!pi)[a-z]+)(?:_\S+)?$/i.test(side);
  const at = sides.length === 3 ? 1 : sides.findIndex(isFree);
  const bounds = sides.filter((_, i) => i !== at).map(readItem);
  const isFixed = bounds.every((bound) => bound.kind !== 'scalar' || variablesOf(bound.value).length === 0);
  const isPlain = sides.length === 2 && bounds.every((bound) => bound.kind !== 'text');
  const relation = isPlain || at < 0 ? relationOf(sides[0]!, signs[0]!, sides[1]!) : undefined;
  if (relation && (at < 0 || !isFixed)) return relation;
  if (signs[0] === '≠') return { ...named(sides[at]!, allBut(bounds[0]!)), relation };
  const brackets = (signs[at - 1] === '≤' ? '[' : '(') + (signs[at] === '≤' ? ']' : ')');
  const range = interval(brackets, at > 0 ? bounds[0]! : BELOW_ALL, at < sides.length - 1 ? bounds.at(-1)! : ABOVE_ALL);
  return { ...named(sides[at]!, range), isLabel: !isName(sides[at]!), relation };
}

function readRelation(sides: string[], signs: string[]): Answer {
  const chain = signs.join('');
  if (signs.length > LIMITS.nesting) throw new BeyondLimit(`it chains over ${LIMITS.nesting} relations`);
  if (/^[=≈]+$/.test(chain)) return readEquation(sides, signs);
  if (chain === '∈') return named(sides[0]!, readItem(sides[1]!));
  if (/^(?:[<≤]{1,2}|≠)$/.test(chain)) return readInequality(sides, signs);
  if (!/^[>≥]{1,2}$/.test(chain)) throw new Unreadable(`the chain of ${signs.join(' ')} is not understood`);
  return readInequality(
    sides.toReversed(),
    signs.toReversed().map((sign) => (sign === '>' ? '<' : '≤')),
  );
}

/** Dates, names and other phrases hold no mathematics, and are compared as text. */
function readOrText(source: string): Answer {
  const isPhrase = /^[\p{L}\d "',.:/()-]+$/u.test(source) && source.split(/[^"A-Za-z]+/).some(isWord);
  const answer = isPhrase || /^[^ -~]+$/.test(source) ? attempt(() => readList(source)) : readList(source);
  return answer ?? text(plainText(source).toLowerCase());
}

/** Takes text as `clean` leaves it. Throws Unreadable. */
export function readAnswer(cleaned: string): Answer {
  checkNesting(cleaned);
  return readOrText(cleaned);
}
