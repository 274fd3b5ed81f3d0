# yaml-language-server: $schema=recipe.schema.json
# A real model and real data through all five stages, cut down to minutes on a CPU.
# It shows that the stages work together. To learn anything, take a larger model, drop the limits and raise the steps.
# With the data on disk: --set datasets.train.path=TRAIN --set datasets.test.path=TEST --set datasets.whole-test.path=TEST
name: gsm8k
seed: 1
model: HuggingFaceTB/SmolLM2-135M-Instruct
chat: { system: 'Solve the problem step by step. End with "#### " and the number.' }
lora: { rank: 16 }
datasets:
  train: { path: "hf://datasets/openai/gsm8k/main/train-*.parquet", verifier: math, validation: 0.05 }
  test: { path: "hf://datasets/openai/gsm8k/main/test-*.parquet", verifier: math, limit: 16 }
  # Decontamination looks at every test problem, not only those that are scored.
  whole-test: { path: "hf://datasets/openai/gsm8k/main/test-*.parquet" }
stages:
  - { kind: curate, data: train, decontaminate: [whole-test], maxPromptTokens: 96 }
  - { kind: distill, data: train, steps: 8, batchSize: 4, maxLength: 256, learningRate: 5e-4 }
  - { kind: rl, data: train, steps: 4, prompts: 4, samples: 8, maxTokens: 96, temperature: 0.7, learningRate: 1e-4 }
  - { kind: extrapolate, method: relex, factors: [2], limit: 8, samples: 2, maxTokens: 96, temperature: 0.7 }
  - { kind: evaluate, data: [test], samples: 2, maxTokens: 128, temperature: 0.7, greedy: false, probe: false }
