import { z } from 'zod';
import type { PinnedFile } from './dataset-spec.ts';
import { countUpTo, formatLimit, LIMITS } from './limits.ts';

const initSizes = z.strictObject({
  architecture: z.enum(['llama', 'qwen2', 'qwen3', 'gpt2']).default('llama'),
  layers: countUpTo(LIMITS.layers).default(2),
  width: countUpTo(LIMITS.width).default(64),
  heads: countUpTo(LIMITS.width).default(4),
  kvHeads: countUpTo(LIMITS.width).optional().describe('Default: heads'),
  hidden: countUpTo(LIMITS.width).optional().describe('Width of the feed-forward layer (default: 3 x width)'),
  context: countUpTo(LIMITS.tokens).default(512),
});
export type InitSpec = z.infer<typeof initSizes>;

/** Roughly: four square matrices of attention and three of the feed-forward layer, and GPT-2's table of positions. */
function weightCount({ architecture, layers, width, hidden = 3 * width, context }: InitSpec): number {
  return layers * width * (4 * width + 3 * hidden) + (architecture === 'gpt2' ? context * width : 0);
}

export const initSchema = initSizes.refine((init) => weightCount(init) <= LIMITS.newWeights, {
  error: ({ input }) =>
    `these sizes give about ${formatLimit(weightCount(input as InitSpec))} weights, and the limit for a new model is ${formatLimit(LIMITS.newWeights)}`,
  when: ({ issues }) => issues.length === 0,
});

export const loraSchema = z.strictObject({
  rank: countUpTo(LIMITS.rank).default(16),
  alpha: z
    .number()
    .positive()
    .max(LIMITS.coefficient)
    .optional()
    .describe('The adapter is scaled by alpha / rank (default: 2 x rank)'),
  targets: z.array(z.string()).min(1).optional().describe('Module names, such as q_proj (default: all linear layers)'),
});
export type LoraSpec = z.infer<typeof loraSchema>;

/** A model's files as the plan found them. A run reads exactly these, and fails if one has changed since. */
export interface PinnedModel {
  /** A hub id without its revision, an absolute folder or an s3:// URL. */
  source: string;
  /** The hub commit. */
  revision?: string;
  files: (PinnedFile & { name: string })[];
}
