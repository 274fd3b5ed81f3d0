/** Tells a file's format from its name and its first bytes, and hands it to that format's reader. */
import { createReadStream } from 'node:fs';
import { pipeline } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { codeOf, InputError, messageOf } from '../../core/errors.ts';
import { readJson, readJsonLines } from './json.ts';
import type { FileRecord, FileSpec } from './record.ts';
import { decodeText } from './text.ts';

type BinaryFormat = 'parquet' | 'arrow' | 'xlsx';

/** The magic bytes of each format. An xlsx file is a ZIP archive, which starts with `PK` and two control characters. */
const binaryFormats: [BinaryFormat, start: RegExp][] = [
  ['parquet', /^PAR1/],
  ['arrow', /^(ARROW1|\xFF\xFF\xFF\xFF)/],
  ['xlsx', /^PK[^\n -~]{2}/],
];

const binaryReaders: Record<BinaryFormat, () => Promise<(path: string, spec: FileSpec) => AsyncIterable<FileRecord>>> =
  {
    parquet: async () => (await import('./parquet.ts')).readParquet,
    arrow: async () => (await import('./arrow.ts')).readArrow,
    xlsx: async () => (await import('./workbook.ts')).readWorkbook,
  };

/** Files that are often mistaken for data, by their first bytes. */
const otherFormats: [start: RegExp, advice: string][] = [
  [/^\xD0\xCF/, 'it is an .xls workbook, or one with a password. Save it as .xlsx or CSV, with no password.'],
  [/^(BZh\d1AY|\xFD7zXZ)/, 'it is compressed with bzip2 or xz. Unpack it, or use gzip or zstd.'],
  [/^version https:\/\/git-lfs/, 'it is a Git LFS pointer, not the data. Run "git lfs pull".'],
  [/^\s*<(!doctype html|html)/i, 'it is a web page. Download the raw file, not the page that shows it.'],
];

/** At least the first `length` characters, or all if there are fewer. Bytes are read as Latin-1. */
async function headOf(chunks: AsyncIterable<string | Uint8Array>, length: number): Promise<string> {
  let head = '';
  for await (const chunk of chunks) {
    head += typeof chunk === 'string' ? chunk : Buffer.from(chunk.subarray(0, length)).toString('latin1');
    if (head.length >= length) break;
  }
  return head;
}

async function* unzstd(path: string): AsyncIterable<Uint8Array> {
  const { Decompress } = await import('fzstd');
  const blocks: Uint8Array[] = [];
  const decompressor = new Decompress((block) => blocks.push(block));
  function push(chunk: Uint8Array, isLast: boolean): Uint8Array[] {
    try {
      decompressor.push(chunk, isLast);
    } catch (error) {
      // The library cannot hold the window of `zstd --long=31`.
      if (error instanceof RangeError)
        throw new InputError('its zstd window is too large. Unpack it with zstd -d --long=31.');
      throw new InputError(`the zstd data is damaged or cut short (${messageOf(error)}). Download it again.`);
    }
    return blocks.splice(0);
  }
  // Four compressed bytes can expand to 128 KB, so reading small chunks bounds the memory.
  for await (const chunk of createReadStream(path, { highWaterMark: 1 << 13 })) yield* push(chunk, false);
  yield* push(new Uint8Array(), true);
}

function unpacked(path: string, magic: string): AsyncIterable<Uint8Array> {
  if (magic.startsWith('\x1F\x8B')) return pipeline(createReadStream(path), createGunzip(), () => {});
  // zstd's magic number, or that of a skippable frame, with which pzstd starts its files.
  return /^(\x28\xB5\x2F\xFD|[\x50-\x5F]\x2A\x4D\cX)/.test(magic) ? unzstd(path) : createReadStream(path);
}

/** The content decides between JSON and JSON Lines, since each is often saved under the other's name. */
function textFormat(name: string, head: string): 'jsonl' | 'json' | 'csv' {
  const extension = /\.(\w+)(\.gz|\.zstd?)?$/.exec(name.toLowerCase())?.[1] ?? '';
  const start = head.trimStart().replace(/\r\n?/g, '\n');
  if (['csv', 'tsv'].includes(extension) && !/^\{\s*"/.test(start)) return 'csv';
  // A whole object on the first line, and another after it.
  if (/^\{.*\}[ \t]*\n\s*\{/.test(start)) return 'jsonl';
  // Each line may be a conversation, as a bare list of messages.
  if (extension === 'jsonl' && /^\[ *\{ *"(role|from)".*(\n\s*\[|\s*$)/.test(start)) return 'jsonl';
  // A list of objects, an empty list, or an object that is spread over several lines.
  if (/^(\[\s*(\{|\]\s*$)|\{[ \t]*\n)/.test(start)) return 'json';
  if (['jsonl', 'ndjson'].includes(extension) || start === '') return 'jsonl';
  return extension === 'json' || start.startsWith('{') ? 'json' : 'csv';
}

async function* textRecords(path: string, name: string, magic: string, spec: FileSpec): AsyncIterable<FileRecord> {
  const inner = await headOf(unpacked(path, magic), 8);
  const packed = binaryFormats.find(([, start]) => start.test(inner));
  if (packed) throw new InputError(`it is a compressed ${packed[0]} file. Unpack it.`);
  const open = (): AsyncIterable<string> =>
    decodeText(unpacked(path, magic), Buffer.from(inner.slice(0, 3), 'latin1'), spec.encoding);
  const head = await headOf(open(), 1 << 16);
  if (head.slice(0, 4).includes('\0')) {
    throw new InputError(
      'it starts with NUL characters, so it is not UTF-8. If it is UTF-16 with no byte-order mark, set encoding to ' +
        'utf-16le or utf-16be. Otherwise save it as UTF-8.',
    );
  }
  const format = spec.format ?? textFormat(name, head);
  if (format === 'jsonl') yield* readJsonLines(open(), spec);
  else if (format === 'json') yield* readJson(open(), spec);
  else yield* (await import('./csv.ts')).readCsv(head, open, spec);
}

async function* records(path: string, name: string, spec: FileSpec): AsyncIterable<FileRecord> {
  const magic = await headOf(createReadStream(path, { end: 31 }), 32);
  const advice = otherFormats.find(([start]) => start.test(magic))?.[1];
  if (advice) throw new InputError(advice);
  const [binary] =
    binaryFormats.find(([, start]) => start.test(magic)) ??
    binaryFormats.find(([format]) => spec.format === format || name.toLowerCase().endsWith(`.${format}`)) ??
    [];
  yield* binary ? (await binaryReaders[binary]())(path, spec) : textRecords(path, name, magic, spec);
}

/** The rows of a local file in any format. `name` is what the user calls it. */
export async function* readRecords(path: string, name = path, spec: FileSpec = {}): AsyncIterable<FileRecord> {
  try {
    yield* records(path, name, spec);
  } catch (error) {
    if (codeOf(error)?.startsWith('Z_')) {
      throw new InputError(`${name}: the gzip data is damaged or cut short (${messageOf(error)}). Download it again.`);
    }
    if (codeOf(error) === 'ERR_ENCODING_INVALID_ENCODED_DATA') {
      throw new InputError(
        `${name}: the text is not ${spec.encoding ?? 'UTF-8'}. Save the file as UTF-8, or set encoding (such as windows-1252).`,
      );
    }
    throw error instanceof InputError ? new InputError(`${name}: ${error.message}`) : error;
  }
}
