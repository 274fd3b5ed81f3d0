/** Arrow's stream and file formats: the shards that `save_to_disk` writes, and Feather. One file is held at a time. */
import { readFile } from 'node:fs/promises';
import {
  CompressionType,
  type DataType,
  type Field,
  Precision,
  setCompressionCodec,
  Type,
  tableFromIPC,
} from '@uwdata/flechette';
import { decompress } from 'fzstd';
import { codeOf, InputError, messageOf } from '../../core/errors.ts';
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

const onlyReading = (): never => {
  throw new Error('Arrow files are only read.');
};

// The decompressed bytes are copied so that they start at an 8-byte boundary, which arrays of 64-bit numbers need.
setCompressionCodec(CompressionType.ZSTD, {
  decode: (bytes) => new Uint8Array(decompress(bytes)),
  encode: onlyReading,
});
setCompressionCodec(CompressionType.LZ4_FRAME, {
  decode() {
    throw new InputError('it is an Arrow file compressed with LZ4. Save it with compression="zstd", or as Parquet.');
  },
  encode: onlyReading,
});

const fieldsOf = (fields: Field[]): [string, Convert][] => fields.map(({ name, type }) => [name, converterOf(type)]);

/** Arrow's time units are 0 to 3, for seconds to nanoseconds, so `3 * unit` is the number of fractional digits. */
function converterOf(type: DataType): Convert {
  switch (type.typeId) {
    case Type.Decimal:
      return (unscaled: number | bigint) => decimalText(BigInt(unscaled), type.scale);
    case Type.Date:
      return dateText;
    case Type.Time:
      return (count: number | bigint) => timeText(BigInt(count), 3 * type.unit);
    case Type.Timestamp:
      return (count: bigint) => timestampText(count, 3 * type.unit) + (type.timezone ? 'Z' : '');
    case Type.Float:
      return type.precision === Precision.SINGLE ? shortestFloat : plainValue;
    case Type.Dictionary:
      return converterOf(type.dictionary);
    case Type.Struct:
      return structOf(fieldsOf(type.children));
    case Type.List:
    case Type.LargeList:
    case Type.FixedSizeList:
    case Type.ListView:
    case Type.LargeListView:
      return listOf(converterOf(type.children[0].type));
    case Type.Map: {
      const [key, value] = fieldsOf((type.children[0].type as { children: Field[] }).children).map(([, it]) =>
        orNull(it),
      );
      return (entries: [unknown, unknown][]) => Object.fromEntries(entries.map(([k, v]) => [key!(k), value!(v)]));
    }
    default:
      return plainValue;
  }
}

export async function* readArrow(path: string, spec: FileSpec): AsyncIterable<FileRecord> {
  try {
    const bytes = await readFile(path);
    const table = tableFromIPC(bytes, { useBigInt: true, useBigIntTimestamp: true, useDecimalInt: true });
    const rowOf = structOf(fieldsOf(table.schema.fields));
    let line = 0;
    for (const row of table) yield storedRecord(++line, rowOf(row), spec);
  } catch (error) {
    if (error instanceof InputError || codeOf(error) === 'EIO') throw error;
    if (codeOf(error) === 'ERR_FS_FILE_TOO_LARGE') {
      throw new InputError('it is an Arrow file of more than 2 GiB. Save it in smaller shards, or as Parquet.');
    }
    throw new InputError(`it is not a whole Arrow file (${messageOf(error)}). Download or save it again.`);
  }
}
