"""Gives each chat template a tiny tokenizer, and records what transformers renders with it.

Usage: python reference.py TEMPLATES CONVERSATIONS.json OUTPUT
"""

import json
import re
import sys
from datetime import datetime
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

SPECIAL = re.compile(r"<[|｜][\w▁]+[|｜]?>|<\w+\|>|</?(?:think|tool_call)>|<\w+_of_\w+>|\[/?[A-Z_]{4,}\]")
# Extra stop tokens. A real model's generation config lists those of them that its template uses.
ENDS = ["<|return|>", "<|call|>", "<|eom_id|>"]
GLM_ENDS = ["<|user|>", "<|observation|>"]


def read_template(file: Path) -> str:
    """Reads a template, with its date fixed to the one that Temper gives every template."""
    day = datetime(2024, 7, 26)
    return re.sub(r"""strftime_now\(["'](.*?)["']\)""", lambda call: repr(day.strftime(call[1])), file.read_text())


def make_model(template: str, folder: Path) -> PreTrainedTokenizerFast:
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    specials = sorted(set(SPECIAL.findall(template)))
    core.add_special_tokens(["<bos>", "<eos>", *specials])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<bos>", eos_token="<eos>")
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    ends = ["<eos>", *(end for end in ENDS + (GLM_ENDS if "[gMASK]" in template else []) if end in specials)]
    (folder / "config.json").write_text(json.dumps({"eos_token_id": tokenizer.convert_tokens_to_ids(ends)}))
    return tokenizer


def record(tokenizer: PreTrainedTokenizerFast, marked: str | None, row: dict[str, Any]) -> dict[str, Any] | None:
    """None if the template refuses the row. `marked` is the same template with {% generation %} marks."""
    # gpt-oss has its own name for reasoning.
    messages = [
        {**turn, "thinking": turn["reasoning_content"]} if "reasoning_content" in turn else turn
        for turn in row["messages"]
    ]
    options = {"tools": row.get("tools"), **row.get("templateArgs", {})}
    try:
        prompt = tokenizer.apply_chat_template(messages[:-1], add_generation_prompt=True, tokenize=False, **options)
        whole = tokenizer.apply_chat_template(messages, tokenize=False, **options)
    except Exception:
        return None
    result: dict[str, Any] = {"prompt": prompt, "whole": whole}
    if marked:
        masked = tokenizer.apply_chat_template(
            messages, chat_template=marked, return_dict=True, return_assistant_tokens_mask=True, **options
        )
        if tokenizer.decode(masked["input_ids"]) == whole:
            result["mask"] = masked["assistant_masks"]
    return result


def with_text_arguments(row: dict[str, Any]) -> dict[str, Any]:
    """DeepSeek-V3's template takes the arguments of a call only as JSON text."""
    copy = json.loads(json.dumps(row))
    for call in (call for turn in copy["messages"] for call in turn.get("tool_calls", [])):
        call["function"]["arguments"] = json.dumps(call["function"]["arguments"], ensure_ascii=False)
    return copy


def main() -> None:
    templates, conversations, output = map(Path, sys.argv[1:])
    rows = json.loads(conversations.read_text())
    references = {}
    for file in sorted(templates.glob("*.jinja")):
        if file.stem.endswith("_training"):
            continue
        tokenizer = make_model(read_template(file), output / file.stem)
        twin = file.with_stem(f"{file.stem}_training")
        marked = read_template(twin) if twin.exists() else None
        references[file.stem] = {
            name: record(tokenizer, marked, row) or record(tokenizer, marked, with_text_arguments(row))
            for name, row in rows.items()
        }
    (output / "references.json").write_text(json.dumps(references))


if __name__ == "__main__":
    main()
