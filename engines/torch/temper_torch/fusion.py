"""Fuses a block's norms, rotations, activations and sums with torch.compile, to the same bits in every process."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

# Each of these would otherwise choose among kernels by timing them.
UNTIMED = {
    "deterministic": True,
    "shape_padding": False,
    "max_autotune": False,
    "coordinate_descent_tuning": False,
    "triton.autotune_pointwise": False,
}
# For each size of pass, with and without gradients and adapter, for each kind of layer of each open model.
MOST_COMPILATIONS = 4096


def fused(block: nn.Module) -> Callable[..., Any]:
    """The block's forward pass, compiled once for each shape."""
    # Past its limit the compiler would run a block uncompiled, which rounds otherwise.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = MOST_COMPILATIONS
    torch._dynamo.config.fail_on_recompile_limit_hit = True
    for name, module in block.named_modules():
        # While learning, each expert gets as many tokens as the router sends it.
        if name.endswith("experts"):
            vars(module)["forward"] = torch.compiler.disable(module.forward)
    return torch.compile(block.forward, dynamic=False, options=dict(UNTIMED))
