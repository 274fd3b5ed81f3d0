/**
 * Merges models trained from the same base, by a linear average, TIES or DARE. Tensors are streamed in chunks, so no
 * model is ever held in memory whole.
 */
import { seedOf, uniformAt } from '../../core/random.ts';
import { sum } from '../../core/statistics.ts';
import { readChunks } from '../weights/chunks.ts';
import { isFloatType } from '../weights/floats.ts';
import { sizeOf, type TensorSource, writeSafetensors } from '../weights/safetensors.ts';
import { type CheckpointSet, openCheckpointSet } from './checkpoint-set.ts';
import { type Cut, cutsFor, trim } from './trim.ts';

export interface Merge {
  method: 'linear' | 'ties' | 'dare';
  /** The model that the changes are measured from. Any of the folders may hold an adapter. */
  base: string;
  models: string[];
  weights: number[];
  /** The share of each change's entries that is kept. */
  density: number;
  scale: number;
  seed: number;
}

/** Callbacks from whoever runs the merge. */
export interface MergeHost {
  signal?: AbortSignal;
  onTensor?(index: number, count: number): void;
  /** Caches a result under a key, so that a resumed merge need not compute it again. */
  once?<T>(key: string, work: () => Promise<T>): Promise<T>;
}

/** The Euclidean norm of each model's change from the base, and of the merged model's. */
export interface Distances {
  models: number[];
  merged: number;
}

function weightedSum(changes: Float32Array[], weights: number[], at: number): number {
  let total = 0;
  for (let k = 0; k < changes.length; k++) total += weights[k]! * changes[k]![at]!;
  return total;
}

/** TIES: the weighted mean of those changes whose sign agrees with the weighted sum of all. */
function agreeingMean(changes: Float32Array[], weights: number[], at: number): number {
  const sign = weightedSum(changes, weights, at) >= 0 ? 1 : -1;
  let total = 0;
  let weight = 0;
  for (let k = 0; k < changes.length; k++) {
    if (sign * changes[k]![at]! <= 0) continue;
    total += weights[k]! * changes[k]![at]!;
    weight += weights[k]!;
  }
  return weight > 0 ? total / weight : 0;
}

/** DARE: keeps each entry with probability `density`, and rescales the kept ones to preserve the expectation. */
function dropAtRandom(change: Float32Array, start: number, density: number, seed: number): void {
  for (let i = 0; i < change.length; i++) change[i] = uniformAt(seed, start + i) < density ? change[i]! / density : 0;
}

function squaredLength(values: Float32Array): number {
  let total = 0;
  for (let i = 0; i < values.length; i++) total += values[i]! ** 2;
  return total;
}

async function* changesOf({ base, checkpoints }: CheckpointSet, name: string, signal?: AbortSignal) {
  for await (const { start, chunks } of readChunks([base, ...checkpoints.map(({ merged }) => merged)], name, signal)) {
    const [values, ...changes] = chunks as [Float32Array, ...Float32Array[]];
    for (const change of changes) for (let i = 0; i < values.length; i++) change[i]! -= values[i]!;
    yield { start, values, changes };
  }
}

async function* mergedTensor(set: CheckpointSet, name: string, merge: Merge, squares: Distances, host: MergeHost) {
  const { method, weights, density } = merge;
  const { signal, once = (_key, work) => work() } = host;
  const kept = Math.max(1, Math.floor(density * sizeOf(set.tensors.get(name)!.shape)));
  const findCuts = (): Promise<Cut[]> => cutsFor(() => changesOf(set, name, signal), weights.length, kept);
  const cuts = method === 'ties' && density < 1 ? await once(`cuts ${name}`, findCuts) : undefined;
  const combine = method === 'ties' ? agreeingMean : weightedSum;
  const scale = method === 'linear' ? merge.scale / sum(weights) : merge.scale;
  for await (const { start, values, changes } of changesOf(set, name, signal)) {
    for (const [k, change] of changes.entries()) {
      squares.models[k]! += squaredLength(change);
      if (cuts) trim(change, cuts[k]!);
      if (method === 'dare') dropAtRandom(change, start, density, seedOf(merge.seed, k, name));
    }
    for (let i = 0; i < values.length; i++) {
      const change = scale * combine(changes, weights, i);
      squares.merged += change ** 2;
      values[i]! += change;
    }
    yield values;
  }
}

/** Writes the merged model's full weights in fp32. */
export async function mergeModels(merge: Merge, outFile: string, host: MergeHost = {}): Promise<Distances> {
  const set = await openCheckpointSet(merge.base, merge.models);
  const squares = { models: merge.models.map(() => 0), merged: 0 };
  const tensors = [...set.tensors].map(([name, { shape, dtype }], index): TensorSource => {
    if (!isFloatType(dtype)) return { name, shape, dtype, data: () => set.base.bytes(name) };
    const data = () => {
      host.onTensor?.(index, set.tensors.size);
      return mergedTensor(set, name, merge, squares, host);
    };
    return { name, shape, data };
  });
  await writeSafetensors(outFile, tensors).finally(set.close);
  return { models: squares.models.map(Math.sqrt), merged: Math.sqrt(squares.merged) };
}
