# yaml-language-server: $schema=recipe.schema.json
# RL on maths, then on code, with a limit that grows and problems that get harder (AceReason-Nemotron). The paper's
# limits run from 8K to 32K tokens; these suit a small model. Truncated answers are masked at first, and count as wrong later.
# It needs a GPU, the hub and the sandbox. It has had only a dry run, with a substitute model and data.
name: staged-rl
seed: 1
model: Qwen/Qwen2.5-0.5B-Instruct
lora: { rank: 32 }
datasets:
  math:
    path: "hf://datasets/openai/gsm8k/main/train-*.parquet"
    verifier: math
    chat: &steps { system: 'Think step by step. End with "#### " and the number.' }
  math-test: { path: "hf://datasets/openai/gsm8k/main/test-*.parquet", verifier: math, chat: *steps }
  code: { path: "hf://datasets/google-research-datasets/mbpp/full/train-*.parquet", verifier: python }
  code-test: { path: "hf://datasets/google-research-datasets/mbpp/full/test-*.parquet", verifier: python }
stages:
  - { kind: curate, name: clean-math, data: math, decontaminate: [math-test] }
  - { kind: rl, name: math-short, data: math, steps: 100, prompts: 32, maxTokens: 256, methods: [overlong-filter] }
  # Keeps the problems that the model now solves sometimes, and at most six times in eight.
  - { kind: curate, name: hard-math, data: math, steps: [{ name: difficulty, max: 0.75, maxTokens: 512 }] }
  - { kind: rl, name: math-long, data: math, steps: 100, prompts: 32, maxTokens: 512, methods: [overlong-filter] }
  - { kind: curate, name: clean-code, data: code, decontaminate: [code-test] }
  - { kind: rl, name: code-short, data: code, steps: 40, prompts: 32, maxTokens: 768 }
  - { kind: rl, name: code-long, data: code, steps: 40, prompts: 32, maxTokens: 1024, cutOff: wrong }
  - { kind: evaluate, data: [math-test, code-test], models: [base, math-long, code-long], samples: 4 }
