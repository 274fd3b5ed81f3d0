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

const lineBreak = /\r\n?|\n/;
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
    // Under the wrong delimiter, a table that a quoted cell holds can pass for the file's own.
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
  // A stray quote can hide the header, and let a later row pass for it.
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
  // Counted as the parser goes, since its error overtakes the rows that wait in the stream.
  function numbered({ record, raw }: { record: string[]; raw: string }): CsvRow {
    const row = { line: nextLine, cells: record, raw: raw.replace(/[\r\n]+$/, '') };
    nextLine += row.raw.split(lineBreak).length;
    return row;
  }
  const parser = parse({
    ...parserOptions(delimiter, spec),
    raw: true,
    on_record: numbered as never,
    // The parser cannot go on after its own limit, which counts bytes, so that one is only a backstop.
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
 * The parser takes a quote that RFC 4180 does not allow as text, which is right for `a 5" nail` and `"To be" is`.
 * This returns a check, for a file's rows in order, that refuses the quotes which may have moved the edge of a cell.
 */
function strayQuoteCheck(delimiter: string): (row: CsvRow) => void {
  const gap = delimiter.replace(/\W/g, '\\$&');
  const rest = `(?:(?!${gap})[^\\r\\n])*`;
  const cell = new RegExp(`(?:(${quotedCell})(?=${gap}|$)|((?:${quotedCell})?${rest}))(?:${gap}|$)`, 'y');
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

/** Whether each line of a row that spans several would be a row of this table, were its two quotes only text. */
function likenessToRows({ raw }: CsvRow, { delimiter, header }: Dialect): 'none' | 'some' | 'strong' {
  if (raw.split('"').length !== 3) return 'none';
  // In prose a space follows a comma, and between cells it seldom does.
  const split = (line: string): string[] => line.replaceAll(`${delimiter} `, ' ').replaceAll('"', '').split(delimiter);
  const lines = raw.split(lineBreak).filter((line) => !isBlank(line));
  const isFilled = (cells: string[]): boolean => !isBlank(cells[0]) && !cells.slice(1).every(isBlank);
  const rows = lines.map(split).filter((cells) => cells.length === header.names.length && isFilled(cells));
  if (rows.length < Math.max(2, 0.75 * lines.length)) return 'none';
  const hasNumberColumn = header.names.some((_, i) => rows.every((cells) => /^-?\d[\d.,]*$/.test(cells[i]!)));
  if (rows.length === 2) return hasNumberColumn ? 'some' : 'none';
  return hasNumberColumn ? 'strong' : 'some';
}

/** `head` is the start of the text, and `open` gives all of it, as often as it is called. */
export async function* readCsv(
  head: string,
  open: () => AsyncIterable<string>,
  spec: FileSpec,
): AsyncIterable<FileRecord> {
  if (isBlank(head)) return;
  const dialect = requireDialect(head, spec);
  const { delimiter, header } = dialect;

  // Where other cells span lines too, the file's writer quotes such cells, and a slight likeness is chance.
  let hasLongCells: Promise<boolean> | undefined;
  async function findLongCell(): Promise<boolean> {
    for await (const row of csvRows(open(), delimiter, spec)) {
      if (lineBreak.test(row.raw) && likenessToRows(row, dialect) === 'none') return true;
    }
    return false;
  }

  /** Two stray quotes can make a well-formed cell of the rows between them. */
  async function refuseJoinedRows(row: CsvRow): Promise<void> {
    const likeness = lineBreak.test(row.raw) ? likenessToRows(row, dialect) : 'none';
    if (likeness === 'some') hasLongCells ??= findLongCell();
    if (likeness === 'none' || (likeness === 'some' && (await hasLongCells))) return;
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
