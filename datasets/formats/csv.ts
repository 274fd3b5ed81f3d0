/** CSV and TSV: splits text into cells, and makes sure that a stray quote has neither joined rows nor split one. */
import { pipeline, Readable } from 'node:stream';
import { CsvError, type Options, parse } from 'csv-parse';
import { parse as parseAll } from 'csv-parse/sync';
import { InputError } from '../../core/errors.ts';
import { isBlank } from '../row.ts';
import { type FileRecord, type FileSpec, rowSizeLimit, tooLarge } from './record.ts';
import { findHeader, type Header, maxTitleRows, noHeaderError, readTable, type TableRow } from './table.ts';

interface CsvRow extends TableRow {
  cells: string[];
  /** The row as the file spells it, without its line ending. */
  raw: string;
}

interface Dialect {
  delimiter: string;
  header: Header;
}

type Likeness = 'none' | 'weak' | 'some' | 'strong';

/** The rows below the header that are not suspected of being several rows joined by stray quotes. */
interface OtherRows {
  count: number;
  haveQuotedCell: boolean;
  haveMultiLineCell: boolean;
}

/** The share of a multi-line cell's lines that must look like rows before the cell is suspected. */
const MIN_ROW_LIKE_SHARE = 0.75;
/** If at least this many rows have no quoted cell, the program that wrote the file probably never quotes. */
const MIN_UNQUOTED_ROWS = 2;

const lineBreak = /\r\n?|\n/;
/** A cell in quotes, inside which a quote is doubled: `"a 5"" nail"`. */
const quotedCell = '"[^"]*(?:""[^"]*)*"';
const quoteAdvice =
  'Put the cell in quotes and double the quotes inside it, or set quoting to none if no cell is quoted.';

function parserOptions(delimiter: string, spec: FileSpec): Options {
  const quote = spec.quoting === 'none' ? false : '"';
  return { delimiter, quote, relax_quotes: true, relax_column_count: true, record_delimiter: ['\r\n', '\n', '\r'] };
}

/** The delimiter is the one under which an early row looks most like a header. */
function findDialect(head: string, spec: FileSpec): Dialect | undefined {
  const dialects: (Dialect & { isInCell: boolean })[] = [];
  for (const delimiter of spec.delimiter ? [spec.delimiter] : [',', '\t', ';', '|']) {
    const options = { ...parserOptions(delimiter, spec), to: maxTitleRows, skip_records_with_error: true, raw: true };
    const rows = parseAll(head, options) as unknown as { record: string[]; raw: string }[];
    const header = findHeader(
      rows.map(({ record }) => record),
      spec,
    );
    if (!header) continue;
    // An odd number of quotes above this header means that it lies inside a quoted cell, which happens to hold a table.
    const quotesAbove = rows.slice(0, header.position).flatMap(({ raw }) => raw.match(/"/g) ?? []);
    dialects.push({ delimiter, header, isInCell: quotesAbove.length % 2 === 1 });
  }
  return dialects.sort(
    (a, b) =>
      Number(a.isInCell) - Number(b.isInCell) ||
      b.header.score - a.header.score ||
      a.header.position - b.header.position,
  )[0];
}

function requireDialect(head: string, spec: FileSpec): Dialect {
  const dialect = findDialect(head, spec);
  const { score = 0, position = maxTitleRows } = dialect?.header ?? {};
  // A stray quote can hide the real header, so that a later row is taken for it. Search again with the quotes removed.
  const hidden = spec.quoting ? undefined : findDialect(head.replaceAll('"', ''), spec)?.header;
  if (hidden && hidden.position < position && hidden.score >= score) {
    throw new InputError(
      `the header on line ${hidden.position + 1}, or a line above it, has a stray quote. Remove it.`,
    );
  }
  if (!dialect) throw noHeaderError(head.trim().split(lineBreak)[0]!);
  return dialect;
}

async function* csvRows(text: AsyncIterable<string>, delimiter: string, spec: FileSpec): AsyncIterable<CsvRow> {
  const limit = rowSizeLimit(spec);
  let nextLine = 1;
  // Lines are counted inside the parser, because its error arrives before the rows that are still buffered in the
  // stream.
  function numbered({ record, raw }: { record: string[]; raw: string }): CsvRow {
    const row = { line: nextLine, cells: record, raw: raw.replace(/[\r\n]+$/, '') };
    nextLine += row.raw.split(lineBreak).length;
    return row;
  }
  const parser = parse({
    ...parserOptions(delimiter, spec),
    raw: true,
    on_record: numbered as never,
    // Passing this limit, in bytes, ends the parse. It is set high, so that `rowOf` can set aside a single oversized
    // row.
    max_record_size: Math.max(4 * limit, 1 << 24),
  });
  try {
    yield* pipeline(Readable.from(text), parser, () => {}) as AsyncIterable<CsvRow>;
  } catch (error) {
    if (!(error instanceof CsvError)) throw error;
    const unclosed = `a quote in the row on line ${nextLine} is never closed`;
    if (error.code === 'CSV_QUOTE_NOT_CLOSED') throw new InputError(`${unclosed}. ${quoteAdvice}`);
    throw new InputError(error.code === 'CSV_MAX_RECORD_SIZE' ? `${unclosed}, or ${tooLarge(limit)}.` : error.message);
  }
}

/**
 * The parser treats a quote that RFC 4180 does not allow as text, which is right for `a 5" nail` and `"To be" is`. This
 * returns a check, to be called on a file's rows in order, that refuses a quote which may have moved a cell's boundary.
 */
function strayQuoteCheck(delimiter: string): (row: CsvRow) => void {
  const separator = delimiter.replace(/\W/g, '\\$&');
  const rest = `(?:(?!${separator})[^\\r\\n])*`;
  // One cell and its delimiter. Group 1 is a well-formed quoted cell, and group 2 is any other text.
  const cell = new RegExp(`(?:(${quotedCell})(?=${separator}|$)|((?:${quotedCell})?${rest}))(?:${separator}|$)`, 'y');
  let hasQuotedCells = false;
  return ({ line, raw }) => {
    if (!raw.includes('"')) return;
    const isOneLine = !lineBreak.test(raw);
    for (cell.lastIndex = 0; cell.lastIndex < raw.length; ) {
      const [, quoted, text = ''] = cell.exec(raw) ?? [undefined, undefined, raw];
      hasQuotedCells ||= quoted !== undefined || text.startsWith('"');
      if (!text.includes('"')) continue;
      const isUnpaired = text.split('"').length % 2 === 0;
      const mayBeAnEdge = text.startsWith('"') || (hasQuotedCells && text.endsWith('"'));
      if (isOneLine && !(isUnpaired && mayBeAnEdge)) continue;
      const end = line + raw.split(lineBreak).length - 1;
      const effect = isOneLine ? '' : `, which would join lines ${line} to ${end} into one row`;
      throw new InputError(`the row on line ${line} has a stray quote${effect}. ${quoteAdvice}`);
    }
  };
}

/**
 * How much the lines of a multi-line row look like rows of their own, if its enclosing quotes are taken as text. A line
 * is like a row if it splits into as many cells. More such lines, and a column of numbers in them, are stronger evidence.
 */
function likenessToRows({ raw, cells }: CsvRow, { delimiter, header }: Dialect): Likeness {
  const isOneQuotedSpan = raw.replaceAll('""', '').split('"').length === 3;
  if (!lineBreak.test(raw) || !isOneQuotedSpan) return 'none';
  // A comma with a space after it is taken for prose, unless the header too has a space after each delimiter.
  const withoutProse = (line: string): string => (header.isSpaced ? line : line.replaceAll(`${delimiter} `, ' '));
  const split = (line: string): string[] => withoutProse(line).replaceAll('"', '').split(delimiter);
  const lines = raw.split(lineBreak).filter((line) => !isBlank(line));
  // Hand-written rows often leave out their empty last cells.
  const isRowLike = (parts: string[]): boolean =>
    [header.names.length, cells.length].includes(parts.length) && !isBlank(parts[0]) && !parts.slice(1).every(isBlank);
  const rows = lines.map(split).filter(isRowLike);
  if (rows.length < Math.max(2, MIN_ROW_LIKE_SHARE * lines.length)) return 'none';
  const hasNumberColumn = header.names.some((_, i) => rows.every((parts) => /^ ?-?\d[\d.,]*$/.test(parts[i] ?? '')));
  const strength = Number(rows.length > 2) + Number(hasNumberColumn) - Number(raw.includes('""'));
  return (['weak', 'some', 'strong'] as const)[strength] ?? 'none';
}

/**
 * `head` is the start of the text. Each call of `open` streams the whole text again, for checks that need a second
 * pass.
 */
export async function* readCsv(
  head: string,
  open: () => AsyncIterable<string>,
  spec: FileSpec,
): AsyncIterable<FileRecord> {
  if (isBlank(head)) return;
  const dialect = requireDialect(head, spec);
  const { delimiter, header } = dialect;

  let otherRows: Promise<OtherRows> | undefined;
  async function surveyOtherRows(): Promise<OtherRows> {
    const found = { count: -1 - header.position, haveQuotedCell: false, haveMultiLineCell: false };
    for await (const row of csvRows(open(), delimiter, spec)) {
      if (likenessToRows(row, dialect) !== 'none') continue;
      found.count++;
      found.haveQuotedCell ||= row.raw !== row.cells.join(delimiter);
      found.haveMultiLineCell = lineBreak.test(row.raw);
      if (found.haveMultiLineCell) break;
    }
    return found;
  }

  /** Weaker evidence counts only if the other rows suggest that the file has no real multi-line or quoted cells. */
  async function mayBeJoinedRows(row: CsvRow): Promise<boolean> {
    const likeness = likenessToRows(row, dialect);
    if (likeness === 'none' || likeness === 'strong') return likeness === 'strong';
    otherRows ??= surveyOtherRows();
    const { count, haveQuotedCell, haveMultiLineCell } = await otherRows;
    return likeness === 'some' ? !haveMultiLineCell : !haveQuotedCell && count >= MIN_UNQUOTED_ROWS;
  }

  /** Two stray quotes can make a well-formed cell of the rows between them. */
  async function refuseJoinedRows(row: CsvRow): Promise<void> {
    if (!(await mayBeJoinedRows(row))) return;
    const end = row.line + row.raw.split(lineBreak).length - 1;
    throw new InputError(
      `quotes on lines ${row.line} and ${end} make one cell of lines that look like rows. ` +
        'If they are rows, set quoting to none. If they are one cell, set quoting to standard.',
    );
  }

  async function* rows(): AsyncIterable<CsvRow> {
    const refuseStrayQuote = strayQuoteCheck(delimiter);
    for await (const row of csvRows(open(), delimiter, spec)) {
      if (spec.quoting !== 'none') refuseStrayQuote(row);
      if (spec.quoting === undefined) await refuseJoinedRows(row);
      yield row;
    }
  }
  yield* readTable({ header, delimiter, rows }, spec);
}
