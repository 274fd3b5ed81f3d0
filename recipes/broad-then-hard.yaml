# yaml-language-server: $schema=recipe.schema.json
# RL on all problems with 8 answers each, then on a shrinking set of the hardest with 64 each (DRIVE).
# It uses the quickstart's toy, and needs no download. It has been run only as this toy.
name: broad-then-hard
seed: 1
model: { init: { layers: 2, width: 64, heads: 4, context: 64 } }
datasets:
  train: { env: arithmetic, difficulty: 3, size: 12000, options: { slip: 0.5 }, validation: 0.03 }
  test: { env: arithmetic, difficulty: 3, size: 400, split: test }
stages:
  - { kind: curate, data: train, decontaminate: [test] }
  - { kind: distill, data: train, steps: 1200, batchSize: 32, learningRate: 3e-3, warmup: 30, decay: cosine }
  - { kind: rl, name: broad, data: train, steps: 40, prompts: 16, samples: 8, maxTokens: 20, learningRate: 1e-4 }
  - kind: rl
    name: hard
    data: train
    steps: 24
    prompts: 16
    samples: 8
    maxTokens: 20
    learningRate: 5e-5
    # The first half of the steps measures 192 prompts, of which the hardest stay.
    methods: [{ name: hard-focus, survey: 0.5, sizes: [72, 50, 25], samples: 64 }]
  - { kind: evaluate, data: [test], samples: 4, maxTokens: 20 }
