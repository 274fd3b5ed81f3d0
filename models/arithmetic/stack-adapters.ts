/** Combines LoRA adapters exactly, by concatenating their factors along the rank axis. */
import { join } from 'node:path';
import { readOptionalJson, writeJson } from '../json-file.ts';
import { adapterConfigFile, adapterWeightsFile, readAdapterConfig } from '../weights/adapter.ts';
import { openSafetensors, type TensorSource, type Weights, writeSafetensors } from '../weights/safetensors.ts';

interface OpenAdapter {
  factors: Weights;
  scale: number;
  /** Where its ranks begin along the combined rank axis. */
  offset: number;
}

/**
 * A is [rank, inputs], so adapters are stacked as rows. B is [outputs, rank], so they are stacked as columns, each
 * multiplied by its adapter's scale.
 */
function stackedFactor(name: string, adapters: OpenAdapter[], rank: number): TensorSource {
  const holders = adapters.filter(({ factors }) => factors.tensors.has(name));
  const [rows, columns] = holders[0]!.factors.tensors.get(name)!.shape as [number, number];
  const isA = name.endsWith('.lora_A.weight');
  const shape = isA ? [rank, columns] : [rows, rank];
  async function data(): Promise<Float32Array> {
    const stacked = new Float32Array(shape[0]! * shape[1]!);
    for (const { factors, scale, offset } of holders) {
      const values = await factors.read(name);
      const adapterRank = values.length / rows;
      if (isA) stacked.set(values, offset * columns);
      else
        for (const [i, value] of values.entries())
          stacked[Math.floor(i / adapterRank) * rank + offset + (i % adapterRank)] = value * scale;
    }
    return stacked;
  }
  return { name, shape, data };
}

/** Writes one adapter whose change is the sum of the given adapters' changes. Its rank is the sum of their ranks. */
export async function stackAdapters(folders: readonly string[], outFolder: string): Promise<void> {
  const adapters: OpenAdapter[] = [];
  const targets = new Set<string>();
  let rank = 0;
  try {
    for (const folder of folders) {
      const settings = (await readAdapterConfig(folder))!;
      const factors = await openSafetensors(join(folder, adapterWeightsFile));
      adapters.push({ factors, scale: settings.scale, offset: rank });
      rank += settings.rank;
      for (const target of settings.targets ?? []) targets.add(target);
    }
    const names = [...new Set(adapters.flatMap(({ factors }) => [...factors.tensors.keys()]))];
    const tensors = names.map((name) => stackedFactor(name, adapters, rank));
    await writeSafetensors(join(outFolder, adapterWeightsFile), tensors);
  } finally {
    await Promise.all(adapters.map(({ factors }) => factors.close()));
  }
  await writeJson(join(outFolder, adapterConfigFile), {
    ...(await readOptionalJson(join(folders.at(-1)!, adapterConfigFile))),
    r: rank,
    lora_alpha: rank,
    target_modules: [...targets].sort(),
  });
}
