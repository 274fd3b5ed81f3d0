import { sizeOf, type Weights } from './safetensors.ts';

/** Values in a chunk: a megabyte, which takes milliseconds to work on. */
export const chunkSize: number = 1 << 18;

/**
 * One tensor of several models, a chunk at a time. The arrays are reused, and may be changed. Each chunk waits for
 * a read, so the event loop turns between them.
 */
export async function* readChunks(
  models: readonly Weights[],
  name: string,
  signal?: AbortSignal,
  length = chunkSize,
): AsyncIterable<{ start: number; chunks: Float32Array[] }> {
  const size = sizeOf(models[0]!.tensors.get(name)!.shape);
  const buffers = models.map(() => new Float32Array(Math.min(size, length)));
  for (let start = 0; start < size; start += length) {
    signal?.throwIfAborted();
    const count = Math.min(length, size - start);
    const chunks = await Promise.all(models.map((model, index) => model.read(name, start, count, buffers[index])));
    yield { start, chunks };
  }
}

export async function* readValues(weights: Weights, name: string, signal?: AbortSignal): AsyncIterable<Float32Array> {
  for await (const { chunks } of readChunks([weights], name, signal)) yield chunks[0]!;
}
