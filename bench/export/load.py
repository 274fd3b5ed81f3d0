"""Loads each export as its user would, and prints its logprobs of the given tokens, computed in fp32."""

import json
import sys
from pathlib import Path

import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer


def load(folder: Path) -> torch.nn.Module:
    if (folder / "adapter_config.json").exists():
        return AutoPeftModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model, loading = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    if any(loading.values()):
        sys.exit(f"{folder.name} does not load cleanly: {loading}")
    return model


@torch.no_grad()
def measure(folder: Path, job: dict) -> dict:
    model, tokenizer = load(folder).eval(), AutoTokenizer.from_pretrained(folder)
    logprobs, same_ids = [], True
    for sequence, prompt in zip(job["sequences"], job["prompts"], strict=True):
        tokens, positions = sequence["tokens"], sequence["positions"]
        ids = tokenizer.apply_chat_template(prompt, add_generation_prompt=True, return_dict=False)
        same_ids &= ids == tokens[: positions[0]]
        scores = model(torch.tensor([tokens])).logits[0].log_softmax(-1)
        logprobs += [scores[position - 1, tokens[position]].item() for position in positions]
    return {"logprobs": logprobs, "sameIds": same_ids}


if __name__ == "__main__":
    scratch = Path(sys.argv[1])
    job = json.loads((scratch / "job.json").read_text())
    print(json.dumps({form: measure(scratch / form, job) for form in job["forms"]}))
