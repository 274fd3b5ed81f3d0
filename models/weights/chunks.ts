import { sizeOf, type Weights } from './safetensors.ts';

/** Values in a chunk: a megabyte, which takes milliseconds to work on. */
export const chunkSize: number = 1 << 18;

/**
 * One tensor of several models, a chunk at a time. The arrays are reused, and may be changed. The next chunk is read
 * while this one is worked on, and a read ends only when the event loop turns.
 */
export async function* readChunks(
  models: readonly Weights[],
  name: string,
  signal?: AbortSignal,
  length = chunkSize,
): AsyncIterable<{ start: number; chunks: Float32Array[] }> {
  const size = sizeOf(models[0]!.tensors.get(name)!.shape);
  const buffers = [size, size - length].map((left) =>
    models.map(() => new Float32Array(Math.max(0, Math.min(left, length)))),
  );
  const read = (start: number): Promise<Float32Array[]> | undefined => {
    if (start >= size) return undefined;
    const [count, own] = [Math.min(length, size - start), buffers[(start / length) % 2]!];
    const reading = Promise.all(models.map((model, index) => model.read(name, start, count, own[index])));
    // A reader that stops early never hears of this one.
    reading.catch(() => {});
    return reading;
  };
  for (let start = 0, reading = read(0); reading; start += length) {
    const chunks = await reading;
    signal?.throwIfAborted();
    reading = read(start + length);
    yield { start, chunks };
  }
}

export async function* readValues(weights: Weights, name: string, signal?: AbortSignal): AsyncIterable<Float32Array> {
  for await (const { chunks } of readChunks([weights], name, signal)) yield chunks[0]!;
}
