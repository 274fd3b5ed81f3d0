/**
 * Prepares queries, keys and values for attention: RoPE, query scaling and Qwen3's per-head norms.
 *
 * All three are kept in one matrix, the "head table", of shape [tokens * (query + 2 * kv), size]. Each row is one head
 * of one token: first the token's query heads, then its key heads, then its value heads. Attention gathers rows from
 * it, and that one op replaces a split, a transpose and padding.
 */
import type { Rope } from '../../models/rope.ts';
import { type Norm, normalise } from './layers.ts';
import { add, concat, gather, matMul, mul, reshape, split } from './ops.ts';
import { Tape } from './tape.ts';
import { constant, floats, free, integers, type Tensor, tidy } from './tensor.ts';

/** The numbers of query heads and of key/value heads, and the width of one head. */
export interface HeadShape {
  query: number;
  kv: number;
  size: number;
}

/** Added to an attention score to mask its key. It is finite, so that a fully masked row does not become NaN. */
export const MASKED = -1e30;

export const headsPerToken = ({ query, kv }: HeadShape): number => query + 2 * kv;

/**
 * RoPE's factors at one position, [6, size]: the cosine rows for a query, a key and a value head, then the sine rows.
 * Queries are also scaled by 1 / sqrt(size). Values are not rotated, so their cosine is 1 and their sine 0.
 */
function anglesAt(position: number, size: number, rope: Rope | undefined): Float32Array {
  const row = new Float32Array(6 * size);
  const queryScale = 1 / Math.sqrt(size);
  for (let i = 0; i < size; i++) {
    // Single precision, like the code that the models were trained with.
    const angle = rope ? Math.fround(position * Math.fround(rope.frequencies[i % (size / 2)]!)) : 0;
    const cos = Math.cos(angle) * (rope?.amplitude ?? 1);
    const sin = Math.sin(angle) * (rope?.amplitude ?? 1);
    row[i] = cos * queryScale;
    row[size + i] = cos;
    row[2 * size + i] = 1;
    row[3 * size + i] = sin * queryScale;
    row[4 * size + i] = sin;
  }
  return row;
}

/** RoPE's `rotate_half` as a [size, size] matrix: x times it is [-second half of x, first half of x]. */
function rotateHalf(size: number): Tensor {
  return constant(`turn ${size}`, () => {
    const matrix = new Float32Array(size * size);
    for (let i = 0, j = size / 2; j < size; i++, j++) {
      matrix[i * size + j] = 1;
      matrix[j * size + i] = -1;
    }
    return floats(matrix, [size, size]);
  });
}

/** RoPE and the scaling of queries, on a whole head table at once. Every layer of a pass shares it. */
export class Rotation {
  readonly #cos: Tensor;
  readonly #sin: Tensor | undefined;

  constructor(positions: number[], heads: HeadShape, rope: Rope | undefined) {
    const distinct = new Map([...new Set(positions)].map((position, i) => [position, i]));
    const angles = new Float32Array(distinct.size * 6 * heads.size);
    for (const [position, i] of distinct) angles.set(anglesAt(position, heads.size, rope), i * 6 * heads.size);
    const perToken = headsPerToken(heads);
    const spread = (offset: number): Tensor => {
      const rows = new Int32Array(positions.length * perToken);
      positions.forEach((position, token) => {
        const [at, row] = [token * perToken, distinct.get(position)! * 6 + offset];
        for (let head = 0; head < perToken; head++) {
          rows[at + head] = head < heads.query ? row : head < heads.query + heads.kv ? row + 1 : row + 2;
        }
      });
      return tidy(() => gather(floats(angles, [distinct.size * 6, heads.size]), integers(rows))).hold();
    };
    this.#cos = spread(0);
    this.#sin = rope && spread(3);
  }

  /** From the fused QKV projection, [tokens, (query + 2 * kv) * size], to a rotated head table. */
  apply(projected: Tensor, tape?: Tape): Tensor {
    const [cos, sin, { width }] = [this.#cos, this.#sin, projected];
    const rotate = (x: Tensor, direction: 'none' | 'right'): Tensor =>
      sin ? add(mul(x, cos), mul(matMul(x, rotateHalf(cos.width), direction), sin)) : mul(x, cos);
    tape?.record([], (dy) => reshape(rotate(dy, 'right'), [-1, width]));
    return tidy(() => rotate(reshape(projected, [-1, cos.width]), 'none'));
  }

  free(): void {
    free([this.#cos, this.#sin]);
  }
}

/** Qwen3 normalises each query head and each key head of the fused projection. */
export function normaliseHeads(projected: Tensor, heads: HeadShape, norms: [Norm, Norm], tape?: Tape): Tensor {
  const tapes = norms.map(() => tape && new Tape());
  const eachHead = (x: Tensor, change: (part: Tensor, i: number) => Tensor): Tensor => {
    const widths = [heads.query, heads.kv, heads.kv].map((count) => count * heads.size);
    const parts = split(x, widths, 1).map((part, i) =>
      i < norms.length ? reshape(change(reshape(part, [-1, heads.size]), i), [-1, part.width]) : part,
    );
    return concat(parts, 1);
  };
  const result = tidy(() => eachHead(projected, (part, i) => normalise(part, norms[i]!, tapes[i])));
  tape?.record(tapes, (dy, gradients) => eachHead(dy, (part, i) => tapes[i]!.backward(part, gradients)));
  return result;
}
