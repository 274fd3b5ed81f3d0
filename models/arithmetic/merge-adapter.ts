import { readOutline } from '../outline.ts';
import { readValues } from '../weights/chunks.ts';
import { openParameters } from '../weights/parameters.ts';
import { type Weights, writeSafetensors } from '../weights/safetensors.ts';
import { openAdapter, withAdapter } from './low-rank.ts';

/** A model's parameters, with its adapter added if it has one. */
export async function openMerged(folder: string): Promise<Weights> {
  const parameters = await openParameters(folder, await readOutline(folder));
  try {
    return withAdapter(parameters, await openAdapter(folder, parameters));
  } catch (error) {
    await parameters.close();
    throw error;
  }
}

/** Writes the model's full weights in fp32, in the order of `tensorShapes`. */
export async function mergeAdapter(folder: string, outFile: string, signal?: AbortSignal): Promise<void> {
  const merged = await openMerged(folder);
  try {
    const tensors = [...merged.tensors].map(([name, { shape }]) => {
      return { name, shape, data: () => readValues(merged, name, signal) };
    });
    await writeSafetensors(outFile, tensors);
  } finally {
    await merged.close();
  }
}
