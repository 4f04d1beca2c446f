"""Layer norm for prediction, many tokens to a program. Its twin is torch's own.

Torch gives each token a block of threads, most of them idle on narrow tokens, and under autocast
it copies the tokens to float32 and back.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

_TILE = 4096


@triton.jit
def _layer_norm(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    y: tl.tensor,
    eps: float,
    tokens: int,
    width: int,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, COLUMNS)[None, :]
    at, inside = rows * width + columns, (rows < tokens) & (columns < width)
    value = tl.load(x + at, inside, 0.0).to(tl.float32)
    centred = tl.where(inside, value - tl.sum(value, 1, keep_dims=True) / width, 0.0)
    rstd = tl.rsqrt(tl.sum(centred * centred, 1, keep_dims=True) / width + eps)
    scale = tl.load(weight + columns, columns < width)
    tl.store(y + at, centred * rstd * scale + tl.load(bias + columns, columns < width), inside)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    """Normalise the last axis in float32, and round once, to `dtype`."""
    x, width = x.contiguous(), x.shape[-1]
    y, tokens = torch.empty_like(x, dtype=dtype), x.numel() // width
    columns = triton.next_power_of_2(width)
    rows = max(1, _TILE // columns)
    _layer_norm[(triton.cdiv(tokens, rows),)](x, weight, bias, y, eps, tokens, width, rows, columns)
    return y
