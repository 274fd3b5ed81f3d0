/** What CSV files and workbooks share: finding the header, and making a row of each line of cells below it. */
import { InputError } from '../../core/errors.ts';
import { choicesOf } from '../layouts/choices.ts';
import { Columns, isKnownColumn, isStructuredColumn } from '../layouts/columns.ts';
import { excerpt, isBlank, type Row, RowError, textOf } from '../row.ts';
import { structured } from './json-value.ts';
import { type FileRecord, type FileSpec, rowSizeLimit, tooLarge } from './record.ts';
import { dependsOnStyle, type NumberStyle, numberStyleOf, refuseDamagedAnswer, tableNumber } from './table-number.ts';

/** Only a workbook has cells that are not text. */
export type Cell = string | number | boolean;

export interface TableRow {
  line: number;
  cells: Cell[];
}

export interface Header {
  /** How many rows come before it. */
  position: number;
  names: string[];
  /** Whether a space follows each delimiter, as in `question, answer`. */
  isSpaced: boolean;
  /** Higher for a likelier header. */
  score: number;
}

interface Table {
  header: Header;
  /** Absent in a workbook. */
  delimiter?: string;
  /** Yields every row from the top. It may be called again for another pass. */
  rows(): AsyncIterable<TableRow> | Iterable<TableRow>;
}

export const maxTitleRows = 30;

const nameOf = (cell: Cell | undefined): string =>
  textOf(cell)
    .trim()
    .replace(/^"(.*)"$/, '$1');

/**
 * The header is the early row that scores highest: a point for each known column name, up to two, and a point for each
 * filled cell, up to two. The earliest row wins a tie.
 */
export function findHeader(rows: Cell[][], spec: FileSpec): Header | undefined {
  let best: Header | undefined;
  for (const [position, cells] of rows.slice(0, maxTitleRows).entries()) {
    const names = cells.map(nameOf);
    const known = names.filter((name) => isKnownColumn(name, spec)).length;
    const score = known === 0 ? 0 : Math.min(known, 2) + Math.min(names.filter(Boolean).length, 2);
    const isSpaced = cells.slice(1).every((cell) => textOf(cell).startsWith(' '));
    if (score > (best?.score ?? 0)) best = { position, names, isSpaced, score };
  }
  return best;
}

export function noHeaderError(firstLine: string): InputError {
  return new InputError(
    `no header names a prompt column; the file starts with ${excerpt(firstLine)}. Add a header such as "question,answer", or set columns.prompt.`,
  );
}

/** A second `note` becomes `note.1`, as in pandas. A repeated name that Temper reads, such as `answer`, is refused. */
function distinctNames(names: string[], spec: FileSpec): string[] {
  const distinct: string[] = [];
  for (const name of names) {
    if (name && distinct.includes(name) && isKnownColumn(name, spec)) {
      throw new InputError(`the header has two columns named ${name}. Rename one.`);
    }
    let unused = name;
    for (let copy = 1; name && distinct.includes(unused); copy++) unused = `${name}.${copy}`;
    distinct.push(unused);
  }
  return distinct;
}

/** The rows below the header, less empty ones and repeats of the header. */
async function* bodyOf({ header, rows }: Table): AsyncIterable<TableRow> {
  let position = 0;
  for await (const row of rows()) {
    const repeatsHeader = header.names.every((name, i) => name === nameOf(row.cells[i]));
    if (position++ > header.position && !repeatsHeader && !row.cells.every(isBlank)) yield row;
  }
}

/** Whether some row of the header's width ends in an empty cell. */
async function hasOptionalLastColumn(table: Table): Promise<boolean> {
  for await (const { cells } of bodyOf(table)) {
    if (cells.length === table.header.names.length && isBlank(cells.at(-1))) return true;
  }
  return false;
}

function rowOf(cells: Cell[], names: string[], spec: FileSpec): Row {
  if (cells.join('').length > rowSizeLimit(spec)) throw new RowError(tooLarge(rowSizeLimit(spec)));
  return Object.fromEntries(
    names.flatMap((name, i) => {
      const cell = cells[i] ?? '';
      return name ? [[name, isStructuredColumn(name) ? structured(cell) : cell]] : [];
    }),
  );
}

export async function* readTable(table: Table, spec: FileSpec): AsyncIterable<FileRecord> {
  const names = distinctNames(table.header.names, spec);
  const answer = new Columns(Object.fromEntries(names.map((name) => [name, ''])), spec).nameOf('answer');

  async function* answerCells(): AsyncIterable<{ line: number; text: string }> {
    const column = names.indexOf(answer!);
    for await (const { line, cells } of bodyOf(table)) {
      const text = cells[column];
      if (typeof text === 'string' && cells.slice(names.length).every(isBlank)) yield { line, text };
    }
  }

  // Finding the decimal mark takes a pass over the whole table, so it is put off until an answer needs it.
  let style: NumberStyle | undefined;
  async function answerOf(cell: string, row: Row): Promise<string> {
    refuseDamagedAnswer(cell);
    // An answer that is an option's text must go on matching it.
    if (!dependsOnStyle(cell) || choicesOf(new Columns(row, spec))?.texts.includes(cell.trim())) return cell;
    style ??= await numberStyleOf(answerCells(), table.delimiter, spec.decimal);
    return tableNumber(cell, style);
  }

  // An extra empty cell is usually a trailing delimiter. But where the last column may be empty, an unquoted delimiter
  // inside a cell gives the same, with the cells shifted. Such a row is set aside.
  let mayBeShifted: boolean | undefined;
  async function refuseExtraCells(cells: Cell[]): Promise<void> {
    if (cells.slice(names.findLastIndex(Boolean) + 1).every(isBlank)) {
      mayBeShifted ??= Boolean(names.at(-1)) && (await hasOptionalLastColumn(table));
      if (!mayBeShifted) return;
    }
    const fix = `put quotes around a cell that contains ${JSON.stringify(table.delimiter)}`;
    throw new RowError(`the row has ${cells.length} cells and the header ${names.length}; ${fix}`);
  }

  for await (const { line, cells } of bodyOf(table)) {
    let record: FileRecord;
    try {
      if (cells.length > names.length) await refuseExtraCells(cells);
      const row = rowOf(cells, names, spec);
      if (answer && typeof row[answer] === 'string') row[answer] = await answerOf(row[answer], row);
      record = { line, row };
    } catch (error) {
      if (!(error instanceof RowError)) throw error;
      record = { line, reason: error.message };
    }
    yield record;
  }
}
