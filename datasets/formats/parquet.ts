import { open } from 'node:fs/promises';
import {
  type AsyncBuffer,
  type ParquetParsers,
  parquetMetadataAsync,
  parquetReadObjects,
  parquetSchema,
  type SchemaElement,
  type SchemaTree,
} from 'hyparquet';
import { compressors } from 'hyparquet-compressors';
import { codeOf, InputError, messageOf } from '../../core/errors.ts';
import type { Row } from '../row.ts';
import type { FileRecord, FileSpec } from './record.ts';
import {
  type Convert,
  dateText,
  decimalText,
  listOf,
  orNull,
  plainValue,
  shortestFloat,
  storedRecord,
  structOf,
  timestampText,
  timeText,
} from './stored-value.ts';

/** The library's own parsers make a Date, which has only milliseconds and cannot tell a day from its midnight. */
const parsers: Partial<ParquetParsers> = {
  dateFromDays: (days) => dateText(days * 86_400_000),
  timestampFromMilliseconds: (count) => timestampText(count, 3),
  timestampFromMicroseconds: (count) => timestampText(count, 6),
  timestampFromNanoseconds: (count) => timestampText(count, 9),
};

const unitDigits: Record<string, number> = { MILLIS: 3, MICROS: 6, NANOS: 9 };

const isDecimal = (element: SchemaElement): boolean =>
  element.converted_type === 'DECIMAL' || element.logical_type?.type === 'DECIMAL';

/** A decimal is stored as an integer, or as the big-endian bytes of one. */
function unscaled(value: number | bigint | Uint8Array): bigint {
  if (!(value instanceof Uint8Array)) return BigInt(value);
  return BigInt.asIntN(8 * value.length, BigInt(`0x0${Buffer.from(value).toString('hex')}`));
}

function leafConverter(element: SchemaElement): Convert {
  const { type, logical_type: logical, converted_type: converted } = element;
  if (isDecimal(element)) {
    const scale = logical?.type === 'DECIMAL' ? logical.scale : (element.scale ?? 0);
    return (value: number | bigint | Uint8Array) => decimalText(unscaled(value), scale);
  }
  const timeUnit = logical?.type === 'TIME' ? logical.unit : /^TIME_(\w+)/.exec(converted ?? '')?.[1];
  if (timeUnit) return (count: number | bigint) => timeText(BigInt(count), unitDigits[timeUnit]!);
  const isUtc = logical?.type === 'TIMESTAMP' ? logical.isAdjustedToUTC : converted?.startsWith('TIMESTAMP');
  if (isUtc) return (text: string) => `${text}Z`;
  return type === 'FLOAT' ? shortestFloat : plainValue;
}

const fieldsOf = ({ children }: SchemaTree): [string, Convert][] =>
  children.map((child) => {
    const convert = converterOf(child);
    return [child.element.name, child.element.repetition_type === 'REPEATED' ? listOf(convert) : convert];
  });

/** Mirrors the way in which hyparquet assembles lists, maps and structs from the schema's tree. */
function converterOf(node: SchemaTree): Convert {
  const { element, children } = node;
  const [repeated] = children;
  if (!repeated) return leafConverter(element);
  if (element.logical_type?.type === 'VARIANT') return plainValue;
  if (element.converted_type === 'LIST' && repeated.children.length <= 1) {
    return listOf(converterOf(repeated.children[0] ?? repeated));
  }
  if (element.converted_type === 'MAP' && repeated.children.length === 2) {
    const convert = orNull(converterOf(repeated.children[1]!));
    return (map: Row) => Object.fromEntries(Object.entries(map).map(([key, value]) => [key, convert(value)]));
  }
  return structOf(fieldsOf(node));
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
    const stored = await parquetMetadataAsync(file);
    const rowOf = structOf(fieldsOf(parquetSchema(stored)));
    // hyparquet would round a decimal to a double. With the type removed from the schema, it returns the stored
    // integer.
    const schema = stored.schema.map((element) =>
      isDecimal(element) ? { ...element, converted_type: undefined, logical_type: undefined } : element,
    );
    const options = {
      file,
      metadata: { ...stored, schema },
      compressors,
      parsers: parsers as ParquetParsers,
      utf8: false,
    };
    let line = 0;
    for (const group of stored.row_groups) {
      const rows = await parquetReadObjects({ ...options, rowStart: line, rowEnd: line + Number(group.num_rows) });
      for (const row of rows) yield storedRecord(++line, rowOf(row), spec);
    }
  } catch (error) {
    if (codeOf(error) === 'EIO') throw error;
    throw new InputError(`it is not a whole Parquet file (${messageOf(error)}). Download or save it again.`);
  } finally {
    await handle.close();
  }
}
