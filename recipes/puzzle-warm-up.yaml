# yaml-language-server: $schema=recipe.schema.json
# Warm up on worked Knights and Knaves puzzles, then RL on only 100 maths problems. The stage `cold` is the control: the
# same RL with no warm-up. The traces are a solver's, where the paper's came from a large reasoning model (see `teacher`).
# It needs a GPU and the hub. It has had only a dry run, with a substitute model and data.
name: puzzle-warm-up
seed: 1
model: Qwen/Qwen2.5-0.5B-Instruct
chat: { system: 'Think step by step. End with "#### " and the answer.' }
lora: { rank: 32 }
datasets:
  puzzles: { env: knights-knaves, difficulty: 2, size: 5000 }
  few: { path: "hf://datasets/openai/gsm8k/main/train-*.parquet", verifier: math, limit: 100 }
  test: { path: "hf://datasets/openai/gsm8k/main/test-*.parquet", verifier: math }
stages:
  - { kind: rl, name: cold, data: few, steps: 100, prompts: 16, samples: 8, maxTokens: 512, cutOff: wrong }
  - { kind: distill, name: warm-up, from: base, data: puzzles, epochs: 1, batchSize: 16, maxLength: 2048, warmup: 10, decay: cosine }
  - { kind: rl, data: few, steps: 100, prompts: 16, samples: 8, maxTokens: 512, cutOff: wrong }
  - { kind: evaluate, data: [test], samples: 4 }
  - { kind: evaluate, name: against-cold, data: [test], models: [cold, rl], samples: 4, greedy: false, probe: false }
