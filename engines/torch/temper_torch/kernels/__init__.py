"""The engine's own kernels: Triton's on a GPU, and on a CPU their twins in plain PyTorch.

In all of them a row's result depends on no other row, and not on its place in the batch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

# Tokens in a page of the KV cache. Page 0 holds zeros, and is never given out.
PAGE = 16


@dataclass
class Spans:
    """The tokens of one forward pass: spans of equal size, each of consecutive tokens of one slot. All are int32.

    A slot's positions below its boundary lie in its prompt's pages, which other slots may share. Those from the
    boundary on begin in a new page, so a shared page is never written by an answer.
    """

    pages: Tensor  # [slots, most pages]
    boundaries: Tensor  # [slots]
    slots: Tensor  # [spans]
    starts: Tensor  # [spans], the position of the first token
    counts: Tensor  # [spans], the tokens that are not padding


@dataclass
class Draws:
    """One entry for each row. A temperature of zero is greedy, and a top-k of zero is no limit."""

    temperatures: Tensor
    top_k: Tensor
    top_p: Tensor
    uniforms: Tensor


class PagedAttention(Protocol):
    def __call__(
        self, cache: Tensor, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        """Stores the keys and values in one layer's cache, and attends to it. Padding gets zeros.

        The cache is [2, key heads, pages x PAGE, head width], and the others are [tokens, heads, head width].
        """


@dataclass
class Kernels:
    attention: Callable[[Spans], PagedAttention]
    # logits [rows, vocabulary] -> each row's token, its logprob, and the row's entropy
    draw: Callable[[Tensor, Draws], tuple[Tensor, Tensor, Tensor]]
    # logits, temperatures -> each row's logsumexp and entropy, after temperature
    normalise: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
    # logits, temperatures, logsumexps, scales -> each row's probabilities times its scale. It may overwrite the logits.
    scaled_probs: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
    # x [rows, inputs], weight [outputs, inputs] -> x @ weight.T, with every row summed in the same order
    ordered_product: Callable[[Tensor, Tensor], Tensor]


def triton_kernels() -> Kernels:
    from .attention import TritonAttention
    from .logits import draw, normalise, scaled_probs
    from .product import ordered_product

    return Kernels(TritonAttention, draw, normalise, scaled_probs, ordered_product)


def twin_kernels() -> Kernels:
    from . import twins

    return Kernels(twins.TwinAttention, twins.draw, twins.normalise, twins.scaled_probs, twins.ordered_product)
