# yaml-language-server: $schema=recipe.schema.json
# A teacher and a judge in each stage that can use one. It needs endpoints of those two names: see docs/judges.md.
#   temper run judged --endpoints endpoints.yaml
# It shows that the stages work together, and is too short to learn much.
name: judged
seed: 1
model: HuggingFaceTB/SmolLM2-135M-Instruct
chat: { system: 'Answer in one or two sentences, and put the result in \boxed{}.' }
lora: { rank: 16 }
datasets:
  train: { env: arithmetic, difficulty: 3, size: 64, options: { question: 'What is {sum}?' }, verifier: tinyv }
  # The rule alone scores the test, so that exploiting the judge cannot look like learning.
  test: { env: arithmetic, difficulty: 3, size: 32, split: test, options: { question: 'What is {sum}?' }, verifier: math }
stages:
  - { kind: curate, data: train, decontaminate: [test], steps: [duplicates, label-audit, { name: verifier-audit, size: 8 }] }
  - { kind: distill, data: train, teacher: { endpoint: teacher }, methods: [rejection-filter], steps: 8, batchSize: 4, maxTokens: 96 }
  - { kind: rl, data: train, methods: [reasoning-arena], steps: 4, prompts: 4, samples: 4, maxTokens: 64, learningRate: 1e-4 }
  - { kind: evaluate, data: [test], samples: 2, maxTokens: 64, greedy: false, probe: false }
