/** JSON Lines and JSON, read as a stream. */
import { InputError } from '../../core/errors.ts';
import { isKnownColumn } from '../layouts/columns.ts';
import { storedTurnsIn } from '../layouts/messages.ts';
import { isRow, type Row, RowError } from '../row.ts';
import { parseJson } from './json-value.ts';
import { type FileRecord, type FileSpec, rowSizeLimit, tooLarge } from './record.ts';

/**
 * The most characters of an object that wraps the rows, such as `{ "data": [...] }`. It is parsed whole, so
 * `maxRowSize` does not apply to it.
 */
const maxWrapperSize = 256_000_000;

/** A comment, or the fence of a Markdown code block that the data was copied from. */
const COMMENT_START = /^(\/\/|#|```)/;

/**
 * Turns CRLF and CR into LF, also across chunks. JSON allows no raw line break in a string, so this changes no value.
 */
async function* withLineFeeds(chunks: AsyncIterable<string>): AsyncIterable<string> {
  let endedInReturn = false;
  for await (const chunk of chunks) {
    yield (endedInReturn && chunk[0] === '\n' ? chunk.slice(1) : chunk).replace(/\r\n?/g, '\n');
    endedInReturn = chunk.endsWith('\r');
  }
}

function recordOf(line: number, value: unknown): FileRecord {
  if (Array.isArray(value) && storedTurnsIn(value[0])) return { line, row: { messages: value } };
  return isRow(value) ? { line, row: value } : { line, reason: 'a row must be a JSON object' };
}

function parseRecord(line: number, text: string, limit: number): FileRecord {
  if (text.length > limit) return { line, reason: tooLarge(limit) };
  try {
    return recordOf(line, parseJson(text));
  } catch (error) {
    if (error instanceof RowError) return { line, reason: error.message };
    throw error;
  }
}

export async function* readJsonLines(chunks: AsyncIterable<string>, spec: FileSpec): AsyncIterable<FileRecord> {
  const limit = rowSizeLimit(spec);
  let line = 0;
  let pending = '';
  function* endLine(): Iterable<FileRecord> {
    line++;
    // trim() also takes the byte-order marks that joining files leaves at the starts of lines.
    const text = pending.length > limit ? pending : pending.trim();
    pending = '';
    if (text !== '' && !COMMENT_START.test(text)) yield parseRecord(line, text, limit);
  }
  for await (const chunk of withLineFeeds(chunks)) {
    const parts = chunk.split('\n');
    for (let i = 0; i < parts.length; i++) {
      if (pending.length <= limit) pending += parts[i];
      if (i < parts.length - 1) for (const record of endLine()) yield record;
    }
  }
  yield* endLine();
}

/**
 * Splits streamed JSON into pieces that can be parsed one at a time: each element of a top-level list (`listed`), and
 * each top-level value that is not a list.
 */
class ValueScanner {
  readonly #limit: number;
  #line = 1;
  #inList = false;
  #inString = false;
  #escaped = false;
  #inComment = false;
  #depth = 0;
  #value: { line: number; text: string; listed: boolean } | undefined;

  constructor(limit: number) {
    this.#limit = limit;
  }

  *scan(chunk: string): Iterable<{ line: number; text: string; listed: boolean }> {
    let start = 0;
    for (let i = 0; i < chunk.length; i++) {
      const character = chunk[i]!;
      if (this.#value && this.#depth === 0 && !this.#inString && /[\s,\]{]/.test(character)) {
        this.#append(chunk.slice(start, i));
        yield this.#value;
        this.#value = undefined;
      }
      if (character === '\n') this.#line++;
      if (!this.#value) {
        if (this.#isBetweenValues(character)) continue;
        this.#value = { line: this.#line, text: '', listed: this.#inList };
        start = i;
      }
      this.#follow(character);
    }
    if (this.#value) this.#append(chunk.slice(start));
  }

  /**
   * Whether the character is punctuation or part of a comment, and so starts no value. It also notes a list's brackets.
   */
  #isBetweenValues(character: string): boolean {
    this.#inComment = character !== '\n' && (this.#inComment || '/#`'.includes(character));
    if (this.#inComment) return true;
    if (character !== (this.#inList ? ']' : '[')) return /[\s,]/.test(character);
    this.#inList = !this.#inList;
    return true;
  }

  /** Tracks strings, escapes and the depth of brackets inside a value. */
  #follow(character: string): void {
    if (this.#escaped) this.#escaped = false;
    else if (character === '"') this.#inString = !this.#inString;
    else if (this.#inString) this.#escaped = character === '\\';
    else if (character === '{' || character === '[') this.#depth++;
    else if (character === '}' || character === ']') this.#depth = Math.max(0, this.#depth - 1);
  }

  #append(text: string): void {
    const value = this.#value!;
    if (value.text.length <= (value.listed ? this.#limit : maxWrapperSize)) value.text += text;
  }

  /** Unlike a line of JSONL, a value that never closes has swallowed every row after it. */
  end(): void {
    if (!this.#value && !this.#inList) return;
    const place = this.#value ? `the value that starts on line ${this.#value.line}` : 'the list';
    throw new InputError(`${place} is never closed. The file is cut short, or a quote or bracket is missing.`);
  }
}

/** What pandas' `to_json` writes by default: for each column, its values by the row's number. */
function fromColumns(object: Row): Row[] | undefined {
  const columns = Object.entries(object);
  const indexOf = (column: unknown): string => (isRow(column) ? Object.keys(column).join() : '');
  const index = indexOf(columns[0]?.[1]);
  if (!/^\d[\d,]*$/.test(index) || columns.some(([, column]) => indexOf(column) !== index)) return undefined;
  return index.split(',').map((at) => Object.fromEntries(columns.map(([name, column]) => [name, (column as Row)[at]])));
}

/** The rows inside `{ "data": [...] }` or `{ "id": {...}, ... }`; undefined if the object is itself a row. */
function unwrap(object: Row, spec: FileSpec): unknown[] | undefined {
  const entries = Object.entries(object);
  const looksLikeRow = (value: unknown): boolean =>
    isRow(value) && Object.keys(value).some((name) => isKnownColumn(name, spec));
  if (looksLikeRow(object)) return fromColumns(object);
  const lists = entries.filter(([, value]) => Array.isArray(value) && looksLikeRow(value[0]));
  if (lists.length > 1) {
    const names = lists.map(([name]) => name).join(', ');
    throw new InputError(`it holds several lists of rows (${names}). Save each as a file of its own.`);
  }
  if (lists[0]) return lists[0][1] as unknown[];
  return entries.length > 0 && entries.every(([, value]) => looksLikeRow(value)) ? Object.values(object) : undefined;
}

/** A list of rows, rows one after another, or an object that wraps them. */
export async function* readJson(chunks: AsyncIterable<string>, spec: FileSpec): AsyncIterable<FileRecord> {
  const limit = rowSizeLimit(spec);
  const scanner = new ValueScanner(limit);
  function* records(chunk: string): Iterable<FileRecord> {
    for (const { line, text, listed } of scanner.scan(chunk)) {
      const record = parseRecord(line, text, listed ? limit : maxWrapperSize);
      const rows = !listed && 'row' in record ? unwrap(record.row, spec) : undefined;
      if (rows) for (const row of rows) yield recordOf(line, row);
      else yield text.length > limit ? { line, reason: tooLarge(limit) } : record;
    }
  }
  for await (const chunk of withLineFeeds(chunks)) yield* records(chunk);
  yield* records('\n');
  scanner.end();
}
