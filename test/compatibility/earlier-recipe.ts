/**
 * No answer can end within rl's maxTokens, the test problems are among the training ones, and the gate could never find
 * a gain on so few problems.
 */
export const earlierRecipe = {
  model: { init: { layers: 1, width: 8, heads: 1, context: 32 } },
  datasets: { train: { env: 'arithmetic', size: 16 }, test: { env: 'arithmetic', size: 4 } },
  stages: [
    { kind: 'distill', data: 'train', steps: 20, batchSize: 4, learningRate: 3e-2 },
    { kind: 'rl', data: 'train', steps: 3, prompts: 2, samples: 4, maxTokens: 3 },
    { kind: 'promote', alias: 'first', data: 'test', samples: 1 },
  ],
};
