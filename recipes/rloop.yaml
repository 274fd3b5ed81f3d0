# yaml-language-server: $schema=recipe.schema.json
# RLoop: RL explores, and then the round's first model, not RL's result, is fine-tuned on the correct answers found.
# This is two rounds on the quickstart's toy, and needs no download. It has been run only as this toy.
name: rloop
seed: 1
model: { init: { layers: 2, width: 64, heads: 4, context: 64 } }
datasets:
  train: { env: arithmetic, difficulty: 3, size: 12000, options: { slip: 0.5 }, validation: 0.03 }
  test: { env: arithmetic, difficulty: 3, size: 400, split: test }
stages:
  - { kind: curate, data: train, decontaminate: [test] }
  - { kind: distill, data: train, steps: 1200, batchSize: 32, learningRate: 3e-3, warmup: 30, decay: cosine }
  - { kind: rl, name: explore-1, data: train, steps: 30, prompts: 16, samples: 8, maxTokens: 20, learningRate: 1e-4 }
  - { kind: distill, name: refit-1, from: distill, rollouts: explore-1, data: train, epochs: 4, batchSize: 32, learningRate: 3e-4 }
  - { kind: rl, name: explore-2, data: train, steps: 30, prompts: 16, samples: 8, maxTokens: 20, learningRate: 1e-4 }
  - { kind: distill, name: refit-2, from: refit-1, rollouts: explore-2, data: train, epochs: 4, batchSize: 32, learningRate: 3e-4 }
  - { kind: evaluate, data: [test], samples: 4, maxTokens: 20 }
