/**
 * Causal attention over packed sequences (see packing.ts). `query`, `kv`, `size` and the head table are defined in
 * heads.ts, and `group` is query / kv.
 */
import { type HeadShape, headsPerToken, MASKED } from './heads.ts';
import { add, concat, gather, matMul, mul, reshape, rowSum, scatter, softmax, split, sub } from './ops.ts';
import { type Bucket, bucketsOf, type Packing } from './packing.ts';
import type { Tape } from './tape.ts';
import { floats, free, integers, type Tensor, tidy } from './tensor.ts';

/**
 * One bucket's indices into the head table. The query heads that share a key head are stacked as rows of one matrix, so
 * keys and values need not be repeated.
 */
interface Batch {
  /** [segments * kv, group * queries] */
  queries: Tensor;
  /** [segments * kv, keys] */
  keys: Tensor;
  values: Tensor;
  /** [segments, 1, queries * keys], broadcast over the heads. */
  mask: Tensor;
}

/**
 * Builds a bucket's indices. `place` is told where each (token, query head) lands among its queries. Padding reads row
 * 0: padded keys are masked, and padded queries get no gradient.
 */
function indexBucket(bucket: Bucket, heads: HeadShape, place: (tokenHead: number, index: number) => void) {
  const [perToken, group] = [headsPerToken(heads), heads.query / heads.kv];
  const matrices = bucket.segments.length * heads.kv;
  const queries = new Int32Array(matrices * group * bucket.queries);
  const keys = new Int32Array(matrices * bucket.keys);
  const values = new Int32Array(keys.length);
  bucket.segments.forEach(({ rows, start }, segment) => {
    for (let head = 0; head < heads.query; head++) {
      for (let at = start; at < rows.length; at++) {
        const index = (segment * heads.query + head) * bucket.queries + at - start;
        queries[index] = rows[at]! * perToken + head;
        place(rows[at]! * heads.query + head, index);
      }
    }
    for (let head = 0; head < heads.kv; head++) {
      for (let at = 0; at < rows.length; at++) {
        const index = (segment * heads.kv + head) * bucket.keys + at;
        keys[index] = rows[at]! * perToken + heads.query + head;
        values[index] = keys[index]! + heads.kv;
      }
    }
  });
  return { matrices, queries, keys, values };
}

function causalMask({ segments, queries, keys }: Bucket): Tensor {
  const mask = new Float32Array(segments.length * queries * keys);
  segments.forEach(({ start }, segment) => {
    for (let query = 0; query < queries; query++) {
      const row = (segment * queries + query) * keys;
      mask.fill(MASKED, row + start + query + 1, row + keys);
    }
  });
  return floats(mask, [segments.length, 1, queries * keys]);
}

/** Causal attention within each segment of a packing. Every layer of a pass shares its indices and masks. */
export class PackedAttention {
  readonly #heads: HeadShape;
  readonly #batches: Batch[] = [];
  /** For each token and query head, its row in the batches' concatenated outputs. */
  readonly #outputs: Tensor;
  /** Every batch's query, key and value indices, concatenated. The backward pass scatters gradients through them. */
  readonly #inputs: Tensor;

  constructor(packing: Packing, heads: HeadShape) {
    this.#heads = heads;
    const outputs = new Int32Array(packing.tokens.length * heads.query);
    const inputs: Int32Array[] = [];
    let offset = 0;
    for (const bucket of bucketsOf(packing.segments, heads.query)) {
      const { matrices, queries, keys, values } = indexBucket(bucket, heads, (tokenHead, index) => {
        outputs[tokenHead] = offset + index;
      });
      const matrix = (rows: Int32Array): Tensor => integers(rows, [matrices, rows.length / matrices]).hold();
      const mask = causalMask(bucket);
      this.#batches.push({ queries: matrix(queries), keys: matrix(keys), values: matrix(values), mask: mask.hold() });
      inputs.push(queries, keys, values);
      offset += queries.length;
    }
    const all = new Int32Array(inputs.reduce((total, rows) => total + rows.length, 0));
    inputs.reduce((at, rows) => {
      all.set(rows, at);
      return at + rows.length;
    }, 0);
    this.#inputs = integers(all).hold();
    this.#outputs = integers(outputs).hold();
  }

  /** From a head table to [tokens, query heads * size]. */
  attend(table: Tensor, tape?: Tape): Tensor {
    const { query, size } = this.#heads;
    const saved: Tensor[][] = [];
    return tidy(() => {
      const outputs = this.#batches.map((batch) =>
        tidy(() => {
          const [q, k, v] = [gather(table, batch.queries), gather(table, batch.keys), gather(table, batch.values)];
          const scores = add(reshape(matMul(q, k, 'right'), [-1, query, batch.mask.width]), batch.mask);
          const weights = softmax(reshape(scores, [q.rows, -1, batch.keys.width]));
          if (tape) saved.push([q, k, v, weights].map((tensor) => tensor.hold()));
          return reshape(matMul(weights, v), [-1, size]);
        }),
      );
      const { rows } = table;
      tape?.record(saved.flat(), (dy) => this.#backward(dy, saved, rows));
      return reshape(gather(concat(outputs, 0), this.#outputs), [-1, query * size]);
    });
  }

  #backward(dy: Tensor, saved: Tensor[][], tableRows: number): Tensor {
    const { size } = this.#heads;
    const sizes = this.#batches.map((batch) => batch.queries.size);
    const total = sizes.reduce((sum, rows) => sum + rows, 0);
    const dOutputs = split(scatter(reshape(dy, [-1, size]), this.#outputs, total), sizes, 0);
    const parts = saved.flatMap((tensors, i) => {
      const [q, k, v, weights] = tensors as [Tensor, Tensor, Tensor, Tensor];
      const dOutput = reshape(dOutputs[i]!, q.shape);
      const dScores = tidy(() => {
        const dWeights = matMul(dOutput, v, 'right');
        return mul(weights, sub(dWeights, rowSum(mul(dWeights, weights))));
      });
      const dInputs = [matMul(dScores, k), matMul(dScores, q, 'left'), matMul(weights, dOutput, 'left')];
      dScores.free();
      return dInputs.map((part) => reshape(part, [-1, size]));
    });
    return scatter(concat(parts, 0), this.#inputs, tableRows);
  }

  free(): void {
    free([this.#inputs, this.#outputs, ...this.#batches.flatMap(Object.values)]);
  }
}
