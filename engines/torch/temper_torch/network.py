"""A transformers model, as a function from sequences to the logprobs of their targets."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from .attention import IMPLEMENTATION, Attend, PackedAttention
from .head import Details, Targets, target_logprobs
from .packing import Integers, Sequence, pack, pad
from .runtime import GIB, Runtime

# Beyond this, a block keeps only its input for the backward pass, and computes the rest again.
ACTIVATION_BYTES = 4 * GIB
# About what a block keeps for each token, in multiples of the model's width.
ACTIVATIONS_PER_WIDTH = 32


def _recomputing(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*args, **kwargs)
    return checkpoint(partial(forward, **kwargs), *args, use_reentrant=False, preserve_rng_state=False)


class Network(nn.Module):
    """The root for FSDP, so the output head runs within its forward pass."""

    def __init__(self, model: Any, runtime: Runtime) -> None:
        super().__init__()
        self.model: Any = model
        self.runtime = runtime
        self.is_packed = model.config._attn_implementation == IMPLEMENTATION
        self.vocabulary: int = len(model.get_output_embeddings().weight)
        self.width: int = model.get_input_embeddings().weight.shape[1]
        self.blocks = [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]

    def tensor(self, values: Integers) -> Tensor:
        return torch.from_numpy(values).to(self.runtime.device)

    def hidden(self, tokens: Integers, positions: Integers, attend: Attend) -> Tensor:
        """For a packed family: what the output head reads, in a row for each token of [batch, tokens]."""
        inputs = {"input_ids": self.tensor(tokens), "position_ids": self.tensor(positions)}
        output: Tensor = self.model.base_model(**inputs, use_cache=False, attend=attend).last_hidden_state
        return output.flatten(0, 1)

    def forward(self, sequences: list[Sequence], details: Details) -> Tensor:
        """No token after the last target's context is computed."""
        contexts = [each["tokens"][: max(each["positions"])] for each in sequences]
        if self.is_packed:
            packing = pack(contexts, [each["sharedPrefix"] for each in sequences])
            self._fit_activations(len(packing.tokens))
            attend = PackedAttention(packing, self.runtime.device)
            x, rows = self.hidden(packing.tokens[None], packing.positions[None], attend), packing.rows
            head = self.model.get_output_embeddings()
            weight, bias = head.weight, head.bias
        else:
            tokens = pad([np.asarray(context) for context in contexts])
            self._fit_activations(tokens.size)
            x = self.model(input_ids=self.tensor(tokens), use_cache=False).logits.flatten(0, 1)
            rows, weight, bias = list(np.arange(tokens.size).reshape(tokens.shape)), None, None
        return target_logprobs(x, weight, bias, self._targets(sequences, rows), details)

    def _targets(self, sequences: list[Sequence], rows: list[Integers]) -> Targets:
        return Targets(
            np.concatenate([own[np.asarray(each["positions"]) - 1] for each, own in zip(sequences, rows, strict=True)]),
            np.concatenate([each["targets"] for each in sequences]),
            np.concatenate([np.resize(each["temperature"], len(each["targets"])) for each in sequences]),
            self.runtime.device,
        )

    def _fit_activations(self, tokens: int) -> None:
        """The last blocks keep theirs, which are freed by the time that the first are computed again."""
        kept = ACTIVATION_BYTES // (tokens * self.width * ACTIVATIONS_PER_WIDTH * self.runtime.dtype.itemsize)
        for later, block in enumerate(reversed(self.blocks)):
            vars(block).pop("forward", None)
            if later >= kept:
                vars(block)["forward"] = partial(_recomputing, block.forward)
