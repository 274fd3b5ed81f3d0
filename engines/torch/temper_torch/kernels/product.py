"""A matrix product in Triton, for the shapes at which cuBLAS sums some rows in another order than others."""

import triton
import triton.language as tl
from torch import Tensor

TILE = 64


@triton.jit
def _product(
    x: tl.tensor,
    weight: tl.tensor,
    result: tl.tensor,
    rows: tl.tensor,
    outputs: tl.tensor,
    inputs: tl.tensor,
    output_stride: tl.tensor,
    input_stride: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    row = (tl.program_id(0) * TILE + tl.arange(0, TILE)).to(tl.int64)[:, None]
    column = (tl.program_id(1) * TILE + tl.arange(0, TILE)).to(tl.int64)[None, :]
    total = tl.zeros([TILE, TILE], tl.float32)
    for start in range(0, inputs, TILE):
        k = start + tl.arange(0, TILE)
        left = tl.load(x + row * inputs + k[None, :], mask=(row < rows) & (k < inputs)[None, :], other=0.0)
        at = weight + column * output_stride + k[:, None] * input_stride
        right = tl.load(at, mask=(column < outputs) & (k < inputs)[:, None], other=0.0)
        total = tl.dot(left, right, total, input_precision="ieee")
    tl.store(result + row * outputs + column, total, mask=(row < rows) & (column < outputs))


def ordered_product(x: Tensor, weight: Tensor) -> Tensor:
    rows, (outputs, inputs) = len(x), weight.shape
    result = x.new_empty(rows, outputs)
    grid = (triton.cdiv(rows, TILE), triton.cdiv(outputs, TILE))
    _product[grid](x.contiguous(), weight, result, rows, outputs, inputs, *weight.stride(), TILE, num_stages=3)
    return result
