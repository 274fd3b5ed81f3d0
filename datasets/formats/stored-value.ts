/** The typed values of Parquet and Arrow as JSON, with nothing rounded and nothing added. */
import { isUtf8 } from 'node:buffer';
import type { Row } from '../row.ts';
import { nestsDeeperThan } from './json-value.ts';
import { type FileRecord, type FileSpec, maxNesting, rowSizeLimit, tooDeep, tooLarge } from './record.ts';

/** Turns what a library gives for one column, or one field of it, into JSON. */
export type Convert = (value: never) => unknown;

export const orNull =
  (convert: Convert) =>
  (value: unknown): unknown =>
    value === null || value === undefined ? null : convert(value as never);

export const listOf =
  (convert: Convert): Convert =>
  (list: ArrayLike<unknown>) =>
    Array.from(list, orNull(convert));

export function structOf(fields: [name: string, Convert][]): (struct: Row) => Row {
  return (struct) => Object.fromEntries(fields.map(([name, convert]) => [name, orNull(convert)(struct[name])]));
}

/** For a value whose type needs no help from the schema. NaN is how pandas writes a missing number. */
export function plainValue(value: unknown): unknown {
  if (typeof value === 'bigint') return Number.isSafeInteger(Number(value)) ? Number(value) : value.toString();
  if (typeof value === 'number') return Number.isFinite(value) ? value : Number.isNaN(value) ? null : String(value);
  if (typeof value !== 'object' || value === null) return value ?? null;
  if (value instanceof Date) return value.toJSON();
  if (value instanceof Uint8Array) return Buffer.from(value).toString(isUtf8(value) ? 'utf8' : 'base64');
  if (Array.isArray(value) || ArrayBuffer.isView(value)) return Array.from(value as unknown[], plainValue);
  return Object.fromEntries(Object.entries(value).map(([name, inner]) => [name, plainValue(inner)]));
}

/** A 32-bit 0.1 widens to 0.10000000149011612. This gives back the shortest decimal with the same 32 bits. */
export function shortestFloat(value: number): unknown {
  for (let digits = 1; digits <= 9 && Number.isFinite(value); digits++) {
    const short = Number(value.toPrecision(digits));
    if (Math.fround(short) === value) return short;
  }
  return plainValue(value);
}

/** `unscaled` divided by 10^scale. It is text, since a double would round it. */
export function decimalText(unscaled: bigint, scale: number): string {
  if (scale <= 0) return (unscaled * 10n ** BigInt(-scale)).toString();
  const digits = (unscaled < 0n ? -unscaled : unscaled).toString().padStart(scale + 1, '0');
  return `${unscaled < 0n ? '-' : ''}${digits.slice(0, -scale)}.${digits.slice(-scale)}`;
}

/** ISO 8601 for a count of 10^-digits seconds since 1970, with no zone. A fraction of zero is left out. */
export function timestampText(count: bigint, digits: number): string {
  const perSecond = 10n ** BigInt(digits);
  const fraction = ((count % perSecond) + perSecond) % perSecond;
  const whole = new Date(Number((count - fraction) / perSecond) * 1000).toJSON();
  // Some databases write the largest count to mean "never". It is past the range of a Date, so the count is kept.
  if (!whole) return count.toString();
  return whole.slice(0, -5) + (fraction === 0n ? '' : `.${fraction.toString().padStart(digits, '0')}`);
}

export const dateText = (milliseconds: number): string => timestampText(BigInt(milliseconds), 3).split('T')[0]!;

export const timeText = (count: bigint, digits: number): string => timestampText(count, digits).split('T').at(-1)!;

export function storedRecord(line: number, row: Row, spec: FileSpec): FileRecord {
  if (nestsDeeperThan(row, maxNesting)) return { line, reason: tooDeep };
  const limit = rowSizeLimit(spec);
  return JSON.stringify(row).length > limit ? { line, reason: tooLarge(limit) } : { line, row };
}
