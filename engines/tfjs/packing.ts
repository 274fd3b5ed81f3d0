/**
 * Packs sequences into one flat list of tokens, and groups them into batches of similar length for attention. A "row"
 * is a token's index in that list.
 */
import type { Sequence } from '../../core/interfaces/engine.ts';

/**
 * The attention that one sequence needs. `rows` has the row of each of its positions, all of which are keys. Only the
 * positions from `start` on are queries: the earlier ones are a shared prefix, which is computed elsewhere.
 */
export interface Segment {
  rows: number[];
  start: number;
}

/** Sequences as one flat list of tokens, without padding, and with each shared prefix once. */
export interface Packing {
  tokens: number[];
  positions: number[];
  segments: Segment[];
  /** For each sequence, the row of each of its tokens. */
  rows: number[][];
}

type Packable = Pick<Sequence, 'tokens' | 'sharedPrefix'>;

/** Compares the actual tokens, so a wrong `sharedPrefix` can cost time but never change a result. */
function sharedLength(previous: Packable | undefined, { tokens, sharedPrefix = 0 }: Packable): number {
  const limit = Math.min(sharedPrefix, tokens.length, previous?.tokens.length ?? 0);
  let length = 0;
  while (length < limit && tokens[length] === previous!.tokens[length]) length++;
  return length;
}

export function pack(sequences: Packable[]): Packing {
  const packing: Packing = { tokens: [], positions: [], segments: [], rows: [] };
  sequences.forEach((sequence, i) => {
    const start = sharedLength(sequences[i - 1], sequence);
    const rows = packing.rows.at(-1)?.slice(0, start) ?? [];
    for (let position = start; position < sequence.tokens.length; position++) {
      rows.push(packing.tokens.length);
      packing.tokens.push(sequence.tokens[position]!);
      packing.positions.push(position);
    }
    packing.rows.push(rows);
    if (start < rows.length) packing.segments.push({ rows, start });
  });
  return packing;
}

/** Segments that attend in one batch, padded to the same numbers of queries and keys. */
export interface Bucket {
  segments: Segment[];
  queries: number;
  keys: number;
}

// A long segment is split into pieces of this many queries. Each needs no keys after its end, which saves most of the
// masked half of the scores.
const PIECE_LENGTH = 256;
// These count attention scores. Starting another bucket has a fixed cost, about that of this much padding.
const FREE_PADDING = 1 << 16;
const LARGEST_BUCKET = 1 << 22;
/** Beyond `FREE_PADDING`, padding may make a bucket this many times the size of its real scores. */
const MAX_PADDING_FACTOR = 1.1;

function piecesOf({ rows, start }: Segment): Segment[] {
  const pieces: Segment[] = [];
  for (let from = start; from < rows.length; from += PIECE_LENGTH) {
    pieces.push({ rows: rows.slice(0, from + PIECE_LENGTH), start: from });
  }
  return pieces;
}

/**
 * Takes the pieces from largest to smallest, and starts a new bucket when the padding or the size would be too great.
 */
export function bucketsOf(segments: Segment[], heads: number): Bucket[] {
  const area = ({ rows, start }: Segment): number => (rows.length - start) * rows.length * heads;
  const buckets: Bucket[] = [];
  let used = 0;
  for (const piece of segments.flatMap(piecesOf).sort((a, b) => area(b) - area(a))) {
    const size = { queries: piece.rows.length - piece.start, keys: piece.rows.length };
    const last = buckets.at(-1) ?? { segments: [], ...size };
    const grown = { queries: Math.max(last.queries, size.queries), keys: Math.max(last.keys, size.keys) };
    const padded = (last.segments.length + 1) * grown.queries * grown.keys * heads;
    used += area(piece);
    if (buckets.length > 0 && padded <= Math.min(LARGEST_BUCKET, used * MAX_PADDING_FACTOR + FREE_PADDING)) {
      Object.assign(last, grown).segments.push(piece);
    } else {
      buckets.push({ segments: [piece], ...size });
      used = area(piece);
    }
  }
  return buckets;
}
