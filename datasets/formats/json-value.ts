/** Parses the JSON, and the Python literals, that data files really hold. */
import { messageOf } from '../../core/errors.ts';
import { markExactNumbers } from '../../core/text/exact-number.ts';
import { type Row, RowError } from '../row.ts';
import { maxNesting, tooDeep } from './record.ts';

/** A whole string (matched so that its content is skipped), a trailing comma, `Infinity`, `NaN`, or a number. */
const stringOrBare =
  /"[^"\\]*(?:\\.[^"\\]*)*(?:"|$)|,(?=\s*(?:[\]}]|$))|-?Infinity|NaN|-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?/gs;

/** Quotes numbers that a double would round and Python's Infinity, turns NaN into null, and drops trailing commas. */
function repaired(text: string): string {
  return text.replace(stringOrBare, (token) => {
    if (token.startsWith('"')) return token;
    if (token === ',') return '';
    if (token === 'NaN') return 'null';
    if (token.endsWith('Infinity')) return `"${token}"`;
    const [, integer] = /^(-?\d{16,})(?:\.0+)?$/.exec(token) ?? [];
    if (integer) return Number.isSafeInteger(Number(integer)) ? token : `"${integer}"`;
    // A printed double has at most 17 significant digits, so a number with more never was one.
    const digits = token.replace(/^-?[0.]*|\.|e.*/gi, '');
    return /[1-9]/.test(digits.slice(17)) ? `"${token}"` : token;
  });
}

function parseLeniently(text: string): unknown {
  try {
    // Only a number of 16 characters or more can be rounded by JSON.parse.
    if (!/[\d.]{16}/.test(text)) return JSON.parse(text);
  } catch {
    // It may only have a trailing comma or a NaN, which `repaired` mends.
  }
  return JSON.parse(repaired(text));
}

export function nestsDeeperThan(value: unknown, levels: number): boolean {
  if (typeof value !== 'object' || value === null) return false;
  return levels === 0 || Object.values(value).some((inner) => nestsDeeperThan(inner, levels - 1));
}

/** For the lists and objects that `parseJson` has returned, the same value with an `ExactNumber` wherever it needs one. */
const exactCopies = new WeakMap<object, unknown>();

function rememberExactCopy(value: unknown, exact: unknown): void {
  if (typeof value !== 'object' || value === null) return;
  exactCopies.set(value, exact);
  for (const [key, inner] of Object.entries(value)) rememberExactCopy(inner, (exact as Row)[key]);
}

/** A part of a parsed row with its numbers as the file spells them. Only tool calls and their results need this. */
export const withExactNumbers = (value: unknown): unknown => exactCopies.get(value as object) ?? value;

/** JSON, in which a number that a double would round becomes a string of its digits. */
export function parseJson(text: string): unknown {
  let value: unknown;
  try {
    value = parseLeniently(text);
  } catch (error) {
    throw new RowError(`not valid JSON (${messageOf(error)})`);
  }
  if (nestsDeeperThan(value, maxNesting)) throw new RowError(tooDeep);
  if (/\d\.0+(?!\d)|\d{16}/.test(text)) rememberExactCopy(value, parseLeniently(markExactNumbers(text)));
  return value;
}

/**
 * What differs from JSON in a value that Python has printed: a string in either kind of quotes, `True`, `False`,
 * `None`, the brackets of a tuple of strings, and a `}` that another object follows with no comma.
 */
const pythonToken =
  /'[^'\\]*(?:\\.[^'\\]*)*(?:'|$)|"[^"\\]*(?:\\.[^"\\]*)*(?:"|$)|True|False|None|\((?=['"])|(?<=['"])\)|\}(?=\s+\{)/gs;
/** A tuple of strings is a list, and NumPy prints no commas between the objects of an array. */
const pythonWords: Record<string, string> = {
  True: 'true',
  False: 'false',
  None: 'null',
  '(': '[',
  ')': ']',
  '}': '},',
};
const pythonEscapes: Record<string, string> = { n: '\n', r: '\r', t: '\t', '\\': '\\', "'": "'", '"': '"' };

function unescapePython(text: string): string {
  return text.replace(/\\(x[\da-f]{2}|u[\da-f]{4}|U000[\da-f]{5}|.)/gs, (whole, code: string) =>
    code.length > 1 ? String.fromCodePoint(Number.parseInt(code.slice(1), 16)) : (pythonEscapes[code] ?? whole),
  );
}

/** A list or an object that was saved as text, in JSON or as Python prints it. Anything else is returned as it is. */
export function structured(value: unknown): unknown {
  if (typeof value !== 'string' || !/^\s*[[{]/.test(value)) return value;
  const asJson = (token: string): string => pythonWords[token] ?? JSON.stringify(unescapePython(token.slice(1, -1)));
  for (const spell of [() => value, () => value.replace(pythonToken, asJson)]) {
    try {
      return parseJson(spell());
    } catch (error) {
      if (!(error instanceof RowError)) throw error;
    }
  }
  return value;
}
