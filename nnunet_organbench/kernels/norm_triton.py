"""`norm.norm_act` in Triton: one pass over the features to reduce, and one to apply.

A program takes tiles of ROWS voxels by COLUMNS channels. No sum uses atomics, so results repeat.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

_TILE = 2048  # values; with four warps, 16 for each thread
_WIDEST_TILE = 64
_ROWS_FOR_EACH_COLUMN = 128  # Taller tiles of one or two channels spill registers.
# Programs that share one sample's reduction: four for each multiprocessor of a large GPU.
_PARTS = 512
_MERGED_COLUMNS = 4


@triton.jit
def _columns(COLUMNS: tl.constexpr) -> tl.tensor:
    return tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def _tile(
    tile: int, voxels: int, channels: int, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """A tile's offsets, which of them exist, and which of its rows do."""
    rows, columns = tl.arange(0, ROWS)[:, None], _columns(COLUMNS)
    first = (tl.program_id(2).to(tl.int64) * voxels + tile * ROWS) * channels
    present = rows < voxels - tile * ROWS
    return first + (rows * channels + columns), present & (columns < channels), present


@triton.jit
def _pair(pair: tl.tensor, channels: int, COLUMNS: tl.constexpr) -> tuple[tl.tensor, ...]:
    """This program's part of both halves of `(2, samples, 1, channels)`."""
    columns = _columns(COLUMNS)
    first = pair + tl.program_id(2) * channels + columns
    second = first + tl.num_programs(2) * channels
    return tl.load(first, columns < channels, 0.0), tl.load(second, columns < channels, 0.0)


@triton.jit
def _constants(
    moments: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    eps: float,
    channels: int,
    COLUMNS: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """The mean, the reciprocal deviation, that times the weight, and the bias."""
    columns = _columns(COLUMNS)
    mean, variance = _pair(moments, channels, COLUMNS)
    rstd = tl.rsqrt(variance + eps)
    scale = rstd * tl.load(weight + columns, columns < channels, 0.0)
    return mean, rstd, scale, tl.load(bias + columns, columns < channels, 0.0)


@triton.jit
def _store_part(
    parts: tl.tensor, index: int, values: tl.tensor, channels: int, COLUMNS: tl.constexpr
) -> None:
    """Write this program's row of `parts[index]`, which is `(samples, programs, channels)`."""
    row = (index * tl.num_programs(2) + tl.program_id(2)) * tl.num_programs(0) + tl.program_id(0)
    columns = _columns(COLUMNS)
    tl.store(parts + row * channels + columns, values, columns < channels)


@triton.jit
def _merge(count: tl.tensor, mean: tl.tensor, squares: tl.tensor) -> tuple[tl.tensor, ...]:
    """Pool rows of counts, means and summed squared deviations (Chan et al., 1979)."""
    count = count.to(tl.float64)  # On air, the roundings of float32 would all add up.
    total = tl.sum(count, 0, keep_dims=True)
    pooled = tl.sum(count * mean, 0, keep_dims=True) / total
    apart = mean - pooled
    return total, pooled, tl.sum(squares + count * apart * apart, 0, keep_dims=True)


@triton.jit
def _partial_moments(
    x: tl.tensor,
    parts: tl.tensor,
    voxels: int,
    channels: int,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    count = tl.zeros((ROWS, 1), tl.float32)
    mean = tl.zeros((ROWS, COLUMNS), tl.float32)
    squares = tl.zeros((ROWS, COLUMNS), tl.float32)
    corner = tl.program_id(2).to(tl.int64) * voxels * channels + _columns(COLUMNS)
    origin = tl.load(x + corner, _columns(COLUMNS) < channels, 0.0).to(tl.float32)
    # Welford's update in every lane, measured from the first voxel.
    for tile in tl.range(tl.program_id(0), tl.cdiv(voxels, ROWS), tl.num_programs(0), num_stages=4):
        at, inside, present = _tile(tile, voxels, channels, ROWS, COLUMNS)
        value = tl.load(x + at, inside, 0.0).to(tl.float32) - origin
        count += present.to(tl.float32)
        apart = tl.where(present, value - mean, 0.0)
        mean += apart * (1 / tl.maximum(count, 1.0))
        squares += apart * (value - mean)
    total, pooled, spread = _merge(count, mean, squares)
    _store_part(parts, 0, tl.broadcast_to(total, pooled.shape), channels, COLUMNS)
    _store_part(parts, 1, pooled + origin, channels, COLUMNS)
    _store_part(parts, 2, spread, channels, COLUMNS)


@triton.jit
def _merged_moments(
    parts: tl.tensor,
    moments: tl.tensor,
    programs: int,
    channels: int,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    at, inside, present = _tile(0, programs, channels, ROWS, COLUMNS)
    apart = tl.num_programs(2) * programs * channels
    total, mean, squares = _merge(
        tl.load(parts + at, inside, present.to(tl.float64)),
        tl.load(parts + apart + at, inside, 0.0),
        tl.load(parts + 2 * apart + at, inside, 0.0),
    )
    _store_part(moments, 0, mean, channels, COLUMNS)
    _store_part(moments, 1, squares / total, channels, COLUMNS)


@triton.jit
def _forward(
    x: tl.tensor,
    moments: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    residual: tl.tensor | None,
    y: tl.tensor,
    eps: float,
    slope: float,
    voxels: int,
    channels: int,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    at, inside, _ = _tile(tl.program_id(0), voxels, channels, ROWS, COLUMNS)
    mean, _, scale, shift = _constants(moments, weight, bias, eps, channels, COLUMNS)
    value = (tl.load(x + at, inside).to(tl.float32) - mean) * scale + shift
    if residual is not None:
        value += tl.load(residual + at, inside).to(tl.float32)
    tl.store(y + at, tl.where(value > 0, value, value * slope), inside)


@triton.jit
def _backward(
    dy: tl.tensor,
    x: tl.tensor,
    moments: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    y: tl.tensor | None,
    sums: tl.tensor,
    dx: tl.tensor | None,
    dresidual: tl.tensor | None,
    eps: float,
    slope: float,
    voxels: int,
    channels: int,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Without `dx`, write each program's share of `sums`. With it, use their totals."""
    mean, rstd, scale, shift = _constants(moments, weight, bias, eps, channels, COLUMNS)
    if dx is None:
        level = tl.zeros((ROWS, COLUMNS), tl.float32)
        tilt = tl.zeros((ROWS, COLUMNS), tl.float32)
    else:
        level, tilt = _pair(sums, channels, COLUMNS)
        level, tilt = level / voxels, tilt * rstd / voxels
    STAGES: tl.constexpr = 3 if dx is None else 1  # With `dx`, a program has one tile.
    tiles = tl.cdiv(voxels, ROWS)
    for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), num_stages=STAGES):
        at, inside, _ = _tile(tile, voxels, channels, ROWS, COLUMNS)
        centred = tl.load(x + at, inside, 0.0).to(tl.float32) - mean
        sign = centred * scale + shift if y is None else tl.load(y + at, inside, 0.0)
        inner = tl.load(dy + at, inside, 0.0).to(tl.float32)
        inner = tl.where(sign > 0, inner, inner * slope)
        if dx is None:
            level += inner
            tilt += inner * centred
        else:
            tl.store(dx + at, (inner - level - centred * tilt) * scale, inside)
            if dresidual is not None:
                tl.store(dresidual + at, inner, inside)
    if dx is None:
        _store_part(sums, 0, tl.sum(level.to(tl.float64), 0, keep_dims=True), channels, COLUMNS)
        _store_part(
            sums, 1, tl.sum(tilt.to(tl.float64), 0, keep_dims=True) * rstd, channels, COLUMNS
        )


def _tiling(x: Tensor) -> tuple[int, tuple[int, int], tuple[int, ...]]:
    """Return a sample's tiles, the grid's other axes, and the kernels' last four arguments."""
    samples, voxels, channels = x.shape
    columns = min(_WIDEST_TILE, triton.next_power_of_2(channels))
    rows = min(_ROWS_FOR_EACH_COLUMN * columns, _TILE // columns)
    across = triton.cdiv(channels, columns)
    return triton.cdiv(voxels, rows), (across, samples), (voxels, channels, rows, columns)


def moments(x: Tensor) -> Tensor:
    """Return the means and variances of `x`, as `norm_act` does."""
    tiles, grid, sizes = _tiling(x)
    programs, (samples, _, channels) = min(tiles, _PARTS), x.shape
    parts = x.new_empty(3, samples, programs, channels, dtype=torch.float64)
    _partial_moments[programs, *grid](x, parts, *sizes)
    merged = x.new_empty(2, samples, 1, channels, dtype=torch.float32)
    _merged_moments[1, triton.cdiv(channels, _MERGED_COLUMNS), samples](
        parts, merged, programs, channels, _PARTS, _MERGED_COLUMNS
    )
    return merged


def forward(
    x: Tensor,
    moments: Tensor,
    weight: Tensor,
    bias: Tensor,
    residual: Tensor | None,
    eps: float,
    slope: float,
) -> Tensor:
    """Return the result of `norm_act`, given the moments."""
    tiles, grid, sizes = _tiling(x)
    y = torch.empty_like(x)
    _forward[tiles, *grid](x, moments, weight, bias, residual, y, eps, slope, *sizes)
    return y


def backward(
    dy: Tensor,
    x: Tensor,
    moments: Tensor,
    weight: Tensor,
    bias: Tensor,
    y: Tensor | None,
    eps: float,
    slope: float,
) -> list[Tensor]:
    """Return what the backward operator of `norm_act` does."""
    tiles, grid, sizes = _tiling(x)
    inputs, programs = (dy, x, moments, weight, bias, y), min(tiles, _PARTS)
    parts = moments.new_empty(2, len(x), programs, x.shape[2])
    _backward[programs, *grid](*inputs, parts, None, None, eps, slope, *sizes)
    sums, dx = parts.sum(2, keepdim=True), torch.empty_like(x)
    dresidual = None if y is None else torch.empty_like(x)
    _backward[tiles, *grid](*inputs, sums, dx, dresidual, eps, slope, *sizes)
    return [sums, dx] + ([] if dresidual is None else [dresidual])
