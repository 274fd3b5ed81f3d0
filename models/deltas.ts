/** The differences between one tensor's checkpoints and its base. None is ever held whole. */
import { setImmediate } from 'node:timers/promises';
import type { CheckpointSet } from './checkpoint-set.ts';
import { chunkSize, readChunks, readValues } from './chunks.ts';
import { bytesOf } from './floats.ts';
import { addChange, type LowRank, sumOfChanges, transposed } from './low-rank.ts';
import { addGram, type Matrix, rowProducts, zeros } from './matrix.ts';

export interface Deltas {
  /** The lower triangle of their inner products. */
  gram(set: CheckpointSet, name: string, signal?: AbortSignal): Promise<Matrix>;
  /** The base plus a weighted sum of them. */
  combine(set: CheckpointSet, name: string, weights: number[], signal?: AbortSignal): AsyncIterable<Float32Array>;
}

/** Values that are worked on together, few enough to stay in the processor's cache. */
const blockSize = 1024;

/** Work and memory per chunk stay bounded however many checkpoints or ranks there are. */
const chunkFor = (count: number): number => Math.max(blockSize, Math.floor(chunkSize / Math.ceil(count / 16)));

function readAll({ base, checkpoints }: CheckpointSet, name: string, signal?: AbortSignal) {
  return readChunks([base, ...checkpoints.map(({ merged }) => merged)], name, signal, chunkFor(checkpoints.length));
}

function subtract(
  target: Float64Array,
  at: number,
  values: Float32Array,
  base: Float32Array,
  start: number,
  count: number,
) {
  for (let i = 0; i < count; i++) target[(at + i) | 0] = values[(start + i) | 0]! - base[(start + i) | 0]!;
}

function addDifference(sums: Float64Array, weight: number, values: Float32Array, base: Float32Array, start: number) {
  const count = Math.min(sums.length, base.length - start);
  for (let i = 0; i < count; i++) sums[i]! += weight * (values[(start + i) | 0]! - base[(start + i) | 0]!);
}

const denseDeltas: Deltas = {
  async gram(set, name, signal) {
    const rows = set.checkpoints.length;
    const [gram, { values }] = [zeros(rows, rows), zeros(rows, blockSize)];
    for await (const { chunks } of readAll(set, name, signal)) {
      const base = chunks[0]!;
      for (let start = 0; start < base.length; start += blockSize) {
        const columns = Math.min(blockSize, base.length - start);
        for (let row = 0; row < rows; row++) subtract(values, row * columns, chunks[row + 1]!, base, start, columns);
        addGram(gram, { rows, columns, values });
      }
    }
    return gram;
  },

  async *combine(set, name, weights, signal) {
    const sums = new Float64Array(blockSize);
    for await (const { chunks } of readAll(set, name, signal)) {
      const base = chunks[0]!;
      for (let start = 0; start < base.length; start += blockSize) {
        const block = base.subarray(start, start + blockSize);
        sums.set(block);
        for (let row = 0; row < weights.length; row++)
          addDifference(sums, weights[row]!, chunks[row + 1]!, base, start);
        block.set(sums.subarray(0, block.length));
      }
      yield base;
    }
  },
};

/** Each adapter's change, by its checkpoint's place. */
async function changesOf({ checkpoints }: CheckpointSet, name: string): Promise<Map<number, LowRank>> {
  const changes = new Map<number, LowRank>();
  for (const [index, { adapter }] of checkpoints.entries()) {
    if (adapter?.targets.has(name)) changes.set(index, await adapter.change(name));
  }
  return changes;
}

/** For checkpoints that are the base plus an adapter. ⟨L₁R₁ᵀ, L₂R₂ᵀ⟩ = ⟨L₁ᵀL₂, R₁ᵀR₂⟩ needs no product of full size. */
const lowRankDeltas: Deltas = {
  async gram(set, name, signal) {
    const gram = zeros(set.checkpoints.length, set.checkpoints.length);
    const seen: { index: number; left: Matrix; right: Matrix }[] = [];
    for (const [index, change] of await changesOf(set, name)) {
      const [left, right] = [transposed(change.left), transposed(change.right)];
      seen.push({ index, left, right });
      for (const other of seen) {
        const [lefts, rights] = [rowProducts(left, other.left).values, rowProducts(right, other.right).values];
        gram.values[index * gram.columns + other.index] = lefts.reduce((sum, value, i) => sum + value * rights[i]!, 0);
        await setImmediate();
        signal?.throwIfAborted();
      }
    }
    return gram;
  },

  async *combine(set, name, weights, signal) {
    const changes = [...(await changesOf(set, name))].filter(([index]) => weights[index] !== 0);
    if (changes.length === 0) return yield* readValues(set.base, name, signal);
    const sum = sumOfChanges(
      changes.map(([, change]) => change),
      changes.map(([index]) => weights[index]!),
    );
    // Whole pairs of rows, as the product is worked out.
    const length = Math.ceil(chunkFor(sum.left.columns / 8) / (2 * sum.right.rows)) * 2 * sum.right.rows;
    for await (const { start, chunks } of readChunks([set.base], name, signal, length)) {
      addChange(chunks[0]!, start, sum);
      yield chunks[0]!;
    }
  },
};

/** Works on the adapters' factors where every checkpoint has the base's own values under its adapter. */
export async function deltasOf(
  { base, checkpoints }: CheckpointSet,
  name: string,
  signal?: AbortSignal,
): Promise<Deltas> {
  if (checkpoints.some(({ adapter }) => !adapter)) return denseDeltas;
  const copies = checkpoints.map(({ stored }) => stored).filter((stored) => stored !== base);
  if (copies.length === 0) return lowRankDeltas;
  for await (const { chunks } of readChunks([base, ...copies], name, signal, chunkFor(copies.length))) {
    if (chunks.slice(1).some((chunk) => Buffer.compare(bytesOf(chunk), bytesOf(chunks[0]!)) !== 0)) return denseDeltas;
  }
  return lowRankDeltas;
}
