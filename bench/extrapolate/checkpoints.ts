/** Writes synthetic checkpoints whose weights move along a known line, with noise. */
import { mkdir, open } from 'node:fs/promises';
import { join } from 'node:path';
import { Random } from '../../core/random.ts';
import type { FloatType } from '../../models/weights/floats.ts';
import { sizeOf, weightsFile, writeSafetensors } from '../../models/weights/safetensors.ts';

const [WIDTH, FEED_FORWARD, KEY_WIDTH] = [576, 1536, 192];
const FULL_VOCABULARY = 49_152;
export const FULL_LAYERS = 30;
/**
 * Values repeat with this period, which makes gigabytes quick to write and does not change the cost of the arithmetic.
 */
const PERIOD = 1 << 18;

/** The tensors of SmolLM2-135M. With fewer layers, the vocabulary shrinks in proportion. */
export function shapesOf(layers: number): [name: string, shape: number[]][] {
  const layer = Object.entries({
    input_layernorm: [WIDTH],
    post_attention_layernorm: [WIDTH],
    'self_attn.q_proj': [WIDTH, WIDTH],
    'self_attn.k_proj': [KEY_WIDTH, WIDTH],
    'self_attn.v_proj': [KEY_WIDTH, WIDTH],
    'self_attn.o_proj': [WIDTH, WIDTH],
    'mlp.gate_proj': [FEED_FORWARD, WIDTH],
    'mlp.up_proj': [FEED_FORWARD, WIDTH],
    'mlp.down_proj': [WIDTH, FEED_FORWARD],
  });
  const shapes: [string, number[]][] = [
    ['model.embed_tokens.weight', [Math.round((FULL_VOCABULARY * layers) / FULL_LAYERS), WIDTH]],
    ['model.norm.weight', [WIDTH]],
  ];
  for (let index = 0; index < layers; index++)
    for (const [name, shape] of layer) shapes.push([`model.layers.${index}.${name}.weight`, shape]);
  return shapes;
}

function drawn(name: string, size: number): Float32Array {
  const random = new Random('extrapolate', name);
  return Float32Array.from({ length: PERIOD }, () => size * (2 * random.uniform() - 1));
}

const [start, direction] = [drawn('start', 0.1), drawn('direction', 1e-3)];

/** The straight line that the checkpoints scatter around. Every tensor begins with these values. */
export const lineAt = (step: number): Float32Array => start.map((value, i) => value + step * direction[i]!);

export async function writeCheckpoint(folder: string, step: number, layers: number, dtype: FloatType): Promise<void> {
  const noise = drawn(`noise ${step}`, step === 0 ? 0 : 1e-3);
  const values = lineAt(step).map((value, i) => value + noise[i]!);
  async function* repeated(size: number): AsyncIterable<Float32Array> {
    for (let done = 0; done < size; done += PERIOD) yield values.subarray(0, size - done);
  }
  await mkdir(folder);
  await writeSafetensors(
    join(folder, weightsFile),
    shapesOf(layers).map(([name, shape]) => ({ name, shape, dtype, data: () => repeated(sizeOf(shape)) })),
  );
  // Flush now, so that the disk is not still writing these files during the first timed round.
  const written = await open(join(folder, weightsFile));
  await written.sync().finally(() => written.close());
}
