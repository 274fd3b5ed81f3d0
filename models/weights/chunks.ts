/** Streams tensors in chunks, so that arithmetic on large models needs little memory. */
import { sizeOf, type Weights } from './safetensors.ts';

/** Values per chunk: 1 MiB of fp32, which takes only milliseconds to process. */
export const chunkSize: number = 1 << 18;

/**
 * Yields the same chunk of one tensor from each model. The arrays are reused, and the caller may modify them. The next
 * chunk is read while the caller works on this one. Awaiting each read lets the event loop run, so heartbeats and
 * cancellation are not held up.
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
    const [count, targets] = [Math.min(length, size - start), buffers[(start / length) % 2]!];
    const reading = Promise.all(models.map((model, index) => model.read(name, start, count, targets[index])));
    // If the caller stops early, nobody awaits this read, and its failure must not be an unhandled rejection.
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
