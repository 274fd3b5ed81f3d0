/** The text forms in which datasets store tests. */
import { inflateSync } from 'node:zlib';

/** The length of the longest string that Node can make. */
const MAX_UNPACKED_BYTES = 2 ** 29 - 24;
const PICKLE = { protocol: 0x80, frame: 0x95 };
/** The opcodes of a string, each with the size of the length that follows it. */
const STRING_OPCODES: Record<number, number> = { 140: 1, 88: 4, 141: 8 };
/** In hex, what may follow the string: a FRAME opcode with its length, a MEMOIZE or BINPUT opcode, and then STOP. */
const PICKLE_END = /^(?:95.{16})?(?:94|7100)?2e$/;

/** The text in a pickle of one string. It is cut out of the bytes, so nothing is unpickled. */
function pickledString(bytes: Buffer): string {
  // The string's opcode follows the 2 bytes of the protocol, and the 9 bytes of a frame's header if there is one.
  const opcode = bytes[2] === PICKLE.frame ? 11 : 2;
  const size = STRING_OPCODES[bytes[opcode]!];
  if (size) {
    const start = opcode + 1 + size;
    const end = start + bytes.readUIntLE(opcode + 1, Math.min(size, 6));
    if (PICKLE_END.test(bytes.toString('hex', end, end + 16))) return bytes.toString('utf8', start, end);
  }
  throw new Error('it is a pickle of something other than one string, and nothing is unpickled');
}

/** Base64 that starts with one of zlib's four usual headers. */
export const isPacked = (value: unknown): value is string =>
  typeof value === 'string' && /^e[AFJN]/.test(value) && value.length > 12 && !/[^A-Za-z\d+/=\r\n]/.test(value);

/** LiveCodeBench packs its private tests as base64 of zlib of a pickled JSON string. */
export function unpacked(text: string): string {
  const bytes = inflateSync(Buffer.from(text, 'base64'), { maxOutputLength: MAX_UNPACKED_BYTES });
  return bytes[0] === PICKLE.protocol ? pickledString(bytes) : bytes.toString();
}

const VERBATIM = '\\u0000verbatim:';
/** A JSON string, with the colon after it if it is a key, or a number. */
const token = /"[^"\\]*(?:\\.[^"\\]*)*"(\s*:)?|-?(?:Infinity|\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)|NaN/g;

/**
 * JSON.parse would round 7 ** 25, turn 4.0 into 4, refuse Python's NaN and sort the keys that are numbers. Here those
 * become tagged strings, which `exactJson` writes back as they were.
 */
export function parseExactly(json: string): unknown {
  const tagged = json.replace(token, (text: string, colon?: string) => {
    if (!text.startsWith('"')) return `"${VERBATIM}${text}"`;
    return colon && /^"\d+"/.test(text) ? `"${VERBATIM}${text.slice(1)}` : text;
  });
  return JSON.parse(tagged);
}

/** A value from `parseExactly` as text, with a number spelt as it was stored. */
export const exactText = (value: unknown): string => String(value).replaceAll(JSON.parse(`"${VERBATIM}"`), '');

export const exactJson = (value: unknown): string =>
  JSON.stringify(value).replace(/"\\u0000verbatim:([^"]*)"(:?)/g, (_, text, colon) => (colon ? `"${text}":` : text));
