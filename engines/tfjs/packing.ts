import type { Sequence } from '../../core/interfaces/engine.ts';

/** Consecutive positions of a sequence. It attends to `rows`, by position, and computes those from `start` on. */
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

/** Checks the tokens, so a wrong `sharedPrefix` costs time and never changes a result. */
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

// A long segment is cut into pieces, each of which sees no keys after its own end.
const PIECE = 256;
// In attention scores. A batch has a fixed cost that is worth about this much padding.
const FREE_PADDING = 1 << 16;
const LARGEST_BUCKET = 1 << 22;

function piecesOf({ rows, start }: Segment): Segment[] {
  const pieces: Segment[] = [];
  for (let from = start; from < rows.length; from += PIECE) {
    pieces.push({ rows: rows.slice(0, from + PIECE), start: from });
  }
  return pieces;
}

export function bucketsOf(segments: Segment[], heads: number): Bucket[] {
  const area = ({ rows, start }: Segment): number => (rows.length - start) * rows.length * heads;
  const buckets: Bucket[] = [];
  let used = 0;
  for (const piece of segments.flatMap(piecesOf).sort((a, b) => area(b) - area(a))) {
    const own = { queries: piece.rows.length - piece.start, keys: piece.rows.length };
    const last = buckets.at(-1) ?? { segments: [], ...own };
    const grown = { queries: Math.max(last.queries, own.queries), keys: Math.max(last.keys, own.keys) };
    const padded = (last.segments.length + 1) * grown.queries * grown.keys * heads;
    used += area(piece);
    if (buckets.length > 0 && padded <= Math.min(LARGEST_BUCKET, used * 1.1 + FREE_PADDING)) {
      Object.assign(last, grown).segments.push(piece);
    } else {
      buckets.push({ segments: [piece], ...own });
      used = area(piece);
    }
  }
  return buckets;
}
