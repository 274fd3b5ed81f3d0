import { z } from 'zod';

export const initSchema = z.strictObject({
  architecture: z.enum(['llama', 'qwen2', 'qwen3', 'gpt2']).default('llama'),
  layers: z.int().positive().default(2),
  width: z.int().positive().default(64),
  heads: z.int().positive().default(4),
  kvHeads: z.int().positive().optional().describe('Default: heads'),
  hidden: z.int().positive().optional().describe('Width of the feed-forward layer (default: 3 x width)'),
  context: z.int().positive().default(512),
});
export type InitSpec = z.infer<typeof initSchema>;

export const loraSchema = z.strictObject({
  rank: z.int().positive().default(16),
  alpha: z.number().positive().optional().describe('The adapter is scaled by alpha / rank (default: 2 x rank)'),
  targets: z.array(z.string()).min(1).optional().describe('Module names, such as q_proj (default: all linear layers)'),
});
export type LoraSpec = z.infer<typeof loraSchema>;

const torchKeys = {
  precision: z.enum(['fp32', 'bf16']).optional().describe('torch only (default: bf16 on a GPU, fp32 on a CPU)'),
  devices: z.int().positive().optional().describe('torch only: GPUs of one machine to share the work (default: 1)'),
  kvCacheGiB: z.number().positive().optional().describe('torch only: sampling goes in waves that fit it (default: 8)'),
  deterministic: z.boolean().optional().describe('torch only: false allows kernels whose results vary from run to run'),
};

export const engineSchema = z
  .strictObject({
    kind: z.enum(['tfjs', 'torch']).default('tfjs'),
    threads: z.int().positive().optional().describe('It changes rounding, so the plan fixes it for the whole run'),
    ...torchKeys,
  })
  .superRefine((spec, context) => {
    for (const key of spec.kind === 'torch' ? [] : Object.keys(torchKeys).filter((key) => key in spec)) {
      context.addIssue({ code: 'custom', path: [key], message: 'only torch has this setting. Add kind: torch' });
    }
  });
export type EngineSpec = z.infer<typeof engineSchema>;

/** An engine as a process starts it. */
export type LaunchSpec = EngineSpec & { threads: number };
