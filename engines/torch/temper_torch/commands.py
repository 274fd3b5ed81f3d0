"""What engines/torch/engine.ts may ask of a rank. An engine call is several short commands, so that it can stop."""

import base64
import gc
import json
import os
import time
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .adapters import Lora, substituted
from .head import Details
from .model import Model
from .optimizer import AdamSettings, Optimizer
from .packing import FILLER, Sequence
from .runtime import Runtime
from .sampling import Prompt, Row, Use, sample

# The clock decides only where decoding pauses, never what it gives.
DECODE_SECONDS = 0.5


def _encoded(parts: list[Tensor]) -> str:
    return base64.b64encode(b"".join(part.detach().cpu().numpy().tobytes() for part in parts)).decode()


def _flat_scores(logprobs: list[Tensor], details: Details) -> dict[str, Any]:
    scores: dict[str, Any] = {"logprobs": _encoded(logprobs), "entropies": _encoded(details.entropies)}
    if details.top:
        scores["topTokens"] = [tokens for part in details.top_tokens for tokens in part.tolist()]
        scores["topLogprobs"] = _encoded(details.top_logprobs)
    return scores


class Commands:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.models: dict[int, Model] = {}
        self._forwarded: Tensor | None = None
        self._rows: list[Row] = []
        self._decoding: Iterator[None] = iter(())

    def _optimizer(self, model: int) -> Optimizer:
        optimizer = self.models[model].optimizer
        assert optimizer
        return optimizer

    def greet(self) -> dict[str, Any]:
        return {
            "build": f"torch {torch.__version__}, transformers {version('transformers')}, peft {version('peft')}",
            "gpu": torch.cuda.get_device_name() if self._runtime.is_gpu else None,
            "precision": self._runtime.precision,
            "pid": os.getpid(),
        }

    def probe(self) -> float:
        import peft  # noqa: F401

        ones = torch.ones(8, 8, dtype=self._runtime.dtype, device=self._runtime.device)
        return float((ones @ ones).sum())

    def count_tensors(self) -> int:
        """For tests. Garbage counts too, since a tensor in a cycle holds its memory until a collection."""
        return sum(issubclass(type(each), Tensor) for each in gc.get_objects())

    def open(self, model: int, folder: str, train: bool, lora: Lora | None = None) -> int:
        self.models[model] = Model(self._runtime, folder, train, lora)
        return self.models[model].network.vocabulary

    def close(self, model: int) -> None:
        del self.models[model]
        gc.collect()
        torch.cuda.empty_cache()

    def abandon(self) -> None:
        """Forgets the call in hand."""
        self._forwarded, self._rows, self._decoding = None, [], iter(())
        for model in self.models.values():
            if model.optimizer:
                model.optimizer.abandon()

    def begin_sampling(self, uses: list[dict[str, Any]], prompts: list[Prompt], rows: list[dict[str, int]]) -> None:
        self._rows = [Row(prompts[row["prompt"]], row["seed"]) for row in rows]
        used = [Use(self.models[use["model"]], use["adapter"], use["weight"]) for use in uses]
        self._decoding = sample(self._rows, used, self._runtime.cache_bytes)

    def decode(self) -> bool:
        """Returns whether every row is finished."""
        pause = time.monotonic() + DECODE_SECONDS
        with torch.no_grad():
            return all(time.monotonic() < pause for _ in self._decoding)

    def end_sampling(self) -> list[dict[str, Any]]:
        rows, self._rows = self._rows, []
        # The cache's block would otherwise be cut up by training, and a second one be allocated for the next call.
        torch.cuda.empty_cache()
        return [row.completion() for row in rows]

    def score(self, model: int, adapter: bool, top: int, sequences: list[Sequence]) -> dict[str, Any]:
        found, details = self.models[model], Details(top)
        sequences = [sequence for sequence in sequences if sequence["targets"]]
        with torch.no_grad(), substituted([] if adapter else found.without_adapter):
            return _flat_scores([found.network(sequences, details)] if sequences else [], details)

    def forward(self, model: int, sequences: list[Sequence]) -> dict[str, Any]:
        sequences, details = [sequence for sequence in sequences if sequence["targets"]], Details(0)
        logprobs = self._forwarded = self.models[model].network(sequences or [FILLER], details)
        return _flat_scores([logprobs], details) if sequences else _flat_scores([], Details(0))

    def backward(self, model: int, weights: str | None) -> None:
        """Of -sum(weight x logprob). Without weights, it only drops the forward pass."""
        logprobs, self._forwarded = self._forwarded, None
        assert logprobs is not None
        if weights is not None:
            given = np.frombuffer(base64.b64decode(weights), np.float32)
            logprobs.backward(logprobs.new_tensor(-given) if weights else torch.zeros_like(logprobs))
            self._optimizer(model).collect()

    def keep_gradient(self, model: int) -> None:
        self._optimizer(model).keep()

    def step(self, model: int, settings: AdamSettings) -> dict[str, Any]:
        norm, applied = self._optimizer(model).step(settings)
        return {"gradNorm": json.dumps(norm), "applied": applied}

    def save(self, model: int, weights: str, optimizer: str | None) -> None:
        self._optimizer(model).save(weights, optimizer)

    def load(self, model: int, weights: str, optimizer: str | None) -> None:
        self._optimizer(model).load(weights, optimizer)
