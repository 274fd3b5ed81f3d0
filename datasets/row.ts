/** A row of a data file, and helpers for reading its values whatever their spelling or type. */
import { InputError } from '../core/errors.ts';
import type { Message } from '../core/text/task.ts';

export type Row = Record<string, unknown>;

/** One row is unusable and is set aside. Any other InputError casts doubt on the whole file, and stops the reading. */
export class RowError extends InputError {}

export function isRow(value: unknown): value is Row {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

export function isBlank(value: unknown): boolean {
  return value === undefined || value === null || (typeof value === 'string' && value.trim() === '');
}

/** A column's name, normalised so that `Final Answer`, `final_answer` and `finalAnswer` all give `finalanswer`. */
export function columnKey(name: string): string {
  return name.toLowerCase().replace(/[\s_-]+/g, '');
}

/** The `columnKey` of each name in a space-separated list. */
export const keys = (list: string): string[] => list.split(' ').map(columnKey);

/** Blank, or a list with nothing in it. */
export const isEmpty = (value: unknown): boolean => isBlank(value) || (Array.isArray(value) && value.length === 0);

const keyedRows = new WeakMap<Row, Map<string, unknown>>();

/** The value of the first of `names` that the object has and that is not null. `names` must already be column keys. */
export function field(row: Row, ...names: string[]): unknown {
  let keyed = keyedRows.get(row);
  if (!keyed) {
    const filled = Object.entries(row).filter(([, value]) => value !== null);
    keyed = new Map(filled.map(([name, value]) => [columnKey(name), value]));
    keyedRows.set(row, keyed);
  }
  for (const key of names) if (keyed.get(key) !== undefined) return keyed.get(key);
  return undefined;
}

/** The shortest digits that give the double, with no exponent. BigInt would spell 6.02e23 as 601999999999999995805696. */
function plainNumber(value: number): string {
  // Splits a number that JavaScript prints with an exponent, such as -1.25e+21.
  const [, sign, digit, rest = '', exponent] = /^(-?)(\d)\.?(\d*)e([-+]\d+)$/.exec(String(value)) ?? [];
  if (!exponent) return String(value);
  const power = Number(exponent);
  if (power > 0) return `${sign}${digit}${rest.padEnd(power, '0')}`;
  return `${sign}0.${'0'.repeat(-power - 1)}${digit}${rest}`;
}

/** A value as text for a prompt or an answer: numbers without an exponent, lists and objects as JSON, null as empty. */
export function textOf(value: unknown): string {
  if (typeof value === 'string') return value.includes('\r') ? value.replace(/\r\n?/g, '\n') : value;
  if (typeof value === 'number') return plainNumber(value);
  return value === undefined || value === null ? '' : JSON.stringify(value);
}

/** The start of a text on one line, to quote in a message. */
export function excerpt(text: string | readonly Message[], length = 80): string {
  const whole = typeof text === 'string' ? text : (text.findLast(({ role }) => role === 'user')?.content ?? '');
  return JSON.stringify(whole.length > length ? `${whole.slice(0, length)}…` : whole);
}
