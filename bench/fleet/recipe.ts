import type { RecipeInput } from '../../core/recipe/recipe.ts';

/**
 * A tiny recipe with every kind of work that can be spread over workers: shards, samplers, and two parallel branches
 * that are then merged.
 */
export function spreadRecipe(steps: number): RecipeInput {
  const sampling = { samples: 4, sampleBatch: 16, maxTokens: 9 };
  const rl = { kind: 'rl', from: 'warm', data: 'train', steps, prompts: 12, learningRate: 1e-3, ...sampling } as const;
  const difficulty = { name: 'difficulty', samples: 8, maxTokens: 9, min: 0, max: 0.9 } as const;
  return {
    name: 'spread',
    model: { init: { layers: 1, width: 16, heads: 2, context: 48 } },
    datasets: {
      train: { env: 'arithmetic', size: 48, validation: 0.25 },
      test: { env: 'arithmetic', size: 12, split: 'test' },
    },
    durability: { heartbeatSeconds: 5 },
    stages: [
      { kind: 'distill', name: 'warm', data: 'train', steps: 60, batchSize: 8, learningRate: 3e-2 },
      { kind: 'curate', data: 'train', steps: [difficulty], shardBatches: 2 },
      { kind: 'distill', name: 'taught', teacher: 'warm', data: 'train', steps: 8, ...sampling, shardBatches: 2 },
      { ...rl, name: 'ahead', methods: [{ name: 'async-rollout', lag: 2, samplers: 3 }] },
      { kind: 'extrapolate', factors: [2], ...sampling, shardBatches: 2 },
      { kind: 'merge', models: ['taught', 'extrapolate'] },
      { kind: 'evaluate', data: 'test', models: ['warm', 'merge'], ...sampling, shardBatches: 2 },
    ],
  };
}
