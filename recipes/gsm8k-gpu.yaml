# yaml-language-server: $schema=recipe.schema.json
# Qwen2.5-1.5B on GSM8K: a short warm-up, DAPO, RELEX and evaluation, on every weight. It is sized for one GPU of 80 GB.
# It has had only a dry run, with a substitute model: the settings are a starting point, not a result.
# With several GPUs: --set engine.devices=4. With a smaller one: --set engine.memoryGiB=24 --set lora.rank=32, and ten
# times the learning rates.
name: gsm8k-gpu
seed: 1
model: Qwen/Qwen2.5-1.5B
engine: { kind: torch, precision: bf16, memoryGiB: 80, threads: 8 }
chat:
  system: 'Solve the problem step by step. End with "#### " and the number.'
  # The model's own template closes a turn with <|im_end|>, which a base model has not learnt to write.
  template: >-
    {% for m in messages %}{{ m.role | capitalize + ':\n' + m.content + (eos_token if m.role == 'assistant' else '\n\n')
    }}{% endfor %}{% if add_generation_prompt %}{{ 'Assistant:\n' }}{% endif %}
datasets:
  train: { path: "hf://datasets/openai/gsm8k/main/train-*.parquet", verifier: math, validation: 0.05 }
  test: { path: "hf://datasets/openai/gsm8k/main/test-*.parquet", verifier: math }
stages:
  - { kind: curate, data: train, decontaminate: [test] }
  - { kind: distill, name: warm-up, data: train, steps: 50, batchSize: 32, maxLength: 1024,
      learningRate: 1e-5, warmup: 5, decay: cosine }
  - { kind: rl, data: train, steps: 100, prompts: 32, samples: 8, maxTokens: 512,
      learningRate: 1e-6, warmup: 10, methods: [dapo, minibatches] }
  - { kind: extrapolate, method: relex, factors: [2, 4, 8], samples: 4, maxTokens: 512 }
  - { kind: evaluate, data: [test], samples: 4, maxTokens: 512 }
