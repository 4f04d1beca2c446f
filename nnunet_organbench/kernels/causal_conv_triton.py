"""`causal_conv_silu` in Triton, in one pass each way.

A program takes tiles of `_ROWS` tokens by `_COLUMNS` channels. It loads a tile once for each delay,
and the cache serves all but the first. No sum uses atomics, so results repeat.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

_ROWS, _COLUMNS = tl.constexpr(8), tl.constexpr(64)  # with four warps, 16 bytes for each thread
_MOST_TILES = 64  # in one program
_PROGRAMS = 1024  # Each takes one tile until a sample has this many.


@triton.jit
def _columns() -> tl.tensor:
    return tl.program_id(1) * _COLUMNS + tl.arange(0, _COLUMNS)[None, :]


@triton.jit
def _tile(start: int, tokens: int, channels: int) -> tuple[tl.tensor, ...]:
    """The offsets of the tile that begins at token `start`, and which of them exist."""
    rows = tl.arange(0, _ROWS)[:, None]
    first = (tl.program_id(2).to(tl.int64) * tokens + start) * channels
    real = (start + rows >= 0) & (start + rows < tokens) & (_columns() < channels)
    return first + (rows * channels + _columns()), real


@triton.jit
def _load(x: tl.tensor, start: int, tokens: int, channels: int) -> tl.tensor:
    at, real = _tile(start, tokens, channels)
    return tl.load(x + at, real, 0.0)


@triton.jit
def _weights(
    taps: tl.tensor, bias: tl.tensor, channels: int, LENGTH: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """The taps, then the bias."""
    weights: tl.tuple = ()
    for tap in tl.static_range(LENGTH):
        weights += (tl.load(taps + tap * channels + _columns(), _columns() < channels, 0.0),)
    return weights, tl.load(bias + _columns(), _columns() < channels, 0.0)


@triton.jit
def _forward(
    x: tl.tensor, taps: tl.tensor, bias: tl.tensor, y: tl.tensor,
    tokens: int, channels: int, span: int, LENGTH: tl.constexpr,
) -> None:  # fmt: skip
    weights, level = _weights(taps, bias, channels, LENGTH)
    for start in range(tl.program_id(0) * span, (tl.program_id(0) + 1) * span, _ROWS):
        total = level
        for tap in tl.static_range(LENGTH):
            total += weights[tap] * _load(x, start + (tap + 1 - LENGTH), tokens, channels)
        at, real = _tile(start, tokens, channels)
        tl.store(y + at, total * tl.sigmoid(total), real)


@triton.jit
def _backward(
    x: tl.tensor, taps: tl.tensor, bias: tl.tensor, dy: tl.tensor, dx: tl.tensor, shares: tl.tensor,
    tokens: int, channels: int, span: int, LENGTH: tl.constexpr,
) -> None:  # fmt: skip
    """Write `dx`, and this program's share of the gradients of the taps and then the bias."""
    weights, level = _weights(taps, bias, channels, LENGTH)
    sums = (tl.zeros([_ROWS, _COLUMNS], tl.float32),) * (LENGTH + 1)
    for start in range(tl.program_id(0) * span, (tl.program_id(0) + 1) * span, _ROWS):
        window: tl.tuple = ()
        for shift in tl.static_range(1 - LENGTH, LENGTH):
            window += (_load(x, start + shift, tokens, channels),)
        gradient = tl.zeros_like(sums[0])
        updated: tl.tuple = ()
        for tap in tl.static_range(LENGTH):  # The output that takes this tile through `tap`.
            total = level
            for other in tl.static_range(LENGTH):
                total += weights[other] * window[LENGTH - 1 - tap + other]
            opening = tl.sigmoid(total)
            dtotal = _load(dy, start + (LENGTH - 1 - tap), tokens, channels)
            dtotal *= opening * (1 + total * (1 - opening))
            gradient += dtotal * weights[tap]
            updated += (sums[tap] + dtotal * window[LENGTH - 1],)
        sums = updated + (sums[LENGTH] + dtotal,)  # noqa: RUF005 (Triton cannot unpack)
        at, real = _tile(start, tokens, channels)
        tl.store(dx + at, gradient, real)
    first = (tl.program_id(2) * tl.num_programs(0) + tl.program_id(0)) * (LENGTH + 1)
    for tap in tl.static_range(LENGTH + 1):
        share = tl.sum(sums[tap], 0, keep_dims=True)
        tl.store(shares + (first + tap) * channels + _columns(), share, _columns() < channels)


def _plan(x: Tensor, taps: Tensor) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The grid, and the sizes that both kernels take."""
    batch, tokens, channels = x.shape
    span = _ROWS.value * min(_MOST_TILES, triton.cdiv(tokens, _ROWS.value * _PROGRAMS))
    grid = triton.cdiv(tokens, span), triton.cdiv(channels, _COLUMNS.value), batch
    return grid, (tokens, channels, span, len(taps))


def forward(x: Tensor, taps: Tensor, bias: Tensor) -> Tensor:
    y = torch.empty_like(x)
    grid, sizes = _plan(x, taps)
    _forward[grid](x, taps, bias, y, *sizes)
    return y


def backward(x: Tensor, taps: Tensor, bias: Tensor, dy: Tensor) -> list[Tensor]:
    dx = torch.empty_like(x)
    grid, sizes = _plan(x, taps)
    shares = x.new_empty(grid[2] * grid[0], len(taps) + 1, x.shape[2])
    _backward[grid](x, taps, bias, dy, dx, shares, *sizes)
    return [dx, shares[:, :-1].sum(0), shares[:, -1].sum(0)]
