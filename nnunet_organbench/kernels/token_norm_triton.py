"""`token_norm` in Triton, in one pass each way. No sum uses atomics, so results repeat."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_TILE = 2048  # values; with four warps, 16 for each thread
_PROGRAMS = 2048  # that share the weights' gradients


@triton.jit
def _normalised(
    x: tl.tensor, tile: int, tokens: int, width: int, eps: float,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """A tile's offsets, which of them exist, its normalised values and reciprocal deviations."""
    row = tl.cast(tile, tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, COLUMNS)[None, :]
    at, real = row * width + column, (row < tokens) & (column < width)
    values = tl.load(x + at, real, 0.0).to(tl.float32)
    centred = tl.where(real, values - tl.sum(values, 1, keep_dims=True) / width, 0.0)
    rstd = tl.rsqrt(tl.sum(centred * centred, 1, keep_dims=True) / width + eps)
    return at, real, centred * rstd, rstd


@triton.jit
def _forward(
    x: tl.tensor, weight: tl.tensor, bias: tl.tensor, y: tl.tensor,
    tokens: int, width: int, eps: float, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    at, real, unit, _ = _normalised(x, tl.program_id(0), tokens, width, eps, ROWS, COLUMNS)
    column = tl.arange(0, COLUMNS)[None, :]
    scale = tl.load(weight + column, column < width, 0.0)
    tl.store(y + at, unit * scale + tl.load(bias + column, column < width, 0.0), real)


@triton.jit
def _backward(
    x: tl.tensor, weight: tl.tensor, dy: tl.tensor, dx: tl.tensor,
    dweights: tl.tensor, dbiases: tl.tensor,
    tokens: int, width: int, eps: float, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Write `dx`, and this program's share of the other two gradients."""
    column = tl.arange(0, COLUMNS)[None, :]
    scale = tl.load(weight + column, column < width, 0.0)
    dweight, dbias = tl.zeros([ROWS, COLUMNS], tl.float32), tl.zeros([ROWS, COLUMNS], tl.float32)
    for tile in range(tl.program_id(0), tl.cdiv(tokens, ROWS), tl.num_programs(0)):
        at, real, unit, rstd = _normalised(x, tile, tokens, width, eps, ROWS, COLUMNS)
        dout = tl.load(dy + at, real, 0.0).to(tl.float32)
        dweight += dout * unit
        dbias += dout
        dunit = dout * scale
        level, tilt = tl.sum(dunit, 1, keep_dims=True), tl.sum(dunit * unit, 1, keep_dims=True)
        tl.store(dx + at, (dunit - (level + tilt * unit) / width) * rstd, real)
    own = tl.program_id(0) * width + column
    tl.store(dweights + own, tl.sum(dweight, 0, keep_dims=True), column < width)
    tl.store(dbiases + own, tl.sum(dbias, 0, keep_dims=True), column < width)


def _plan(x: Tensor, eps: float) -> tuple[int, tuple[float, ...]]:
    """The number of tiles, and the last arguments of both kernels."""
    width = x.shape[-1]
    tokens, columns = x.numel() // width, triton.next_power_of_2(width)
    return triton.cdiv(tokens, _TILE // columns), (tokens, width, eps, _TILE // columns, columns)


def forward(x: Tensor, weight: Tensor, bias: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    y = torch.empty_like(x, dtype=dtype)
    tiles, sizes = _plan(x, eps)
    _forward[tiles,](x, weight, bias, y, *sizes)
    return y


def backward(x: Tensor, weight: Tensor, dy: Tensor, eps: float) -> list[Tensor]:
    dx = torch.empty_like(x)
    tiles, sizes = _plan(x, eps)
    dweights, dbiases = weight.new_empty(2, min(tiles, _PROGRAMS), len(weight))
    _backward[len(dweights),](x, weight, dy, dx, dweights, dbiases, *sizes)
    return [dx, dweights.sum(0), dbiases.sum(0)]
