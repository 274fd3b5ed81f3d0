/** Opens a base model together with checkpoints trained from it, for merging and extrapolation. */
import { join } from 'node:path';
import { InputError } from '../../core/errors.ts';
import { readOptionalJson } from '../json-file.ts';
import { readAdapterConfig } from '../weights/adapter.ts';
import { isFloatType } from '../weights/floats.ts';
import { withoutPrefix } from '../weights/parameters.ts';
import { hasWeights, openWeights, type TensorInfo, type Weights } from '../weights/safetensors.ts';
import { type Adapter, openAdapter, withAdapter } from './low-rank.ts';

export interface OpenCheckpoint {
  /** Its full weights without its adapter. For a folder that holds only an adapter, these are the base's. */
  stored: Weights;
  adapter?: Adapter;
  /** The same with the adapter added. */
  merged: Weights;
}

/** A base and checkpoints of it, of any architecture, all under the base's tensor names. */
export interface CheckpointSet {
  base: Weights;
  checkpoints: OpenCheckpoint[];
  /** The base's tensors, without the output head if that is only a copy of the tied embedding. */
  tensors: Map<string, TensorInfo>;
  close(): Promise<void>;
}

/** Constants that only some versions of transformers save. */
const isBuffer = (name: string): boolean => /\.(attn\.bias|masked_bias|rotary_emb\.inv_freq)$/.test(name);
const outputHead = 'lm_head.weight';

/**
 * A checkpoint's weights, under the base's tensor names. Trainers differ in whether they save buffers, a tied head and
 * GPT-2's `transformer.` prefix. Any other difference from the base is an error.
 */
function underBaseNames(checkpoint: Weights, folder: string, base: Weights, tensors: Map<string, TensorInfo>): Weights {
  const refuse = (why: string) => new InputError(`The checkpoint ${folder} ${why}. Is it a checkpoint of this base?`);
  const byBareName = new Map([...checkpoint.tensors.keys()].map((name) => [withoutPrefix(name), name]));
  const storedNames = new Map<string, string>();
  for (const [name, { shape, dtype }] of tensors) {
    const storedName = checkpoint.tensors.has(name) ? name : byBareName.get(withoutPrefix(name));
    const found = checkpoint.tensors.get(storedName ?? name);
    if (isBuffer(name) && (!found || shape.length !== 1)) continue;
    if (!found) throw refuse(`has no tensor ${name}`);
    if (String(found.shape) !== String(shape)) throw refuse(`has ${name} as [${found.shape}], the base as [${shape}]`);
    if (found.dtype !== dtype && !(isFloatType(found.dtype) && isFloatType(dtype))) {
      throw refuse(`has ${name} as ${found.dtype}, the base as ${dtype}`);
    }
    storedNames.set(name, storedName!);
  }
  const used = new Set(storedNames.values());
  const extra = [...checkpoint.tensors.keys()].find(
    (name) => !used.has(name) && !isBuffer(name) && name !== outputHead,
  );
  if (extra) throw refuse(`has a tensor ${extra} that the base lacks`);
  return {
    ...checkpoint,
    tensors,
    read: (name, ...range) =>
      storedNames.has(name) ? checkpoint.read(storedNames.get(name)!, ...range) : base.read(name, ...range),
    bytes: (name) => (storedNames.has(name) ? checkpoint.bytes(storedNames.get(name)!) : base.bytes(name)),
  };
}

async function tensorsOf(base: Weights, folder: string): Promise<Map<string, TensorInfo>> {
  const config = await readOptionalJson(join(folder, 'config.json'));
  const unusable = [...base.tensors].find(([, { dtype }]) => /^[FC]/.test(dtype) && !isFloatType(dtype));
  if (config?.quantization_config || unusable) {
    const why = unusable ? `holds ${unusable[0]} as ${unusable[1].dtype}` : 'is quantised';
    throw new InputError(`${folder} ${why}. Only fp32, fp16 and bf16 weights are supported.`);
  }
  const tensors = new Map(base.tensors);
  if (config?.tie_word_embeddings === true) tensors.delete(outputHead);
  return tensors;
}

export async function openCheckpointSet(baseFolder: string, folders: readonly string[]): Promise<CheckpointSet> {
  const opened: { close(): Promise<void> }[] = [];
  const close = async () => void (await Promise.all(opened.map((file) => file.close())));
  const closeLater = <T extends Weights | Adapter | undefined>(file: T): T => {
    if (file) opened.push(file);
    return file;
  };
  try {
    const storedBase = closeLater(await openWeights(baseFolder));
    const base = withAdapter(storedBase, closeLater(await openAdapter(baseFolder, storedBase)));
    const tensors = await tensorsOf(base, baseFolder);
    const checkpoints: OpenCheckpoint[] = [];
    for (const folder of folders) {
      const adapterOnly = !(await hasWeights(folder)) && (await readAdapterConfig(folder));
      const stored = adapterOnly ? base : underBaseNames(closeLater(await openWeights(folder)), folder, base, tensors);
      const adapter = closeLater(await openAdapter(folder, stored));
      checkpoints.push({ stored, adapter, merged: withAdapter(stored, adapter) });
    }
    return { base, checkpoints, tensors, close };
  } catch (error) {
    await close();
    throw error;
  }
}
