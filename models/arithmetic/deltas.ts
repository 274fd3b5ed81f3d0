/** The differences between one tensor's checkpoints and its base. None is ever held whole. */
import { setImmediate } from 'node:timers/promises';
import { chunkSize, readChunks, readValues } from '../weights/chunks.ts';
import { bytesOf } from '../weights/floats.ts';
import type { CheckpointSet } from './checkpoint-set.ts';
import { addDifferenceGram, addDifferences, blockSize } from './differences.ts';
import { addChange, type LowRank, sumOfChanges, transposed } from './low-rank.ts';
import { type Matrix, rowProducts, zeros } from './matrix.ts';

export interface Deltas {
  /** The lower triangle of their inner products. */
  gram(set: CheckpointSet, name: string, signal?: AbortSignal): Promise<Matrix>;
  /** The base plus a weighted sum of them. */
  combine(set: CheckpointSet, name: string, weights: number[], signal?: AbortSignal): AsyncIterable<Float32Array>;
}

/** Work and memory per chunk stay bounded however many checkpoints or ranks there are. */
const chunkFor = (count: number): number => Math.max(blockSize, Math.floor(chunkSize / Math.ceil(count / 16)));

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

/** Each adapter's change, by its checkpoint's place. */
async function adapterChanges({ checkpoints }: CheckpointSet, name: string): Promise<Map<number, LowRank>> {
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
