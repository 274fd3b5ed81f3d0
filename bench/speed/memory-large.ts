/** One LoRA step of a model in the shape of Qwen2.5-0.5B. Its weights are random, which costs the same. */
import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { Random } from '../../core/random.ts';
import type { LaunchSpec } from '../../core/recipe/engine-spec.ts';
import { createEngine } from '../../engines/launch.ts';
import { readArchitecture, tensorShapes } from '../../models/architecture.ts';
import { writeJson } from '../../models/json-file.ts';
import { sizeOf, weightsFile, writeSafetensors } from '../../models/weights/safetensors.ts';
import { sizeDefaults } from '../../planning/lengths.ts';
import type { LargeReport } from '../memory.ts';
import { awaitTurn, readJob, report } from './turns.ts';

const {
  engine: spec,
  layers,
  length,
  scratch: folder,
} = readJob<{ engine: LaunchSpec; layers: number; length: number }>();
await mkdir(folder);
await writeJson(join(folder, 'config.json'), {
  model_type: 'qwen2',
  vocab_size: 151_936,
  num_hidden_layers: layers,
  hidden_size: 896,
  intermediate_size: 4864,
  num_attention_heads: 14,
  num_key_value_heads: 2,
  max_position_embeddings: 32_768,
  hidden_act: 'silu',
  rms_norm_eps: 1e-6,
  rope_theta: 1e6,
  tie_word_embeddings: true,
});
const architecture = await readArchitecture(folder);
const random = new Random(1);
const noise = new Float32Array(1_000_003).map(() => 0.02 * random.normal());
const tensors = [...tensorShapes(architecture)].map(([name, shape]) => ({
  name,
  shape,
  async *data(): AsyncIterable<Float32Array> {
    if (name.endsWith('norm.weight')) return yield new Float32Array(sizeOf(shape)).fill(1);
    for (let left = sizeOf(shape); left > 0; left -= noise.length) yield noise.subarray(0, left);
  },
}));
await writeSafetensors(join(folder, weightsFile), tensors);

const { microBatch } = sizeDefaults(architecture);
const sequences = Array.from({ length: microBatch }, () => {
  const tokens = Array.from({ length }, () => random.integer(0, architecture.vocabulary - 1));
  return { tokens, targets: tokens.slice(1), positions: tokens.slice(1).map((_, i) => i + 1) };
});

awaitTurn();
const engine = await createEngine(spec);
await engine.open('model', { folder, train: { lora: { rank: 16, alpha: 32, seed: 1 } } });
const weights = new Array(length - 1).fill(1 / (microBatch * length));
await engine.learner.accumulate({ name: 'model', sequences, microBatch, weigh: () => weights });
const adam = { learningRate: 1e-4, beta1: 0.9, beta2: 0.999, epsilon: 1e-8, weightDecay: 0, maxGradNorm: 1 };
const { gradNorm } = await engine.learner.step('model', adam);
awaitTurn();
report({ parameters: architecture.parameters, sequences: microBatch, gradNorm } satisfies LargeReport);
