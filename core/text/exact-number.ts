/**
 * A model that is trained on a stored tool call must see its numbers as the file spells them. A JavaScript number cannot
 * do that for `1.0`, or for an integer beyond 2^53. In a call's arguments, such a number is held as
 * `{ $number: "1.0" }`, which survives being stored as JSON, and is spelt out again when the call is written as text.
 */
import { isRecord } from '../json.ts';

export interface ExactNumber {
  $number: string;
}

/** A whole JSON string, so that the digits inside it are skipped, or a number. */
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?/gs;
/** An `ExactNumber` as `JSON.stringify` writes it. */
const STRINGIFIED = /\{"\$number":"(-?[\d.]+)"\}/g;

export const isExactNumber = (value: unknown): value is ExactNumber =>
  isRecord(value) && typeof value.$number === 'string' && /^-?[\d.]+$/.test(value.$number);

/** JSON text in which each whole number that JavaScript would spell differently has become an `ExactNumber`. */
export const markExactNumbers = (json: string): string =>
  json.replace(STRING_OR_NUMBER, (token) =>
    /^-?\d+(\.0+)?$/.test(token) && String(Number(token)) !== token ? `{"$number":"${token}"}` : token,
  );

/** Like `JSON.stringify`, with each `ExactNumber` written as its digits. */
export const stringifyExactly = (value: unknown): string => JSON.stringify(value).replace(STRINGIFIED, '$1');

/** Stand-ins count up from here: a safe integer that no real text is likely to hold. */
const FIRST_STAND_IN = 8_071_935_262_000_000;

/**
 * Calls `write` with a copy of `value` that has an ordinary number in the place of each `ExactNumber`, and puts the
 * exact digits into the text that it returns. This is for chat templates, which treat a value according to its type.
 */
export function writeExactly<Value>(value: Value, write: (value: Value) => string): string {
  const json = JSON.stringify(value);
  const spellings: string[] = [];
  const withStandIns = json.replace(STRINGIFIED, (_, digits) => String(FIRST_STAND_IN + spellings.push(digits) - 1));
  if (spellings.length === 0) return write(value);
  return write(JSON.parse(withStandIns)).replace(
    /\d{16}/g,
    (digits) => spellings[Number(digits) - FIRST_STAND_IN] ?? digits,
  );
}
