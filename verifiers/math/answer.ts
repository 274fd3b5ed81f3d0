import { plainText } from './clean.ts';
import { nodesOf, variablesOf } from './evaluate.ts';
import { difference, type Expression, parseExpression } from './expression.ts';
import { attempt, BeyondLimit, LIMITS, Unreadable } from './limits.ts';
import { splitUnit } from './units.ts';
import { isWord, NUMBER_WORD, numberOfWords } from './vocabulary.ts';

export interface Scalar {
  kind: 'scalar';
  value: Expression;
  unit?: string;
  scale?: Expression;
}

export type Answer =
  | Scalar
  | { kind: 'text'; text: string }
  /** Tuples and intervals look alike, so they are one kind. `brackets` is `()`, `[)` and so on, or `:` for a ratio. */
  | { kind: 'tuple'; brackets: string; items: Answer[] }
  | { kind: 'list' | 'set' | 'union'; items: Answer[] }
  | { kind: 'matrix'; rows: Answer[][] }
  /** `x = 5`. A label such as `a + b` may be dropped from a response, but is part of a gold answer. */
  | { kind: 'named'; name: string; value: Answer; isLabel?: boolean; equation?: Expression }
  /** `value sign 0`. */
  | { kind: 'relation'; sign: '=' | '<' | '≤' | '≠'; value: Expression }
  /** `1/2 = 0.5` or `√2 ≈ 1.41`. */
  | { kind: 'restated'; first: Scalar; last: Scalar; rounded: boolean }
  /** `(B) 12`. */
  | { kind: 'option'; letter: string; value: Answer };

const text = (words: string): Answer => ({ kind: 'text', text: words });
const interval = (brackets: string, low: Answer, high: Answer): Answer => ({
  kind: 'tuple',
  brackets,
  items: [low, high],
});
const [BELOW_ALL, ABOVE_ALL] = [text('-∞'), text('∞')];
const NAME =
  /^(?:(?:m ?)?\\(?:angle|triangle|Delta|vec|overline|overrightarrow|hat|bar) ?)?(?:\{?[A-Z]+\}?|\{?[a-z]\}?|\\(?!pi|frac|sqrt)[A-Za-z]+|\[[A-Z]+\]|\|[A-Za-z]+\|)(?: ?_ ?(?:\{.{1,20}\}|\S))?'*(?:\^\{-1\})?(?: ?\([^()]*\))?$|^\([a-z](?:_\w)?(?:, ?[a-z](?:_\w)?)+\)$/;
const LEADING_NUMBER_WORD = new RegExp(`^${NUMBER_WORD}`, 'i');

/** The pieces between the separators that stand outside all brackets, with the separators at the odd places. */
function splitOutside(source: string, separator: RegExp): string[] {
  const pieces: string[] = [];
  let [depth, from, scanned] = [0, 0, 0];
  for (const match of source.matchAll(separator)) {
    for (; scanned < match.index; scanned++) depth += depthChange(source[scanned]!);
    if (depth !== 0) continue;
    pieces.push(source.slice(from, match.index).trim(), match[0].trim());
    from = match.index + match[0].length;
  }
  if (pieces.length > 2 * LIMITS.terms) throw new BeyondLimit(`it has over ${LIMITS.terms} terms`);
  return [...pieces, source.slice(from).trim()];
}

const depthChange = (character: string): number =>
  Number('([{'.includes(character)) - Number(')]}'.includes(character));
const partsOf = (source: string, separator: RegExp): string[] =>
  splitOutside(source, separator).filter((_, i) => i % 2 === 0);

/** What one pair of brackets around the whole text holds. */
function enclosed(source: string): { brackets: string; inside: string } | undefined {
  const match = /^(\\?\{|[([])(.*?)(\\?\}|[)\]])$/.exec(source);
  let depth = 0;
  if (!match || [...match[2]!].some((character) => (depth += depthChange(character)) < 0)) return undefined;
  return { brackets: (match[1]! + match[3]!).replaceAll('\\', ''), inside: match[2]!.trim() };
}

function readList(source: string): Answer {
  const parts = partsOf(source, /(?:[,;] ?)?\b(?:and|or)\b|[,;⏎](?![^\\]*\\end)/g);
  const items = parts.flatMap((part) => {
    if (!/[±∓]/.test(part) || enclosed(part)?.brackets === '{}') return [readItem(part)];
    const signed = (plus: string, minus: string): Answer => readItem(part.replaceAll('±', plus).replaceAll('∓', minus));
    return [signed('+', '-'), signed('-', '+')];
  });
  if (items.length === 1) return items[0]!;
  const isRange = parts.every((part) => /[<>≤≥∈]/.test(part)) && !/\band\b/.test(source);
  const names = new Set(items.map((item) => (item.kind === 'named' ? item.name : undefined)));
  if (!isRange || names.size > 1 || names.has(undefined)) return { kind: 'list', items };
  return { kind: 'union', items: items.map((item) => (item.kind === 'named' ? item.value : item)) };
}

function readItem(source: string): Answer {
  const option = /^\( ?"?([A-J]) ?\) ?([^-+*/^=(].*|-\d.*)$|^"?([A-J])[).:] (.+)$/.exec(source);
  if (option) return { kind: 'option', letter: option[1] ?? option[3]!, value: readOrText(option[2] ?? option[4]!) };
  const sides = splitOutside(source, /[=≈<>≤≥≠∈]/g);
  if (sides.length > 1) return readRelation(sides);
  const pieces = partsOf(source, /∪/g);
  if (pieces.length > 1) return { kind: 'union', items: pieces.map(readItem) };
  return readMatrix(source) ?? readBracketed(source) ?? readSymbolic(source) ?? readRatio(source) ?? readScalar(source);
}

function readMatrix(source: string): Answer | undefined {
  const body = /^[([]? ?\\begin\{(?:[pbB]?matrix|smallmatrix|array\} ?\{[lcr| ]*)\}(.*)\\end\{\w+\} ?[)\]]?$/.exec(
    source,
  )?.[1];
  if (body === undefined || body.includes('\\begin')) return undefined;
  const rows = body.split('⏎').filter((row) => row.trim());
  return { kind: 'matrix', rows: rows.map((row) => row.split('&').map((cell) => readItem(cell.trim()))) };
}

function readBracketed(source: string): Answer | undefined {
  const group = enclosed(source);
  if (!group) return undefined;
  if (group.brackets === '{}') {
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

function readSymbolic(source: string): Answer | undefined {
  const bare = plainText(source).toLowerCase();
  if (/^[-+]?∞$/.test(bare)) return bare.startsWith('-') ? BELOW_ALL : ABOVE_ALL;
  if (/^(?:∅|(?:the)?emptyset|no(?:real)?solutions?)$/.test(bare)) return text('∅');
  if (/^(?:\\mathbb\{?r\}?|(?:all)?real(?:s|numbers))$/.test(bare)) return interval('()', BELOW_ALL, ABOVE_ALL);
  const excluded = /^\\mathbb ?\{?R\}? ?[∖-] ?\\\{([^,]*)\\\}$/.exec(source)?.[1];
  if (excluded) return allBut(readItem(excluded.trim()));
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

function isName(source: string): boolean {
  return NAME.test(source.replaceAll('"', '')) || (/^["A-Za-z ]+$/.test(source) && source.split(' ').some(isWord));
}

const named = (name: string, value: Answer): Answer & { kind: 'named' } => ({
  kind: 'named',
  name: plainText(name).replace(/[{}]/g, ''),
  value,
});

function readEquation(sides: string[], signs: string[]): Answer {
  const [left, right] = [sides[0]!, sides.at(-1)!];
  if (!left) return readItem(right);
  if (sides.length === 2 && !isName(left) && isName(right) && !/[a-z]/i.test(left.replace(/\\[a-z]+/g, ''))) {
    return readEquation([right, left], signs);
  }
  const expressions = attempt(() => [parseExpression(left), readScalar(right).value] as const);
  const equation = expressions && difference(...expressions);
  if (isName(left)) {
    const restated = sides.length > 2 ? attempt(() => readEquation(sides.slice(1), signs.slice(1))) : undefined;
    return { ...named(left, restated?.kind === 'restated' ? restated : readItem(right)), equation };
  }
  const [first, last] = [readScalar(left), readScalar(right)];
  if (variablesOf(first.value).length + variablesOf(last.value).length === 0) {
    return { kind: 'restated', first, last, rounded: signs.includes('≈') };
  }
  const isLabel = !nodesOf(first.value).some((node) => node.kind === 'number') && variablesOf(last.value).length === 0;
  if (isLabel || sides.length > 2) return { ...named(left, last), isLabel: true, equation };
  return { kind: 'relation', sign: '=', value: difference(first.value, last.value) };
}

/** Takes the sides in rising order. A range of one variable becomes an interval. */
function readInequality(sides: string[], signs: string[]): Answer {
  const isFree = (side: string): boolean => /^(?:[a-z]|\\(?!pi)[a-z]+)(?:_\S+)?$/i.test(side);
  const at = sides.length === 3 ? 1 : sides.findIndex(isFree);
  const bounds = sides.filter((_, i) => i !== at).map(readItem);
  const isFixed = bounds.every((bound) => bound.kind !== 'scalar' || variablesOf(bound.value).length === 0);
  if (sides.length === 2 && (at < 0 || !isFixed)) {
    const value = difference(parseExpression(sides[0]!), parseExpression(sides[1]!));
    return { kind: 'relation', sign: signs[0] as '<' | '≤' | '≠', value };
  }
  if (signs[0] === '≠') return named(sides[at]!, allBut(bounds[0]!));
  const brackets = (signs[at - 1] === '≤' ? '[' : '(') + (signs[at] === '≤' ? ']' : ')');
  const range = interval(brackets, at > 0 ? bounds[0]! : BELOW_ALL, at < sides.length - 1 ? bounds.at(-1)! : ABOVE_ALL);
  return { ...named(sides[at]!, range), isLabel: !isName(sides[at]!) };
}

function readRelation(pieces: string[]): Answer {
  const sides = pieces.filter((_, i) => i % 2 === 0);
  const signs = pieces.filter((_, i) => i % 2 === 1);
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
  let depth = 0;
  for (const character of cleaned) {
    depth += depthChange(character);
    if (depth > LIMITS.nesting) throw new BeyondLimit(`it is nested over ${LIMITS.nesting} deep`);
  }
  return readOrText(cleaned);
}
