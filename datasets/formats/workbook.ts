/** Excel's .xlsx. A workbook is a ZIP archive of XML, so it is read whole. */
import { readFile } from 'node:fs/promises';
import { unzipSync } from 'fflate';
import readSheets from 'read-excel-file/node';
import { codeOf, InputError, messageOf } from '../../core/errors.ts';
import { isBlank } from '../row.ts';
import type { FileRecord, FileSpec } from './record.ts';
import { type Cell, findHeader, noHeaderError, readTable } from './table.ts';

interface Sheet {
  name: string;
  rows: Cell[][];
}

const HOUR_MS = 3_600_000;
/** Excel stores a date, a time of day and a duration alike, as a count of days from one of these two dates. */
const [EPOCH_1900, EPOCH_1904] = [Date.UTC(1899, 11, 30), Date.UTC(1904, 0, 1)];
/** Excel's calendar is wrong before March 1900, so a count of days below this is taken for a time or a duration. */
const MAX_DURATION_MS = Date.UTC(1900, 2, 1) - EPOCH_1900;
const WORKBOOK_PART = 'xl/workbook.xml';

interface Epochs {
  /** The date from which the workbook counts. */
  stated: number;
  /** The date from which the library counts. It knows `date1904="1"`, but not LibreOffice's `date1904="true"`. */
  assumed: number;
}

function epochsOf(archive: Uint8Array): Epochs {
  const part = unzipSync(archive, { filter: ({ name }) => name === WORKBOOK_PART })[WORKBOOK_PART];
  const flag = /workbookPr\b[^>]*\bdate1904=["'](1|true)/.exec(new TextDecoder().decode(part))?.[1];
  return { stated: flag ? EPOCH_1904 : EPOCH_1900, assumed: flag === '1' ? EPOCH_1904 : EPOCH_1900 };
}

function dateText(date: Date, { stated, assumed }: Epochs): string {
  // The library rounds down, and a count of days is seldom exact: 10:10 can come as 10:09:59.999.
  const elapsed = date.getTime() - assumed + (date.getUTCMilliseconds() === 999 ? 1 : 0);
  const [day = '', time = ''] = new Date(stated + elapsed)
    .toJSON()
    .replace(/(\.000)?Z$/, '')
    .split('T');
  const isDuration = elapsed >= 0 && elapsed < MAX_DURATION_MS;
  if (isDuration) return String(Math.floor(elapsed / HOUR_MS)).padStart(2, '0') + time.slice(2);
  return time === '00:00:00' ? day : `${day}T${time}`;
}

function parseNumber(text: string): number | string {
  // Some writers store an integer with more digits than a double holds.
  if (/^-?\d{16,}$/.test(text)) return text;
  // Others round it to 15 or 16 digits. It becomes text such as 1.23456789012346E+19, which `refuseDamagedAnswer` sets
  // aside.
  const shortest = Number(text).toExponential();
  return /\.\d{13,}e\+(1[5-9]|[2-9]\d)$/.test(shortest) ? shortest.toUpperCase() : Number(text);
}

async function sheetsOf(path: string): Promise<Sheet[]> {
  try {
    const archive = await readFile(path);
    const sheets = await readSheets(archive, { trim: false, parseNumber });
    const epochs = epochsOf(archive);
    const cellOf = (value: unknown): Cell =>
      value instanceof Date ? dateText(value, epochs) : ((value ?? '') as Cell);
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
