"""The engine against transformers' own forward pass and autograd, in fp32 and one sequence at a time."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

from temper_torch.packing import Sequence
from temper_torch.uniforms import uniforms_at

from .driver import POLICY, Driver, Floats, weights_of

SEED = 1
# Bounds on the logprobs' gap and on the gradient's relative error. In fp32 only the order of summation differs. bf16
# keeps 8 significant bits of each activation.
BOUNDS = {"fp32": (1e-3, 1e-3), "bf16": (0.25, 0.1)}


def _reference(driver: Driver, sequences: list[Sequence]) -> tuple[Floats, list[Tensor], float]:
    """The reference's logprobs and gradient, and a check of the sampling: the largest distance from a draw's uniform
    number to the drawn token's interval of the CDF."""
    model: Any = AutoModelForCausalLM.from_pretrained(driver.folder, dtype=torch.float32, attn_implementation="eager")
    model.to(driver.device)
    chosen, outside = [], 0.0
    for index, sequence in enumerate(sequences):
        tokens = torch.tensor(sequence["tokens"], device=driver.device)
        steps, targets = np.arange(len(sequence["targets"])), np.asarray(sequence["targets"])
        logprobs = model(tokens[None, :-1], use_cache=False, logits_to_keep=len(steps)).logits[0].log_softmax(1)
        of_targets = logprobs.gather(1, tokens[-len(steps) :, None])[:, 0]
        (-of_targets * of_targets.new_tensor(weights_of(sequence))).sum().backward()
        chosen.append(of_targets.detach().cpu().numpy())
        probs = logprobs.detach().cpu().double().exp().numpy()
        above, uniforms = probs.cumsum(1)[steps, targets], uniforms_at(SEED + index, steps)
        outside = max(outside, (uniforms - above).max(), (above - probs[steps, targets] - uniforms).max())
    return np.concatenate(chosen), [parameter.grad.cpu() for parameter in model.parameters()], float(outside)


def _relative_error(driver: Driver, expected: list[Tensor]) -> float:
    optimizer = driver.commands.models[POLICY].optimizer
    assert optimizer and optimizer.pending
    errors = sum(float((optimizer.pending[i].cpu() - each).square().sum()) for i, each in enumerate(expected))
    return math.sqrt(errors / sum(float(each.square().sum()) for each in expected))


def conformance(drivers: dict[str, Driver]) -> Iterator[tuple[str, float, float]]:
    """Yields each check's name, its measured value and its upper bound."""
    for precision, driver in drivers.items():
        logprob_bound, gradient_bound = BOUNDS[precision]
        driver.open()
        sampled = driver.sample([driver.size.prompt, 7, driver.size.prompt // 2], [12, 40, 25], 2, SEED)
        logprobs, gradient, outside = _reference(driver, sampled.sequences)
        trained = driver.accumulate(sampled.sequences, 4)
        yield (
            f"{precision}: sampler's logprobs, largest gap",
            float(abs(sampled.logprobs - logprobs).max()),
            logprob_bound,
        )
        yield f"{precision}: trainer's logprobs, largest gap", float(abs(trained - logprobs).max()), logprob_bound
        yield f"{precision}: gradient, relative error", _relative_error(driver, gradient), gradient_bound
        if precision == "fp32":
            yield "fp32: draws, largest distance from the inverse CDF", outside, 1e-4
        driver.close()
