# yaml-language-server: $schema=recipe.schema.json
# RELEX: take 15% of the RL steps, and predict the weights of the rest. The quickstart's RL has 60 steps, and this has 9.
# It uses the quickstart's toy, and needs no download. It has been run only as this toy, where no prediction beat
# the trained model, so the stage kept that.
name: short-rl-relex
seed: 1
model: { init: { layers: 2, width: 64, heads: 4, context: 64 } }
datasets:
  train: { env: arithmetic, difficulty: 3, size: 12000, options: { slip: 0.5 }, validation: 0.03 }
  test: { env: arithmetic, difficulty: 3, size: 400, split: test }
stages:
  - { kind: curate, data: train, decontaminate: [test] }
  - { kind: distill, data: train, steps: 1200, batchSize: 32, learningRate: 3e-3, warmup: 30, decay: cosine }
  - { kind: rl, data: train, steps: 9, snapshotEvery: 1, prompts: 16, samples: 8, maxTokens: 20, learningRate: 1e-4 }
  - { kind: extrapolate, method: relex, factors: [2, 4, 6.67] }
  - { kind: evaluate, data: [test], samples: 4, maxTokens: 20 }
