import { createReadStream } from 'node:fs';
import { pipeline } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { codeOf, InputError, messageOf } from '../../core/errors.ts';
import { readJson, readJsonLines } from './json.ts';
import type { FileRecord, FileSpec } from './record.ts';
import { decodeText, peek } from './text.ts';

const otherFormats: [start: RegExp, advice: string][] = [
  [/^(PK[^\n -~]{2}|\xD0\xCF)/, 'it is a workbook or a ZIP archive. Save it as CSV, or unpack it.'],
  [/^(\x28\xB5\x2F\xFD|BZh\d1AY|\xFD7zXZ)/, 'it is compressed with zstd, bzip2 or xz. Unpack it, or use gzip.'],
  [/^(ARROW1|\xFF\xFF\xFF\xFF)/, 'it is an Arrow file. Save it as Parquet.'],
  [/^version https:\/\/git-lfs/, 'it is a Git LFS pointer, not the data. Run "git lfs pull".'],
  [/^\s*<(!doctype html|html)/i, 'it is a web page. Download the raw file, not the page that shows it.'],
];

/** The content decides between JSON and JSON Lines, since each is often saved under the other's name. */
function textFormat(name: string, head: string): 'jsonl' | 'json' | 'csv' {
  const extension = /\.(\w+)(\.gz)?$/.exec(name.toLowerCase())?.[1] ?? '';
  const start = head.trimStart();
  if (['csv', 'tsv'].includes(extension) && !/^\{\s*"/.test(start)) return 'csv';
  if (/^\{.*\}[ \t]*\n\s*\{/.test(start)) return 'jsonl';
  if (/^(\[\s*(\{|\]\s*$)|\{[ \t]*\n)/.test(start)) return 'json';
  if (['jsonl', 'ndjson'].includes(extension) || start === '') return 'jsonl';
  return extension === 'json' || start.startsWith('{') ? 'json' : 'csv';
}

async function* records(path: string, name: string, spec: FileSpec): AsyncIterable<FileRecord> {
  const stream = createReadStream(path);
  try {
    const raw = await peek<Buffer>(stream, 32);
    const magic = Buffer.concat(raw.head).toString('latin1', 0, 32);
    const advice = otherFormats.find(([start]) => start.test(magic))?.[1];
    if (advice) throw new InputError(advice);
    if (magic.startsWith('PAR1') || spec.format === 'parquet' || /\.parquet$/i.test(name)) {
      return yield* (await import('./parquet.ts')).readParquet(path, spec);
    }
    const bytes = magic.startsWith('\x1F\x8B') ? pipeline(raw.all, createGunzip(), () => {}) : raw.all;
    const { head, all } = await peek(decodeText(bytes, spec.encoding), 1 << 16);
    if (head[0]?.startsWith('PAR1')) throw new InputError('it is a Parquet file inside gzip. Unpack it.');
    const format = spec.format ?? textFormat(name, head.join(''));
    if (format === 'jsonl') yield* readJsonLines(all, spec);
    else if (format === 'json') yield* readJson(all, spec);
    else yield* (await import('./table.ts')).readTable(all, spec);
  } finally {
    stream.destroy();
  }
}

/** The rows of a local file in any format. `name` is what the user calls it. */
export async function* readRecords(path: string, name = path, spec: FileSpec = {}): AsyncIterable<FileRecord> {
  try {
    yield* records(path, name, spec);
  } catch (error) {
    if (codeOf(error)?.startsWith('Z_')) {
      throw new InputError(`${name}: the gzip data is damaged or cut short (${messageOf(error)}). Download it again.`);
    }
    throw error instanceof InputError ? new InputError(`${name}: ${error.message}`) : error;
  }
}
