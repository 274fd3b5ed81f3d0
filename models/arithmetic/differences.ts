/**
 * The inner loops of extrapolation, over one chunk of a base tensor and the same chunk of each checkpoint. They are
 * unrolled over five checkpoints, because loop overhead and loading the base's value cost as much as the arithmetic. `|
 * 0` keeps indices as 32-bit integers for V8. Every sum has a fixed order, so results are reproducible.
 */
import { addGram, type Matrix } from './matrix.ts';

/** Values that are worked on together, few enough to stay in the processor's cache. */
export const blockSize = 1024;

type Five<T> = [T, T, T, T, T];

/** Five row indices from `row` on. Those past the end repeat the last row. */
const fiveFrom = (row: number, rows: number) => [0, 1, 2, 3, 4].map((i) => Math.min(row + i, rows - 1));

function subtractFive(target: Matrix, rows: number[], chunks: Float32Array[], base: Float32Array, start: number) {
  const { values, columns } = target;
  const [v0, v1, v2, v3, v4] = rows.map((row) => chunks[row]) as Five<Float32Array>;
  const [t0, t1, t2, t3, t4] = rows.map((row) => row * columns) as Five<number>;
  for (let i = 0; i < columns; i++) {
    const at = (start + i) | 0;
    const from = base[at]!;
    values[(t0 + i) | 0] = v0[at]! - from;
    values[(t1 + i) | 0] = v1[at]! - from;
    values[(t2 + i) | 0] = v2[at]! - from;
    values[(t3 + i) | 0] = v3[at]! - from;
    values[(t4 + i) | 0] = v4[at]! - from;
  }
}

/** Adds the inner products of the chunks' differences from the base to the lower triangle of `gram`. */
export function addDifferenceGram(gram: Matrix, base: Float32Array, chunks: Float32Array[]): void {
  const rows = chunks.length;
  const values = new Float64Array(rows * blockSize);
  for (let start = 0; start < base.length; start += blockSize) {
    const block = { rows, columns: Math.min(blockSize, base.length - start), values };
    for (let row = 0; row < rows; row += 5) subtractFive(block, fiveFrom(row, rows), chunks, base, start);
    addGram(gram, block);
  }
}

const sums = new Float64Array(blockSize);

function addOne(base: Float32Array, values: Float32Array, weight: number, start: number, count: number): void {
  for (let i = 0; i < count; i++) sums[i]! += weight * (values[(start + i) | 0]! - base[(start + i) | 0]!);
}

function addFive(base: Float32Array, chunks: Float32Array[], weights: number[], start: number, count: number): void {
  const [v0, v1, v2, v3, v4] = chunks as Five<Float32Array>;
  const [w0, w1, w2, w3, w4] = weights as Five<number>;
  for (let i = 0; i < count; i++) {
    const at = (start + i) | 0;
    const from = base[at]!;
    let sum = sums[i]! + w0 * (v0[at]! - from);
    sum += w1 * (v1[at]! - from);
    sum += w2 * (v2[at]! - from);
    sum += w3 * (v3[at]! - from);
    sums[i] = sum + w4 * (v4[at]! - from);
  }
}

/** Adds to the base a weighted sum of the chunks' differences from it, rounding once. */
export function addDifferences(base: Float32Array, chunks: Float32Array[], weights: number[]): void {
  for (let start = 0; start < base.length; start += blockSize) {
    const block = base.subarray(start, start + blockSize);
    sums.set(block);
    let row = 0;
    for (; row + 5 <= chunks.length; row += 5)
      addFive(base, chunks.slice(row, row + 5), weights.slice(row, row + 5), start, block.length);
    for (; row < chunks.length; row++) addOne(base, chunks[row]!, weights[row]!, start, block.length);
    block.set(sums.subarray(0, block.length));
  }
}
