# yaml-language-server: $schema=recipe.schema.json
# JudgeRLVR: the model first learns only to tell its correct solutions from its wrong ones, and then RL teaches it to
# solve, with no length penalty. It needs a GPU and the hub. Its stages have been run on a toy, and never at this size.
name: judge-then-generate
seed: 1
model: Qwen/Qwen2.5-0.5B-Instruct
lora: { rank: 32 }
chat: { system: 'Think step by step, and put your final answer in \boxed{}.' }
datasets:
  train: { path: "hf://datasets/openai/gsm8k/main/train-*.parquet", verifier: math }
  test: { path: "hf://datasets/openai/gsm8k/main/test-*.parquet", verifier: math }
stages:
  - { kind: curate, data: train, decontaminate: [test] }
  - kind: rl
    name: judge
    data: train
    steps: 60
    prompts: 32
    maxTokens: 512
    methods: [{ name: rise, solve: false, pick: balanced }]
  - { kind: rl, name: generate, data: train, steps: 100, prompts: 32, maxTokens: 512 }
  - { kind: evaluate, data: [test], samples: 4, strategies: [{ name: self-verify-vote, samples: [4, 8] }] }
