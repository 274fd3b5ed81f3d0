/**
 * The two operations that extrapolation needs on a tensor's deltas (checkpoint - base): their Gram matrix, and a
 * weighted sum. Full checkpoints are streamed in chunks, and LoRA checkpoints are handled through their factors.
 */
import { setImmediate } from 'node:timers/promises';
import { chunkSize, readChunks, readValues } from '../weights/chunks.ts';
import { bytesOf } from '../weights/floats.ts';
import type { CheckpointSet } from './checkpoint-set.ts';
import { addDifferenceGram, addDifferences, blockSize } from './differences.ts';
import { addChange, type LowRank, sumOfChanges, transposed } from './low-rank.ts';
import { type Matrix, rowProducts, zeros } from './matrix.ts';

/** One tensor's deltas, one for each checkpoint. No delta is ever held in memory whole. */
export interface Deltas {
  /** [checkpoints, checkpoints]: the deltas' inner products. Only the lower triangle is filled. */
  gram(set: CheckpointSet, name: string, signal?: AbortSignal): Promise<Matrix>;
  /** The base plus a weighted sum of the deltas, in chunks. */
  combine(set: CheckpointSet, name: string, weights: number[], signal?: AbortSignal): AsyncIterable<Float32Array>;
}

/** With more checkpoints than this, chunks shrink, so that the memory and the work per chunk stay bounded. */
const CHECKPOINTS_AT_FULL_CHUNK = 16;
/** In sizing chunks, this many LoRA ranks count as one checkpoint. */
const RANKS_PER_CHECKPOINT = 8;

const chunkFor = (count: number): number =>
  Math.max(blockSize, Math.floor(chunkSize / Math.ceil(count / CHECKPOINTS_AT_FULL_CHUNK)));

function readAll({ base, checkpoints }: CheckpointSet, name: string, signal?: AbortSignal) {
  return readChunks([base, ...checkpoints.map(({ merged }) => merged)], name, signal, chunkFor(checkpoints.length));
}

const denseDeltas: Deltas = {
  async gram(set, name, signal) {
    const gram = zeros(set.checkpoints.length, set.checkpoints.length);
    for await (const { chunks } of readAll(set, name, signal)) addDifferenceGram(gram, chunks[0]!, chunks.slice(1));
    return gram;
  },

  async *combine(set, name, weights, signal) {
    for await (const { chunks } of readAll(set, name, signal)) {
      addDifferences(chunks[0]!, chunks.slice(1), weights);
      yield chunks[0]!;
    }
  },
};

/** Each adapter's change to the tensor, by the checkpoint's index. */
async function adapterChanges({ checkpoints }: CheckpointSet, name: string): Promise<Map<number, LowRank>> {
  const changes = new Map<number, LowRank>();
  for (const [index, { adapter }] of checkpoints.entries()) {
    if (adapter?.targets.has(name)) changes.set(index, await adapter.change(name));
  }
  return changes;
}

/**
 * For checkpoints that are the base plus an adapter. Each delta is L·Rᵀ, and ⟨L₁R₁ᵀ, L₂R₂ᵀ⟩ = ⟨L₁ᵀL₂, R₁ᵀR₂⟩, so inner
 * products need only [rank, rank] matrices.
 */
const lowRankDeltas: Deltas = {
  async gram(set, name, signal) {
    const gram = zeros(set.checkpoints.length, set.checkpoints.length);
    const seen: { index: number; left: Matrix; right: Matrix }[] = [];
    for (const [index, change] of await adapterChanges(set, name)) {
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
    const changes = [...(await adapterChanges(set, name))].filter(([index]) => weights[index] !== 0);
    if (changes.length === 0) return yield* readValues(set.base, name, signal);
    const sum = sumOfChanges(
      changes.map(([, change]) => change),
      changes.map(([index]) => weights[index]!),
    );
    // A chunk is a whole number of pairs of rows, because `rowProducts` computes two rows at a time.
    const length =
      Math.ceil(chunkFor(sum.left.columns / RANKS_PER_CHECKPOINT) / (2 * sum.right.rows)) * 2 * sum.right.rows;
    for await (const { start, chunks } of readChunks([set.base], name, signal, length)) {
      addChange(chunks[0]!, start, sum);
      yield chunks[0]!;
    }
  },
};

/** Takes the low-rank path if every checkpoint is an adapter on weights equal to the base's, and else the dense one. */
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
