"""Logprobs of chosen tokens, and their gradient, with only a chunk of the logits in memory at a time."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .packing import Integers
from .products import project

# In logits. The CPU's chunk stays small enough for the allocator to reuse.
CHUNK = {"cpu": 2**23, "cuda": 2**27}
KEPT_FOR_BACKWARD = 2**27


class Details:
    """Receives what is reported beside the logprobs. It is no dataclass, which FSDP might copy on the way in."""

    def __init__(self, top: int) -> None:
        self.top = top
        self.entropies: list[Tensor] = []
        self.top_tokens: list[Tensor] = []
        self.top_logprobs: list[Tensor] = []


class Targets:
    """Targets that agree in row and temperature share a distribution. They are held in the order of those."""

    def __init__(self, rows: Integers, tokens: Integers, temperatures: Any, device: torch.device) -> None:
        bits = np.where(temperatures == 0, 1, temperatures).astype(np.float32).view(np.int32)
        keys, owners = np.unique(rows << 32 | bits, return_inverse=True)
        order = np.argsort(owners, kind="stable")
        self._owners = owners[order]
        self.are_tempered = bool((bits != np.float32(1).view(np.int32)).any())
        self.rows, self.temperatures, self.owners, self.tokens, self.given_order = (
            torch.from_numpy(each).to(device)
            for each in (
                keys >> 32,
                keys.astype(np.int32).view(np.float32),
                self._owners,
                tokens[order],
                order.argsort(),
            )
        )

    def chunks(self, vocabulary: int) -> list[tuple[slice, slice]]:
        """Distributions, and the targets that belong to them."""
        size = max(1, CHUNK[self.rows.device.type] // vocabulary)
        edges = np.arange(0, len(self.rows) + size, size)
        firsts = np.searchsorted(self._owners, edges)
        return [(slice(edges[i], edges[i + 1]), slice(firsts[i], firsts[i + 1])) for i in range(len(edges) - 1)]


def _logprobs(x: Tensor, weight: Tensor | None, bias: Tensor | None, targets: Targets, chunk: slice) -> Tensor:
    logits = (x[chunk] if weight is None else project(x[chunk], weight, bias)).float()
    return (logits / targets.temperatures[chunk, None] if targets.are_tempered else logits).log_softmax(1)


class _Head(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor | None, bias: Tensor | None, targets: Targets, details: Details, keep: int
    ) -> Tensor:
        ctx.save_for_backward(x, weight, bias)
        ctx.targets, ctx.kept = targets, {}
        ctx.chunks = targets.chunks(x.shape[1] if weight is None else len(weight))
        chosen = []
        for index, (chunk, own) in enumerate(ctx.chunks):
            logprobs = _logprobs(x, weight, bias, targets, chunk)
            owners = targets.owners[own] - chunk.start
            chosen.append(logprobs[owners, targets.tokens[own]])
            if details.top:
                best = logprobs.topk(min(details.top, logprobs.shape[1]))
                details.top_tokens.append(best.indices[owners])
                details.top_logprobs.append(best.values[owners])
            probs = logprobs.exp()
            details.entropies.append(-logprobs.mul_(probs).sum(1)[owners])
            keep -= probs.numel()
            if keep >= 0:
                ctx.kept[index] = probs
        return torch.cat(chosen)

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias = ctx.saved_tensors
        targets: Targets = ctx.targets
        by_x = torch.empty_like(x)
        by_weight = torch.zeros_like(weight, dtype=torch.float32) if ctx.needs_input_grad[1] else None
        by_bias = torch.zeros_like(bias, dtype=torch.float32) if ctx.needs_input_grad[2] else None
        slopes = slopes / targets.temperatures[targets.owners]
        totals = slopes.new_zeros(len(x)).index_add_(0, targets.owners, slopes)
        for index, (chunk, own) in enumerate(ctx.chunks):
            probs = ctx.kept.pop(index) if index in ctx.kept else _logprobs(x, weight, bias, targets, chunk).exp_()
            cells = (targets.owners[own] - chunk.start, targets.tokens[own])
            by_logit = probs.mul_(-totals[chunk, None]).index_put_(cells, slopes[own], accumulate=True).to(x.dtype)
            by_x[chunk] = by_logit if weight is None else project(by_logit, weight.t())
            if by_weight is not None and x.dtype == torch.float32:
                by_weight.addmm_(by_logit.t(), x[chunk])
            elif by_weight is not None:
                by_weight += by_logit.t() @ x[chunk]
            if by_bias is not None:
                by_bias += by_logit.sum(0, dtype=torch.float32)
        return by_x, by_weight, by_bias, None, None, None


def target_logprobs(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, targets: Targets, details: Details
) -> Tensor:
    """In the targets' given order. `x` has a row for each token. Without `weight`, its rows are logits already."""
    keep = KEPT_FOR_BACKWARD if x.requires_grad else 0
    chosen: Tensor = _Head.apply(x.index_select(0, targets.rows), weight, bias, targets, details, keep)
    for parts in (details.entropies, details.top_tokens, details.top_logprobs):
        parts[:] = [torch.cat(parts)[targets.given_order]] if parts else []
    return chosen.index_select(0, targets.given_order)
