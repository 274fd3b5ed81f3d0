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
