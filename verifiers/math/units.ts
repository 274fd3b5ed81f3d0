/**
 * Separates a quantity from its unit: `5 cm`, `25%`, `3 million`, `12 apples`. A `"` in the patterns is the mark that
 * clean.ts puts before each word of a `\text{...}`.
 */
import { DEGREE, type Expression, number, PERCENT } from './expression.ts';
import { isWord, NUMBER_WORD } from './vocabulary.ts';

/** Units that we can tell apart, each with its other spellings. Any other word after a number is ignored. */
const SPELLINGS = `mm millimeter millimetre, cm centimeter centimetre, m meter metre, km kilometer kilometre, nm nanometer,
  in inch inche, ft foot feet, yd yard, mi mile, mg milligram, g gram, kg kilogram, lb pound, oz ounce,
  ml milliliter millilitre, l liter litre, gal gallon, ms millisecond, s sec second, min minute, h hr hour, day, week,
  month, yr year, dollar usd, cent, am, pm, mph, hz hertz, khz, ev, kj, kw, rad radian, ° deg degree, % percent pct`;
const UNITS = new Map(
  SPELLINGS.split(/,\s*/).flatMap((line) => line.split(' ').map((spelling) => [spelling, line.split(' ')[0]!])),
);

/**
 * A number with one of these may stand for itself or for its multiple: 25% is 25 or 0.25, depending on the question.
 */
const SCALES = new Map<string, Expression>([
  ['%', PERCENT],
  ['°', DEGREE],
  ['hundred', number(100)],
  ['thousand', number(1e3)],
  ['million', number(1e6)],
  ['billion', number(1e9)],
  ['trillion', number(1e12)],
]);

/** Words that change what is claimed, so that they cannot be dropped as a unit. */
const MEANINGFUL = new RegExp(
  `\\b(?:${NUMBER_WORD}|(?:or|not|no|maybe|plus|minus|than|least|most|factorial|half|halves|thirds|fourths|fifths|tenths|wrong|incorrect)\\b)|^(?:squared|cubed)`,
  'i',
);

export interface Measured {
  value: string;
  unit?: string;
  scale?: Expression;
}

const knownUnit = (word: string): string | undefined =>
  UNITS.get(word.toLowerCase()) ?? (word.length > 2 ? UNITS.get(word.toLowerCase().replace(/s$/, '')) : undefined);

/**
 * Where the unit starts, or -1. A single letter is a variable, unless it follows a number and a space, as in `5 m/s`.
 */
function unitStart(text: string): number {
  const short = /^[-\d./]+ (?=[mgshL](?:\^\{?[23]\}?|\/[sh](?:\^\{?2\}?)?)?$)/.exec(text);
  if (short) return short[0].length;
  // A run of letters that is no command or subscript, or one of the signs for degrees, per cent and ohms.
  for (const match of text.matchAll(
    /(?<![\\A-Za-z_"]|_\{ ?)(?:\( ?)?(?:\\mu ?|\\frac\{ ?)?("?\p{L}+)|[°%]|\\Omega$/gu,
  )) {
    const word = match[1];
    if (!word || isWord(word) || (word.length > 1 && knownUnit(word)) || /^(?:sq|cu)$|[^ -~]/.test(word)) {
      return match.index;
    }
  }
  return -1;
}

function unitOf(tail: string): string | undefined {
  const words = tail.replace(/\^\{?2\}?/g, ' square ').replace(/\^\{?3\}?/g, ' cubic ');
  const powers = { square: /\b(?:square|squared|sq)\b/, cubic: /\b(?:cubic|cubed|cu)\b/ };
  const rest = words.replace(powers.square, '').replace(powers.cubic, '').replace(/[.()]/g, '').trim();
  const unit = knownUnit(rest.replace(/^([ap]) ?m$/i, '$1m'));
  return unit && `${unit}${powers.square.test(words) ? '^2' : ''}${powers.cubic.test(words) ? '^3' : ''}`;
}

/**
 * Splits a cleaned quantity from what follows it: a unit, a scale, a base, a modulus, or the name of what was counted.
 */
export function splitUnit(source: string): Measured {
  // 101_2 or 101_{(2)}.
  const base = /^(-?[\d.]+) ?_ ?\{? ?\(?(\d+)\)? ?\}?$/.exec(source);
  if (base) return { value: base[1]!, unit: `base ${base[2]}` };
  // 3 (mod 7) or 3 \pmod{7}.
  const residue = /^(-?\d+) ?\(? ?(?:\\[pb]?|")?mod ?\{? ?(\d+) ?\}? ?\)?$/.exec(source);
  if (residue) return { value: residue[1]!, unit: `mod ${residue[2]}` };
  // Drops the ending of an ordinal such as 3^{rd}, and turns "p.m." into the unit pm.
  const text = source
    .replace(/^(\d+) ?(?:\^ ?\{?)? ?"?(?:st|nd|rd|th)\b ?\}?/, '$1 ')
    .replace(/(?<=\d ?)"?([ap])\. ?"?m\b\.?/i, ' "$1m');
  const start = unitStart(text);
  const value = text.slice(0, start).trim();
  if (start <= 0 || !/[\d)}!A-Za-z]$/.test(value)) return { value: text.trim() };
  // Leave plain words whole. Otherwise "We have" would be read as W times e, with the unit "have".
  if (/^[A-Za-z "]+$/.test(value) && !/["°%]/.test(text[start]!)) return { value: text };
  const tail = text.slice(start).replaceAll('"', '');
  const bare = tail.replace(/\^ ?(?:\{ ?-?\d ?\}|-?\d)|\\(?:frac|mu|Omega)/g, '');
  if (
    !/^[\p{L} °%/*.'(){}-]*$/u.test(bare) ||
    MEANINGFUL.test(bare) ||
    (/\b(?:sin|cos|tan)/.test(value.replace('\\', ' ')) && tail.startsWith('°'))
  ) {
    return { value: text };
  }
  const first = /^(?:[°%]|[a-z]+)/.exec(tail.toLowerCase().replace('per cent', '%'))?.[0] ?? '';
  const unit = unitOf(tail);
  const scale = SCALES.get(knownUnit(first) ?? first.replace(/s$/, ''));
  return { value, unit, scale };
}
