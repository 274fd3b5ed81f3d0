import { join } from 'node:path';
import { readOptionalJson, writeJson } from '../json-file.ts';
import { adapterConfigFile, adapterWeightsFile, readAdapterConfig } from '../weights/adapter.ts';
import { openSafetensors, type TensorSource, type Weights, writeSafetensors } from '../weights/safetensors.ts';

interface Layer {
  factors: Weights;
  scale: number;
  /** Its first place among the ranks of the stack. */
  offset: number;
}

/** A is [rank, inputs] and stacks by rows. B is [outputs, rank], stacks by columns, and takes the layer's scale. */
function stackedFactor(name: string, layers: Layer[], rank: number): TensorSource {
  const holders = layers.filter(({ factors }) => factors.tensors.has(name));
  const [rows, columns] = holders[0]!.factors.tensors.get(name)!.shape as [number, number];
  const isA = name.endsWith('.lora_A.weight');
  const shape = isA ? [rank, columns] : [rows, rank];
  async function data(): Promise<Float32Array> {
    const stacked = new Float32Array(shape[0]! * shape[1]!);
    for (const { factors, scale, offset } of holders) {
      const values = await factors.read(name);
      const own = values.length / rows;
      if (isA) stacked.set(values, offset * columns);
      else
        for (const [i, value] of values.entries())
          stacked[Math.floor(i / own) * rank + offset + (i % own)] = value * scale;
    }
    return stacked;
  }
  return { name, shape, data };
}

/** Writes one adapter that changes its base as the folders' adapters do together. Its rank is the sum of theirs. */
export async function stackAdapters(folders: readonly string[], outFolder: string): Promise<void> {
  const layers: Layer[] = [];
  const targets = new Set<string>();
  let rank = 0;
  try {
    for (const folder of folders) {
      const settings = (await readAdapterConfig(folder))!;
      const factors = await openSafetensors(join(folder, adapterWeightsFile));
      layers.push({ factors, scale: settings.scale, offset: rank });
      rank += settings.rank;
      for (const target of settings.targets ?? []) targets.add(target);
    }
    const names = [...new Set(layers.flatMap(({ factors }) => [...factors.tensors.keys()]))];
    const tensors = names.map((name) => stackedFactor(name, layers, rank));
    await writeSafetensors(join(outFolder, adapterWeightsFile), tensors);
  } finally {
    await Promise.all(layers.map(({ factors }) => factors.close()));
  }
  await writeJson(join(outFolder, adapterConfigFile), {
    ...(await readOptionalJson(join(folders.at(-1)!, adapterConfigFile))),
    r: rank,
    lora_alpha: rank,
    target_modules: [...targets].sort(),
  });
}
