# yaml-language-server: $schema=recipe.schema.json
# A real model on a CPU: SmolLM2 sees a few correct worked sums, then RL teaches it to get them right.
name: smol-sums
seed: 1
model: HuggingFaceTB/SmolLM2-135M-Instruct
chat: { system: Add. }
lora: { rank: 16 }
datasets:
  train: { env: arithmetic, difficulty: 2, size: 2000, validation: 0.05 }
  test: { env: arithmetic, difficulty: 2, size: 200, split: test }
stages:
  - { kind: curate, data: train, decontaminate: [test] }
  - { kind: distill, data: train, steps: 30, batchSize: 16, learningRate: 1e-3, warmup: 3, microBatch: 16 }
  - { kind: rl, data: train, steps: 40, prompts: 8, samples: 8, maxTokens: 16, learningRate: 2e-4, microBatch: 32, cutOff: wrong }
  - { kind: extrapolate, method: relex, factors: [1.5, 2], samples: 2 }
  - { kind: evaluate, data: [test], models: [distill, rl, extrapolate], samples: 2, probe: false }
