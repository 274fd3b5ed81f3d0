import { isUtf8 } from 'node:buffer';
import { TextDecoder } from 'node:util';
import { InputError } from '../../core/errors.ts';

/** Stands for bytes that are not UTF-8, so that only their row is set aside. Unicode reserves it for such uses. */
export const undecodable = '\uFFFF';
export const notUtf8 = 'the text is not UTF-8; save the file as UTF-8, or set encoding (such as windows-1252)';

/** Looks at the start of a stream without using it up. */
export async function peek<Chunk extends { length: number }>(
  chunks: AsyncIterable<Chunk>,
  length: number,
): Promise<{ head: Chunk[]; all: AsyncIterable<Chunk> }> {
  const iterator = chunks[Symbol.asyncIterator]();
  const head: Chunk[] = [];
  for (let seen = 0; seen < length; ) {
    const next = await iterator.next();
    if (next.done) break;
    head.push(next.value);
    seen += next.value.length;
  }
  async function* all(): AsyncIterable<Chunk> {
    try {
      yield* head;
      yield* { [Symbol.asyncIterator]: () => iterator };
    } finally {
      await iterator.return?.();
    }
  }
  return { head, all: all() };
}

function detectEncoding(head: Buffer): string | undefined {
  if (head.length >= 4 && [0xfffe0000, 0xfeff].includes(head.readUInt32BE(0))) return 'utf-32';
  if ((head[0] === 0xff && head[1] === 0xfe) || (head[0] !== 0 && head[1] === 0)) return 'utf-16le';
  if ((head[0] === 0xfe && head[1] === 0xff) || (head[0] === 0 && head[1] !== 0)) return 'utf-16be';
  return head[0] === 0xef && head[1] === 0xbb ? 'utf-8' : undefined;
}

function decoderFor(encoding: string): TextDecoder {
  try {
    return new TextDecoder(encoding);
  } catch {
    throw new InputError(`the encoding ${encoding} is not supported. Save the file as UTF-8.`);
  }
}

/** How many bytes at the end belong to a character that the next chunk completes. */
function unfinishedBytes(bytes: Buffer): number {
  for (let back = 1; back <= Math.min(3, bytes.length); back++) {
    const byte = bytes[bytes.length - back]!;
    if (byte < 0x80) return 0;
    if (byte >= 0xc0) return back < (byte >= 0xf0 ? 4 : byte >= 0xe0 ? 3 : 2) ? back : 0;
  }
  return 0;
}

function markUndecodable(bytes: Buffer): string {
  if (isUtf8(bytes)) return bytes.toString();
  const lines = bytes.toString('latin1').split('\n');
  return lines
    .map((line) => Buffer.from(line, 'latin1'))
    .map((line) => (isUtf8(line) ? line.toString() : line.toString().replaceAll('\uFFFD', undecodable)))
    .join('\n');
}

async function* decode(chunks: AsyncIterable<Buffer>, stated?: string): AsyncIterable<string> {
  const { head, all } = await peek(chunks, 4);
  const decoder = decoderFor(detectEncoding(Buffer.concat(head)) ?? stated ?? 'utf-8');
  if (decoder.encoding !== 'utf-8') {
    for await (const chunk of all) yield decoder.decode(chunk, { stream: true });
    yield decoder.decode();
    return;
  }
  let held: Buffer = Buffer.alloc(0);
  for await (const chunk of all) {
    const bytes = held.length > 0 ? Buffer.concat([held, chunk]) : chunk;
    const end = bytes.length - unfinishedBytes(bytes);
    held = bytes.subarray(end);
    yield markUndecodable(bytes.subarray(0, end));
  }
  yield markUndecodable(held);
}

/** The text of a file, without its byte-order mark and with every line ending as \n. */
export async function* decodeText(chunks: AsyncIterable<Buffer>, encoding?: string): AsyncIterable<string> {
  let last = '';
  for await (const raw of decode(chunks, encoding)) {
    if (raw === '') continue;
    const skip = (last === '' && raw[0] === '\uFEFF') || (last === '\r' && raw[0] === '\n');
    const text = skip ? raw.slice(1) : raw;
    last = raw.at(-1)!;
    yield text.includes('\r') ? text.replace(/\r\n?/g, '\n') : text;
  }
}
