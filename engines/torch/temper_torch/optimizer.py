"""AdamW over the master weights, with the gradient that is waiting for the next step."""

import math
from typing import TypedDict

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from .errors import InputError
from .files import FileLayout, open_checked, write_tensors
from .runtime import Runtime
from .weights import Weights

MOMENTS = (".exp_avg", ".exp_avg_sq")
# A smaller epsilon could underflow in fp32, and make 0 / (sqrt(0) + epsilon) NaN.
LEAST_EPSILON = 1e-30

# Keyed by the index of the master weight. A missing entry is a gradient of zero.
Gradient = dict[int, Tensor]


class AdamSettings(TypedDict):
    learningRate: float
    beta1: float
    beta2: float
    epsilon: float
    weightDecay: float
    maxGradNorm: float


def _add(total: Gradient, index: int, part: Tensor) -> None:
    total[index] = total[index].add_(part) if index in total else part.float().contiguous()


class Optimizer:
    def __init__(self, weights: Weights, layout: FileLayout, runtime: Runtime) -> None:
        self._weights, self._layout, self._runtime = weights, layout, runtime
        self._of_call: Gradient = {}
        self.pending: Gradient | None = None
        self._moments: list[list[Tensor]] = []
        self._steps = 0

    def collect(self) -> None:
        """Takes the gradients from the network. Call it after each backward pass, so that micro-batches sum in fp32."""
        for index, part in enumerate(self._weights.take_gradients()):
            if part is not None:
                _add(self._of_call, index, part)

    def keep(self) -> None:
        self.pending = self.pending or {}
        while self._of_call:
            _add(self.pending, *self._of_call.popitem())

    def abandon(self) -> None:
        self._weights.take_gradients()
        self._of_call = {}

    def step(self, settings: AdamSettings) -> tuple[float, bool]:
        pending, self.pending = self.pending, None
        if pending is None:
            return 0.0, False
        masters = self._weights.masters()
        gradients = [pending[i] if i in pending else torch.zeros_like(master) for i, master in enumerate(masters)]
        squares = torch.stack([gradient.square().sum() for gradient in gradients]).double().sum().item()
        norm = math.sqrt(sum(self._runtime.gather(squares)))
        if not math.isfinite(norm):
            return norm, False
        if 0 < settings["maxGradNorm"] < norm + 1e-6:
            for gradient in gradients:
                gradient.mul_(settings["maxGradNorm"] / (norm + 1e-6))
        self._moments = self._moments or [[torch.zeros_like(master) for master in masters] for _ in MOMENTS]
        # As in transformers' Trainer, biases and norms do not decay.
        for decays in (True, False):
            chosen = [i for i, master in enumerate(masters) if (master.dim() > 1) == decays and master.numel() > 0]
            columns = (masters, gradients, *self._moments)
            group_masters, group_gradients, firsts, seconds = ([column[i] for i in chosen] for column in columns)
            steps = [torch.full((), float(self._steps), device=self._runtime.device) for _ in chosen]
            adamw(
                group_masters,
                group_gradients,
                firsts,
                seconds,
                [],
                steps,
                fused=True,
                amsgrad=False,
                maximize=False,
                beta1=float(settings["beta1"]),
                beta2=float(settings["beta2"]),
                lr=float(settings["learningRate"]),
                weight_decay=float(settings["weightDecay"]) if decays else 0.0,
                eps=max(float(settings["epsilon"]), LEAST_EPSILON),
            )
        self._steps += 1
        self._weights.publish()
        return norm, True

    def _gathered(self, parts: list[Tensor], suffix: str = "") -> dict[str, Tensor]:
        """Gathers the shards into whole tensors on rank 0's CPU, one at a time."""
        tensors = {}
        for index, name in enumerate(self._weights.shapes):
            whole = self._weights.whole(index, parts[index])
            if self._runtime.rank == 0:
                tensors[name + suffix] = whole.cpu()
        return tensors

    def save(self, weights: str, optimizer: str | None) -> None:
        tensors = self._gathered(self._weights.masters())
        if self._runtime.rank == 0:
            write_tensors(weights, self._layout.to_file(tensors), "format", "pt")
        if optimizer is None:
            return
        tensors = {}
        for suffix, parts in zip(MOMENTS, self._moments, strict=False):
            tensors |= self._gathered(parts, suffix)
        if self._runtime.rank == 0:
            write_tensors(optimizer, tensors, "steps", str(self._steps))

    def load(self, weights: str, optimizer: str | None) -> None:
        """Checks both files before it changes anything."""
        shapes = self._weights.shapes
        read, steps = self._layout.reader(weights), 0
        if optimizer is not None:
            count = (open_checked(optimizer, {}).metadata() or {}).get("steps", "")
            if not count.isdigit():
                raise InputError(f"{optimizer} is not an optimizer's state.")
            steps = int(count)
            state = open_checked(optimizer, {name + each: shapes[name] for name in shapes for each in MOMENTS if steps})
        self.pending, self._moments, self._steps = None, [], steps
        masters = self._weights.masters()
        for index, name in enumerate(shapes):
            masters[index].copy_(self._weights.part(index, read(name).detach()))
        for suffix in MOMENTS if steps else ():
            parts = (self._weights.part(index, state.get_tensor(name + suffix)) for index, name in enumerate(shapes))
            self._moments.append(
                [torch.empty_like(like).copy_(part) for like, part in zip(masters, parts, strict=True)]
            )
        self._weights.publish()
