"""TRL's side of `grpo`, and of `gpu`."""

import hashlib
import json
import time

import torch
import transformers
import trl
from datasets import Dataset
from peft import LoraConfig
from turns import await_turn, read_job, report

# This option's name depends on the release of transformers.
CHECKPOINTING = (
    "activation_checkpointing" if hasattr(trl.GRPOConfig, "activation_checkpointing") else "gradient_checkpointing"
)
ON_THE_CPU = {"use_cpu": True, "bf16": False, "model_init_kwargs": {"dtype": "float32", "attn_implementation": "sdpa"}}


def now():
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def text_hash(completions, **_):
    digests = [hashlib.sha256(turn["content"].encode()).digest() for [turn] in completions]
    return [int.from_bytes(digest[:4], "big") / 2**32 for digest in digests]


def math(completions, answer, **_):
    from math_verify import parse, verify

    return [
        float(verify(parse(gold), parse(turn["content"]))) for [turn], gold in zip(completions, answer, strict=True)
    ]


class TimedTrainer(trl.GRPOTrainer):
    def _generate_and_score_completions(self, inputs):
        began = now()
        batch = super()._generate_and_score_completions(inputs)
        groups = batch["advantages"].view(-1, job["samples"])
        steps.append(
            {
                "sampleSeconds": now() - began,
                "learnSeconds": 0,
                "promptTokens": int(batch["prompt_mask"].sum()),
                "tokens": int(batch["completion_mask"].sum()),
                "signal": float(groups.ne(0).any(dim=1).float().mean()),
            }
        )
        return batch


class Turns(transformers.TrainerCallback):
    def on_train_begin(self, *_, **__):
        await_turn()

    def on_step_begin(self, *_, **__):
        self.began = now()

    def on_step_end(self, *_, **__):
        steps[-1]["learnSeconds"] = now() - self.began - steps[-1]["sampleSeconds"]
        await_turn()


job = read_job()
steps: list[dict] = []
torch.set_num_threads(job["threads"])
transformers.logging.disable_progress_bar()
with open(job["data"], encoding="utf-8") as file:
    rows = [json.loads(line) for line in file]
dataset = Dataset.from_list(
    [
        {"prompt": [{"role": "user", "content": row["question"]}], "answer": row["answer"].split("####")[-1].strip()}
        for row in rows
    ]
)
config = trl.GRPOConfig(
    output_dir=job["scratch"],
    max_steps=job["steps"],
    num_generations=job["samples"],
    max_completion_length=job["maxTokens"],
    per_device_train_batch_size=job["microBatch"],
    gradient_accumulation_steps=job["prompts"] * job["samples"] // job["microBatch"],
    learning_rate=job["learningRate"],
    lr_scheduler_type="constant",
    beta=0.0,
    shuffle_dataset=False,
    **{CHECKPOINTING: False},
    save_strategy="no",
    logging_strategy="no",
    report_to="none",
    disable_tqdm=True,
    **(ON_THE_CPU | job["settings"]),
)
trainer = TimedTrainer(
    model=job["model"],
    args=config,
    train_dataset=dataset,
    reward_funcs=math if job["reward"] == "math" else text_hash,
    peft_config=job["rank"] and LoraConfig(r=job["rank"], lora_alpha=2 * job["rank"], target_modules="all-linear"),
    callbacks=[Turns()],
)
trainer.remove_callback(transformers.PrinterCallback)
trainer.train()
versions = {package.__name__: package.__version__ for package in (trl, transformers, torch)}
report({"steps": steps, "versions": versions})
