/**
 * Reads and writes the JSON files of a model folder. They are written by Python, whose JSON differs from JavaScript's.
 */
import { readFile, writeFile } from 'node:fs/promises';
import { codeOf, InputError, messageOf } from '../core/errors.ts';

export type JsonObject = Record<string, unknown>;

export function isObject(value: unknown): value is JsonObject {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** Undefined if there is no such file. */
export async function readOptionalText(file: string): Promise<string | undefined> {
  try {
    return await readFile(file, 'utf8');
  } catch (error) {
    if (codeOf(error) === 'ENOENT' || codeOf(error) === 'ENOTDIR') return undefined;
    throw error;
  }
}

/** Matches strings too, so that digits inside a string are not taken for a number. */
const stringOrNumber = /"[^"\\]*(?:\\.[^"\\]*)*"|-?Infinity|NaN|-?\d[-+.\deE]*/g;
/** A number's exact text, wrapped in a JSON string with a prefix that no real string has. */
const marked = (number: string): string => JSON.stringify(`\0number ${number}`);

/** Python also writes Infinity and NaN, as in the config of a Mamba2 model. */
function parsePythonJson(text: string): unknown {
  if (!/[:,[]\s*(-?Infinity|NaN)\b/.test(text)) return JSON.parse(text);
  const held = text.replace(stringOrNumber, (token) => (/^-?[IN]/.test(token) ? marked(token) : token));
  const revive = (_: string, value: unknown): unknown =>
    typeof value === 'string' && value.startsWith('\0number ') ? Number(value.slice('\0number '.length)) : value;
  return JSON.parse(held, revive);
}

export function parseJsonObject(text: string, place: string): JsonObject {
  let value: unknown;
  try {
    value = parsePythonJson(text);
  } catch (error) {
    throw new InputError(`${place} is not valid JSON: ${messageOf(error)}`);
  }
  if (!isObject(value)) throw new InputError(`${place} must hold a JSON object.`);
  return value;
}

/** Undefined if there is no such file. */
export async function readOptionalJson(file: string): Promise<JsonObject | undefined> {
  const text = await readOptionalText(file);
  return text === undefined ? undefined : parseJsonObject(text, file);
}

/**
 * Reads a file that `writeJson` will write again. Python distinguishes 1.0 from 1, and transformers rejects the wrong
 * type. So a number that JavaScript would print differently is kept as a marked string, which `writeJson` unwraps.
 */
export async function readJsonToCopy(file: string): Promise<JsonObject | undefined> {
  const text = await readOptionalText(file);
  if (text === undefined) return undefined;
  parseJsonObject(text, file);
  const isSpeltAlike = (token: string): boolean => token.startsWith('"') || JSON.stringify(Number(token)) === token;
  return JSON.parse(text.replace(stringOrNumber, (token) => (isSpeltAlike(token) ? token : marked(token))));
}

export function writeJson(file: string, value: unknown): Promise<void> {
  const text = JSON.stringify(value, null, 2).replace(/"\\u0000number ([-+.\w]+)"/g, '$1');
  return writeFile(file, `${text}\n`);
}
