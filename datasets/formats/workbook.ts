/** Excel's .xlsx. A workbook is a ZIP archive of XML, so it is read whole. */
import readSheets from 'read-excel-file/node';
import { codeOf, InputError, messageOf } from '../../core/errors.ts';
import { isBlank } from '../row.ts';
import type { FileRecord, FileSpec } from './record.ts';
import { type Cell, findHeader, noHeaderError, readTable } from './table.ts';

interface Sheet {
  name: string;
  rows: Cell[][];
}

/** Excel stores a date, a time of day and the two together alike, as days since the end of 1899. */
function dateText(date: Date): string {
  const [day = '', time = ''] = date
    .toJSON()
    .replace(/(\.000)?Z$/, '')
    .split('T');
  if (day < '1900') return time;
  return time === '00:00:00' ? day : `${day}T${time}`;
}

/** Some writers store an integer with more digits than a double holds. */
const parseNumber = (text: string): number | string => (/^-?\d{16,}$/.test(text) ? text : Number(text));

async function sheetsOf(path: string): Promise<Sheet[]> {
  try {
    const sheets = await readSheets(path, { trim: false, parseNumber });
    const cellOf = (value: unknown): Cell => (value instanceof Date ? dateText(value) : ((value ?? '') as Cell));
    return sheets.map(({ sheet, data }) => ({ name: sheet, rows: data.map((cells) => cells.map(cellOf)) }));
  } catch (error) {
    if (codeOf(error) === 'EIO') throw error;
    throw new InputError(
      `it is not a whole .xlsx workbook (${messageOf(error)}). If it is a ZIP archive, unpack it. Otherwise save it as .xlsx or CSV.`,
    );
  }
}

/** The sheet that the user named, or else the only one with a table of problems. */
function chooseSheet(sheets: Sheet[], spec: FileSpec): Sheet | undefined {
  const list = (some: Sheet[]): string => some.map(({ name }) => JSON.stringify(name)).join(', ');
  if (spec.sheet !== undefined) {
    const named = sheets.find(({ name }) => name === spec.sheet);
    if (!named) throw new InputError(`it has no sheet ${JSON.stringify(spec.sheet)}. Its sheets are ${list(sheets)}.`);
    return named;
  }
  const tables = sheets.filter(({ rows }) => findHeader(rows, spec));
  if (tables.length > 1) throw new InputError(`several of its sheets hold tables (${list(tables)}). Set sheet to one.`);
  return tables[0] ?? sheets.find(({ rows }) => !rows.flat().every(isBlank));
}

export async function* readWorkbook(path: string, spec: FileSpec): AsyncIterable<FileRecord> {
  const { rows = [] } = chooseSheet(await sheetsOf(path), spec) ?? {};
  const first = rows.find((cells) => !cells.every(isBlank));
  if (!first) return;
  const header = findHeader(rows, spec);
  if (!header) throw noHeaderError(first.join(','));
  yield* readTable({ header, rows: () => rows.map((cells, i) => ({ line: i + 1, cells })) }, spec);
}
