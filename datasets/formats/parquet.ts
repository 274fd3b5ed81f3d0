import { open } from 'node:fs/promises';
import { type AsyncBuffer, parquetMetadataAsync, parquetReadObjects } from 'hyparquet';
import { compressors } from 'hyparquet-compressors';
import { codeOf, InputError, messageOf } from '../../core/errors.ts';
import type { Row } from '../row.ts';
import { nestsDeeperThan } from './json-value.ts';
import { type FileRecord, type FileSpec, maxNesting, rowSizeLimit, tooDeep, tooLarge } from './record.ts';

function jsonSafe(value: unknown): unknown {
  if (typeof value === 'bigint') return Number.isSafeInteger(Number(value)) ? Number(value) : value.toString();
  if (typeof value === 'number') return Number.isFinite(value) ? value : null;
  if (typeof value !== 'object' || value === null) return value ?? null;
  if (value instanceof Date) return value.toJSON();
  if (value instanceof Uint8Array) return Buffer.from(value).toString('base64');
  if (Array.isArray(value) || ArrayBuffer.isView(value)) return Array.from(value as unknown[], jsonSafe);
  return Object.fromEntries(Object.entries(value).map(([name, inner]) => [name, jsonSafe(inner)]));
}

/** A 32-bit 0.1 widens to 0.10000000149011612. This gives back the shortest decimal with the same 32 bits. */
function shortestFloat(value: number): number {
  for (let digits = 1; digits <= 9; digits++) {
    const short = Number(value.toPrecision(digits));
    if (Math.fround(short) === value) return short;
  }
  return value;
}

function recordOf(line: number, raw: Row, floatColumns: string[], limit: number): FileRecord {
  if (nestsDeeperThan(raw, maxNesting)) return { line, reason: tooDeep };
  const row = jsonSafe(raw) as Row;
  for (const name of floatColumns) if (typeof row[name] === 'number') row[name] = shortestFloat(row[name]);
  return JSON.stringify(row).length > limit ? { line, reason: tooLarge(limit) } : { line, row };
}

/** Holds one row group at a time. */
export async function* readParquet(path: string, spec: FileSpec): AsyncIterable<FileRecord> {
  const handle = await open(path);
  try {
    const byteLength = (await handle.stat()).size;
    const file: AsyncBuffer = {
      byteLength,
      async slice(start, end = byteLength) {
        const bytes = new Uint8Array(Math.min(end, byteLength) - start);
        await handle.read(bytes, 0, bytes.length, start);
        return bytes.buffer;
      },
    };
    const metadata = await parquetMetadataAsync(file);
    const floatColumns = metadata.schema.filter(({ type }) => type === 'FLOAT').map(({ name }) => name);
    let line = 0;
    for (const group of metadata.row_groups) {
      const range = { rowStart: line, rowEnd: line + Number(group.num_rows) };
      const rows = await parquetReadObjects({ file, metadata, compressors, ...range });
      for (const row of rows) yield recordOf(++line, row, floatColumns, rowSizeLimit(spec));
    }
  } catch (error) {
    if (codeOf(error) === 'EIO') throw error;
    throw new InputError(`it is not a whole Parquet file (${messageOf(error)}). Download or save it again.`);
  } finally {
    await handle.close();
  }
}
