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

export function parseJsonObject(text: string, place: string): JsonObject {
  let value: unknown;
  try {
    value = JSON.parse(text);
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
 * For a file that `writeJson` is to write again. Python tells 1.0 from 1, and transformers refuses the wrong one, so a
 * number that JavaScript would spell otherwise is held as marked text.
 */
export async function readJsonToCopy(file: string): Promise<JsonObject | undefined> {
  const text = await readOptionalText(file);
  if (text === undefined) return undefined;
  parseJsonObject(text, file);
  const held = (token: string): string =>
    token.startsWith('"') || String(Number(token)) === token ? token : JSON.stringify(`\0number ${token}`);
  return JSON.parse(text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[-+.\deE]*/g, held));
}

export function writeJson(file: string, value: unknown): Promise<void> {
  const text = JSON.stringify(value, null, 2).replace(/"\\u0000number ([-+.\deE]+)"/g, '$1');
  return writeFile(file, `${text}\n`);
}
