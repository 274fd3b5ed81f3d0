import { InputError } from '../core/errors.ts';
import { type Architecture, tensorShapes } from './architecture.ts';
import { openWeights, type TensorInfo, type Weights } from './safetensors.ts';

/** Older files, GPT-2's own among them, leave out the prefix that transformers now writes. */
export function withoutPrefix(name: string): string {
  return name.replace(/^(transformer|model)\./, '');
}

/** A folder's weights as exactly `tensorShapes(architecture)`: checked, under those names, and without buffers. */
export async function openParameters(folder: string, architecture: Architecture): Promise<Weights> {
  const weights = await openWeights(folder);
  const storedName = (name: string) => (weights.tensors.has(name) ? name : withoutPrefix(name));
  const tensors = new Map<string, TensorInfo>();
  for (const [name, shape] of tensorShapes(architecture)) {
    const found = weights.tensors.get(storedName(name));
    if (!found || String(found.shape) !== String(shape)) {
      await weights.close();
      const actual = found ? `it is [${found.shape}]` : 'there is none';
      throw new InputError(`${folder}: config.json calls for a tensor ${name} of shape [${shape}], but ${actual}.`);
    }
    tensors.set(name, found);
  }
  return {
    ...weights,
    tensors,
    read: (name, ...range) => weights.read(storedName(name), ...range),
    bytes: (name) => weights.bytes(storedName(name)),
  };
}
