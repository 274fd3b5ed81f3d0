# yaml-language-server: $schema=recipe.schema.json
# A toy that needs no download: a new model learns to call a calculator for products of two-digit numbers.
# The warm-up teaches both ways to answer: three traces in ten call the calculator and copy its result, and the others
# state the product, which this model does not learn to work out. RL teaches it to choose the call.
name: calculator
seed: 1
model: { init: { layers: 2, width: 64, heads: 4, context: 96 } }
datasets:
  train:
    env: products
    size: 12000
    options: { calls: 0.3 }
    episode: { describeTools: false }
    validation: 0.02
  test: { env: products, size: 400, split: test, episode: { describeTools: false } }
stages:
  - { kind: distill, data: train, steps: 1300, batchSize: 32, learningRate: 3e-3, warmup: 30, decay: cosine }
  - { kind: rl, data: train, steps: 50, prompts: 8, samples: 8, maxTokens: 80, learningRate: 3e-4 }
  - { kind: evaluate, data: [test], models: [distill, rl], samples: 2, maxTokens: 80 }
