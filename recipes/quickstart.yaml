# yaml-language-server: $schema=recipe.schema.json
# A toy that needs no download: a new model of about 120,000 weights learns to add five one-digit numbers.
# Its teacher forgets the last term half the time, and RL takes the student past that teacher.
name: quickstart
seed: 1
model: { init: { layers: 2, width: 64, heads: 4, context: 64 } }
datasets:
  train: { env: arithmetic, difficulty: 3, size: 12000, options: { slip: 0.5 }, validation: 0.03 }
  test: { env: arithmetic, difficulty: 3, size: 400, split: test }
stages:
  - { kind: curate, data: train, decontaminate: [test] }
  - { kind: distill, data: train, steps: 1200, batchSize: 32, learningRate: 3e-3, warmup: 30, decay: cosine }
  - { kind: rl, data: train, steps: 60, prompts: 16, samples: 8, maxTokens: 20, learningRate: 1e-4 }
  - { kind: extrapolate, method: relex, factors: [1.5, 2, 4] }
  - { kind: evaluate, data: [test], samples: 4, maxTokens: 20 }
