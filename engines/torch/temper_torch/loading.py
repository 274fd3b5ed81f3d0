"""Reads a model folder with transformers."""

import os
import tempfile
from typing import Any

import torch
import transformers
from torch import nn
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig

from .attention import IMPLEMENTATION
from .errors import InputError

# Families that can run on packed sequences: only attention mixes tokens, it gets its sliding window as an argument and
# needs no mask, and the logits come straight from a linear layer.
# A test compares each with transformers' own forward pass.
PACKED_FAMILIES = frozenset(
    {
        *("gemma", "gemma3_text", "gpt2", "llama", "mistral", "mixtral", "olmo2", "olmo3"),
        *("phi", "phi3", "qwen2", "qwen3", "qwen3_moe", "smollm3", "starcoder2"),
    }
)
_NOT_PACKED_WITH = ("final_logit_softcapping", "attn_logit_softcapping", "use_bidirectional_attention")

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def _attention_for(config: Any, model_class: Any) -> str:
    # LongRoPE chooses its frequencies by the longest sequence in the batch, so such a model is not packed.
    by_batch = "longrope" in str(getattr(config, "rope_parameters", ""))
    unusual = by_batch or any(getattr(config, key, None) for key in _NOT_PACKED_WITH)
    if config.model_type in PACKED_FAMILIES and not unusual:
        return IMPLEMENTATION
    is_capped = getattr(config.get_text_config(), "attn_logit_softcapping", None)
    return "sdpa" if model_class._supports_sdpa and not is_capped else "eager"


def read_model(folder: str, dtype: torch.dtype, scratch: str) -> Any:
    """On the CPU, frozen, and without any adapter that the folder holds."""
    with tempfile.TemporaryDirectory(dir=scratch) as bare:
        for name in os.listdir(folder):
            if name == "config.json" or (".safetensors" in name and not name.startswith("adapter_")):
                os.symlink(os.path.join(folder, name), os.path.join(bare, name))
        try:
            config = AutoConfig.from_pretrained(bare, trust_remote_code=False)
            model_class = MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
        except (KeyError, ValueError) as error:
            raise InputError(
                f"{folder}: transformers {transformers.__version__} cannot load this as a causal language model "
                f"without remote code, which is never run. {str(error).splitlines()[0].replace(bare, folder)}"
            ) from error
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            bare,
            dtype=dtype,
            attn_implementation=_attention_for(config, model_class),
            trust_remote_code=False,
            use_safetensors=True,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    # transformers would fill these in at random.
    unfit = sorted([*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])])
    if unfit:
        raise InputError(f"{folder}: config.json calls for a tensor {unfit[0]}, but there is none of its shape.")
    for module in model.modules():
        # The padding token often ends a turn as well, and nn.Embedding would give it no gradient.
        if isinstance(module, nn.Embedding):
            module.padding_idx = None
        # Dynamic RoPE changes only beyond the model's context, but waits for the device at every pass to find that out.
        if getattr(module, "rope_type", None) == "dynamic":
            module.rope_type = "default"
    return model.eval().requires_grad_(False)
