import { pipeline, Readable } from 'node:stream';
import { CsvError, type Options, parse } from 'csv-parse';
import { parse as parseAll } from 'csv-parse/sync';
import { InputError } from '../../core/errors.ts';
import { Columns, isKnownColumn, isStructuredColumn } from '../layouts/columns.ts';
import { excerpt, isBlank, type Row, RowError } from '../row.ts';
import { structured } from './json-value.ts';
import { type FileRecord, type FileSpec, rowSizeLimit, tooLarge } from './record.ts';
import { tableNumber } from './table-number.ts';
import { notUtf8, peek, undecodable } from './text.ts';

const lenient: Options = { relax_quotes: true, relax_column_count: true, record_delimiter: '\n' };
const maxTitleRows = 30;

interface Header {
  delimiter: string;
  /** How many records come before it. */
  position: number;
  names: string[];
}

/** The header is the early row with the most known column names, under whichever delimiter gives the most. */
function findHeader(head: string, spec: FileSpec): Header {
  let best: (Header & { score: number }) | undefined;
  for (const delimiter of spec.delimiter ? [spec.delimiter] : [',', '\t', ';', '|']) {
    const records: string[][] = parseAll(head, {
      ...lenient,
      delimiter,
      to: maxTitleRows,
      skip_records_with_error: true,
    });
    for (const [position, cells] of records.entries()) {
      const names = cells.map((cell) => cell.trim().replace(/^"(.*)"$/, '$1'));
      const known = names.filter((name) => isKnownColumn(name, spec)).length;
      const score = known === 0 ? 0 : Math.min(known, 2) + Math.min(names.filter(Boolean).length, 2);
      if (score > (best?.score ?? 0)) best = { delimiter, position, names, score };
    }
  }
  if (!best) {
    throw new InputError(
      `no header names a prompt column; the file starts with ${excerpt(head.trim().split('\n')[0]!)}. Add a header such as "question,answer", or set columns.prompt.`,
    );
  }
  const repeated = best.names.find((name, i, names) => isKnownColumn(name, spec) && names.indexOf(name) < i);
  if (repeated) throw new InputError(`the header has two columns named ${repeated}. Rename one.`);
  return best;
}

function rowOf(cells: string[], { names, delimiter }: Header, spec: FileSpec): Row {
  if (cells.some((cell) => cell.includes(undecodable))) throw new RowError(notUtf8);
  const width = names.findLastIndex(Boolean) + 1;
  if (!cells.slice(width).every(isBlank) && cells.length > names.length) {
    const fix = `put quotes round a cell that contains ${JSON.stringify(delimiter)}`;
    throw new RowError(`the row has ${cells.length} cells and the header ${names.length}; ${fix}`);
  }
  const row: Row = Object.fromEntries(
    names.flatMap((name, i) => {
      const cell = cells[i] ?? '';
      return name ? [[name, isStructuredColumn(name) ? structured(cell) : cell]] : [];
    }),
  );
  const answer = new Columns(row, spec).nameOf('answer');
  if (answer && typeof row[answer] === 'string') row[answer] = tableNumber(row[answer], delimiter, spec.decimal);
  return row;
}

function explain(error: unknown, line: number, limit: number): unknown {
  if (!(error instanceof CsvError)) return error;
  if (error.code === 'CSV_QUOTE_NOT_CLOSED') return new InputError(`a quote on line ${line} or later is never closed.`);
  if (error.code !== 'CSV_MAX_RECORD_SIZE') return new InputError(error.message);
  return new InputError(`on line ${line} or later a quote is never closed, or ${tooLarge(limit)}.`);
}

/** CSV and TSV. */
export async function* readTable(chunks: AsyncIterable<string>, spec: FileSpec): AsyncIterable<FileRecord> {
  const { head, all } = await peek(chunks, 1 << 16);
  if (isBlank(head.join(''))) return;
  const header = findHeader(head.join(''), spec);
  const limit = rowSizeLimit(spec);
  // The parser cannot go on after its own limit, which counts bytes, so that one is only a backstop.
  const parser = parse({ ...lenient, delimiter: header.delimiter, max_record_size: Math.max(4 * limit, 1 << 24) });
  let nextLine = 1;
  let position = 0;
  try {
    for await (const cells of pipeline(Readable.from(all), parser, () => {}) as AsyncIterable<string[]>) {
      const line = nextLine;
      const text = cells.join('');
      nextLine += text.split('\n').length;
      const repeatsHeader = header.names.every((name, i) => name === cells[i]?.trim());
      if (position++ <= header.position || isBlank(text) || repeatsHeader) continue;
      yield text.length > limit ? { line, reason: tooLarge(limit) } : recordOf(line, () => rowOf(cells, header, spec));
    }
  } catch (error) {
    throw explain(error, nextLine, limit);
  }
}

function recordOf(line: number, read: () => Row): FileRecord {
  try {
    return { line, row: read() };
  } catch (error) {
    if (error instanceof RowError) return { line, reason: error.message };
    throw error instanceof InputError ? new InputError(`on line ${line}, ${error.message}`) : error;
  }
}
