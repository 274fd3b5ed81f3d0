import { ReadableStream, TextDecoderStream } from 'node:stream/web';
import { getEncoding } from 'encoding-sniffer/sniffer';

/** The text of a file whose first bytes are `start`. A byte-order mark overrules `encoding`, and invalid bytes throw. */
export function decodeText(
  bytes: AsyncIterable<Uint8Array>,
  start: Uint8Array,
  encoding = 'utf-8',
): AsyncIterable<string> {
  return ReadableStream.from(bytes).pipeThrough(
    new TextDecoderStream(getEncoding(start, { userEncoding: encoding }), { fatal: true }),
  );
}
