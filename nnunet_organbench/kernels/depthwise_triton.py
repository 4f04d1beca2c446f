"""The depthwise operators in Triton, for strides 1 and 2.

A program takes boxes of 4 planes of 4 × 8 voxels, by a block of channels. Loops along z are
unrolled, so taps that need the same plane share one load; across a plane, the cache serves them.
In a transposed convolution, a plane's voxels lie a stride apart, so that they use the same taps.
No sum uses atomics, so results repeat.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_DEPTH, _HEIGHT, _WIDTH = tl.constexpr(4), tl.constexpr(4), tl.constexpr(8)
_PROGRAMS = 4096  # that share the taps' gradient: several rounds of a large GPU


@triton.jit
def _box(index: int, size: tl.tuple, SPREAD: tl.constexpr) -> tuple[tl.tensor, ...]:
    """Box `index` of a batch: its sample, its first plane, and its voxels' y and x in spreads."""
    deep = tl.cdiv(size[0], _DEPTH)
    high, wide = tl.cdiv(size[1], _HEIGHT * SPREAD), tl.cdiv(size[2], _WIDTH * SPREAD)
    voxel = tl.arange(0, _HEIGHT * _WIDTH)[:, None]
    y, x = index // wide % high * _HEIGHT + voxel // _WIDTH, index % wide * _WIDTH + voxel % _WIDTH
    return index // (wide * high * deep), index // (wide * high) % deep * _DEPTH, y, x


@triton.jit
def _columns(COLUMNS: tl.constexpr) -> tl.tensor:
    return tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def _plane(
    volumes: tl.tensor, size: tl.tuple, sample: int, z: int, y: tl.tensor, x: tl.tensor,
    channels: int, COLUMNS: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """Pointers to some voxels of one plane, and which of them exist."""
    volumes += (sample * size[0] + z).to(tl.int64) * (size[1] * size[2] * channels)
    real = (y >= 0) & (y < size[1]) & (x >= 0) & (x < size[2]) & (_columns(COLUMNS) < channels)
    at = (y * size[2] + x) * channels + _columns(COLUMNS)
    return volumes + at, real & ((z >= 0) & (z < size[0]))


@triton.jit
def _convolve(
    source: tl.tensor, taps: tl.tensor, bias: tl.tensor, result: tl.tensor,
    source_size: tl.tuple, size: tl.tuple, channels: int,
    K: tl.constexpr, STRIDE: tl.constexpr, TRANSPOSED: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    # On each axis, voxel v takes tap t from the source's (STEP v + SIGN (t - K // 2)) / SPREAD.
    SPREAD: tl.constexpr = STRIDE if TRANSPOSED else 1
    STEP: tl.constexpr = 1 if TRANSPOSED else STRIDE
    SIGN: tl.constexpr = -1 if TRANSPOSED else 1
    odd_y, odd_x = tl.program_id(0) // SPREAD % SPREAD, tl.program_id(0) % SPREAD
    sample, z, y, x = _box(tl.program_id(0) // (SPREAD * SPREAD), size, SPREAD)
    column = _columns(COLUMNS)
    level = tl.load(bias + column, column < channels, 0.0)
    totals: tl.tuple = ()
    for _ in tl.static_range(_DEPTH):
        totals += (tl.broadcast_to(level, _HEIGHT * _WIDTH, COLUMNS),)
    for ky in range((odd_y + K // 2) % SPREAD, K, SPREAD):
        from_y = STEP * y + (odd_y + SIGN * (ky - K // 2)) // SPREAD
        for kx in range((odd_x + K // 2) % SPREAD, K, SPREAD):
            from_x = STEP * x + (odd_x + SIGN * (kx - K // 2)) // SPREAD
            updated: tl.tuple = ()
            for plane in tl.static_range(_DEPTH):
                total = totals[plane]
                for kz in tl.static_range((plane + K // 2) % SPREAD, K, SPREAD):
                    from_z = STEP * z // SPREAD + (STEP * plane + SIGN * (kz - K // 2)) // SPREAD
                    at, real = _plane(
                        source, source_size, sample, from_z, from_y, from_x, channels, COLUMNS
                    )
                    tap = taps + ((kz * K + ky) * K + kx) * channels + column
                    total += tl.load(at, real, 0.0).to(tl.float32) * tl.load(
                        tap, column < channels, 0.0
                    )
                updated += (total,)
            totals = updated
    y, x = y * SPREAD + odd_y, x * SPREAD + odd_x
    for plane in tl.static_range(_DEPTH):
        at, real = _plane(result, size, sample, z + plane, y, x, channels, COLUMNS)
        tl.store(at, totals[plane], real)


@triton.jit
def _correlate(
    fine: tl.tensor, coarse: tl.tensor, shares: tl.tensor,
    fine_size: tl.tuple, size: tl.tuple, channels: int, boxes: int,
    K: tl.constexpr, STRIDE: tl.constexpr, ACROSS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Over a share of the boxes, sum the taps of every kz, one ky and `ACROSS` values of kx."""
    first = tl.program_id(0) * ACROSS  # Neighbouring programs read the same memory.
    sums = (tl.zeros([_HEIGHT * _WIDTH, COLUMNS], tl.float32),) * (K * ACROSS)
    for index in range(tl.program_id(2), boxes, tl.num_programs(2)):
        sample, z, y, x = _box(index, size, 1)
        from_y, from_x = STRIDE * y + first // K - K // 2, STRIDE * x + first % K - K // 2
        updated: tl.tuple = ()
        for tap in tl.static_range(K * ACROSS):
            total = sums[tap]
            for plane in tl.static_range(_DEPTH):
                at, real = _plane(coarse, size, sample, z + plane, y, x, channels, COLUMNS)
                centre = tl.load(at, real, 0.0).to(tl.float32)
                from_z = STRIDE * z + (STRIDE * plane + tap % K - K // 2)
                at, real = _plane(
                    fine, fine_size, sample, from_z, from_y, from_x + tap // K, channels, COLUMNS
                )
                total += centre * tl.load(at, real, 0.0).to(tl.float32)
            updated += (total,)
        sums = updated
    column = _columns(COLUMNS)
    for tap in tl.static_range(K * ACROSS):
        row = (tl.program_id(2) * K + tap % K) * (K * K) + first + tap // K
        share = tl.sum(sums[tap], 0, keep_dims=True)
        tl.store(shares + row * channels + column, share, column < channels)


def _boxes(volumes: Tensor, spread: int = 1) -> int:
    batch, depth, height, width, _ = volumes.shape
    in_plane = triton.cdiv(height, _HEIGHT.value * spread) * triton.cdiv(
        width, _WIDTH.value * spread
    )
    return batch * triton.cdiv(depth, _DEPTH.value) * in_plane * spread**2


def _blocks(x: Tensor) -> tuple[int, dict[str, Any]]:
    """How many blocks the channels make, and options that give a thread 16 bytes of each plane."""
    columns = min(32 if x.shape[4] <= 32 else 64, 128 // x.element_size())
    options = {"COLUMNS": columns, "num_warps": columns * x.element_size() // 16}
    return triton.cdiv(x.shape[4], columns), options


def convolve(
    x: Tensor, taps: Tensor, bias: Tensor, size: list[int], stride: int, transposed: bool
) -> Tensor:
    batch, *source_size, channels = x.shape
    result = x.new_empty(batch, *size, channels)
    blocks, options = _blocks(x)
    _convolve[_boxes(result, stride if transposed else 1), blocks](
        x, taps, bias, result, tuple(source_size), tuple(size), channels,
        len(taps), stride, transposed, **options,
    )  # fmt: skip
    return result


def correlate(fine: Tensor, coarse: Tensor, k: int, stride: int) -> Tensor:
    _, *size, channels = coarse.shape
    across = k if k <= 3 else 1  # as many sums as fit in registers
    groups, boxes, (blocks, options) = k * k // across, _boxes(coarse), _blocks(coarse)
    parts = min(boxes, triton.cdiv(_PROGRAMS, groups * blocks))
    shares = fine.new_empty(parts, k, k, k, channels, dtype=torch.float32)
    _correlate[groups, blocks, parts](
        fine, coarse, shares, tuple(fine.shape[1:4]), tuple(size), channels, boxes,
        k, stride, across, **options,
    )  # fmt: skip
    return shares.sum(0)
