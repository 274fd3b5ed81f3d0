/** Counts of words and sentences, and the detection of a language, for IFEval's checks. */
import { franc } from 'franc';

export const escaped = (text: string): string => text.replace(/[\\^$.*+?()[\]{}|/]/g, '\\$&');
export const count = (text: string, pattern: RegExp): number => text.match(pattern)?.length ?? 0;

export const countWords = (text: string): number => count(text, /[\p{L}\p{M}\p{N}_]+/gu);

export function containsWord(text: string, word: string): boolean {
  return new RegExp(`(?<![\\p{L}\\p{N}_])${escaped(word)}(?![\\p{L}\\p{N}_])`, 'iu').test(text);
}

export const isUpperCase = (text: string): boolean => /\p{Lu}/u.test(text) && !/\p{Ll}/u.test(text);
export const isLowerCase = (text: string): boolean => /\p{Ll}/u.test(text) && !/\p{Lu}/u.test(text);

/** A hyphenated word is one word. */
export function countCapitalWords(text: string): number {
  return (text.match(/[\p{L}\p{N}]+(?:[-.'’/][\p{L}\p{N}]+)*/gu) ?? []).filter(isUpperCase).length;
}

/** Text that ends in a title, an initial or an abbreviation such as "e.g", whose full stop ends no sentence. */
const ABBREVIATION = /(?:^|[^\p{L}.'’])(?:Mr|Mrs|Ms|Dr|Prof|St|Jr|Sr|Inc|Ltd|Co|vs|\p{Lu}|(?:\p{L}\.)+\p{L})$/u;

/** A sentence ends at a stop, question or exclamation mark before a space. A line break alone ends none. */
export function countSentences(text: string): number {
  let [sentences, from] = [0, 0];
  // Closing punctuation with any quotes or brackets after it, or a Chinese, Japanese or Hindi full stop.
  for (const end of text.matchAll(/(?<![.!?])([.!?]+)["'”’)\]*]*(?=\s|$)|[。！？।]+/g)) {
    const before = text.slice(Math.max(from, end.index - 12), end.index);
    const goesOn = /^\s*\p{Ll}/u.test(text.slice(end.index + end[0].length, end.index + end[0].length + 4));
    if (end[1] === '.' && (ABBREVIATION.test(before) || (goesOn && /(?:\d|\betc)$/.test(before)))) continue;
    if (end[1]?.startsWith('..') && goesOn) continue;
    sentences++;
    from = end.index + end[0].length;
  }
  return sentences + Number(/[\p{L}\p{N}]/u.test(text.slice(from)));
}

/** The parts between dividers; undefined if an inner one is blank. */
export function dividedParts(text: string, divider: string): string[] | undefined {
  const parts = text.split(divider).map((part) => part.trim());
  return parts.slice(1, -1).includes('') ? undefined : parts.filter(Boolean);
}

/** How many stretches on one line run from `open` to the next `close`. */
export function countEnclosed(text: string, open: string, close: string): number {
  const pieces = text.split('\n').flatMap((line) => line.split(close).slice(0, -1));
  return pieces.filter((piece) => piece.includes(open)).length;
}

/** From the two-letter codes that rows use to the detector's. With fewer candidates, it errs less on short texts. */
const CODES = new Map(
  `en:eng es:spa pt:por ar:arb hi:hin fr:fra ru:rus de:deu ja:jpn it:ita bn:ben uk:ukr th:tha ur:urd ta:tam te:tel bg:bul
  ko:kor pl:pol he:heb fa:pes vi:vie ne:npi sw:swh kn:kan mr:mar gu:guj pa:pan ml:mal fi:fin zh:cmn nl:nld tr:tur sv:swe
  id:ind el:ell cs:ces hu:hun`
    .split(/\s+/)
    .map((pair) => pair.split(':') as [string, string]),
);
const only = [...CODES.values()];

export const LANGUAGES = [...CODES.keys()];

/** A text with no letters is in no other language, so it passes. */
export function isInLanguage(text: string, language: string): boolean {
  return !/\p{L}/u.test(text) || franc(text, { only, minLength: 1 }) === CODES.get(language);
}
