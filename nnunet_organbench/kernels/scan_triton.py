"""The gated scan in Triton, parallel over chunks of the sequence.

A program is one warp. It walks one chunk token by token, with the `(state, channel)` cells of a
block of channels in its registers. Each pass takes three launches: what each chunk adds to the
state (or to its gradient), a short recurrence that carries this across chunks, and the results.

The backward pass needs the states in reverse order. Its first launch stores them every `_TILE`
tokens, and its last recomputes a tile at a time in registers. No sum uses atomics, so results
repeat. A row is a token counted through the whole batch, in 64 bits.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_TILE = tl.constexpr(6)  # as many states as fit in registers
_RUN = tl.constexpr(16)  # Tiles in one running sum. A whole chunk's would lose digits.
_LOG2_E = tl.constexpr(1.4426950408889634)
# Compiling again for each of these gains nothing.
_jit = triton.jit(do_not_specialize=["tokens", "chunk", "chunks", "b_stride", "c_stride"])


@(getattr(triton, "constexpr_function", None) or tl.constexpr_function)  # Triton 3.4 has it there
def _block(states: int) -> int:
    """Channels in one program: with 16 states 32, so that each thread has 16 cells."""
    return max(512 // triton.next_power_of_2(max(states, 8)), 1)


@triton.jit
def _softplus(x: tl.tensor) -> tl.tensor:
    small = tl.exp(-tl.abs(x))
    rounded = 1 + small
    return tl.maximum(x, 0) + (tl.log(rounded) + (small - (rounded - 1)))  # as exact as log1p


@triton.jit
def _rows(tokens: int, chunk: int) -> tuple[tl.tensor, ...]:
    """This program's first row, and the one after its last."""
    chunks = tl.cdiv(tokens, chunk)
    start = tl.program_id(0) % chunks * chunk
    first = (tl.program_id(0) // chunks).to(tl.int64) * tokens + start
    return first, first + tl.minimum(chunk, tokens - start)


@triton.jit
def _channels(index: int, channels: int, STATES: tl.constexpr) -> tuple[tl.tensor, ...]:
    """This program's offsets in row `index` of `(..., channels)`, and which of them exist."""
    channel = tl.program_id(1) * _block(STATES) + tl.arange(0, _block(STATES))
    return tl.cast(index, tl.int64) * channels + channel, channel < channels


@triton.jit
def _cells(index: int, channels: int, STATES: tl.constexpr) -> tuple[tl.tensor, ...]:
    """Likewise in `(..., states, channels)`."""
    state = tl.arange(0, triton.next_power_of_2(STATES))[:, None]
    at, real = _channels(index * STATES, channels, STATES)
    return at[None, :] + state * channels, real[None, :] & (state < STATES)


@triton.jit
def _weights(row: tl.tensor, STATES: tl.constexpr) -> tl.tensor:
    """One token's `b` or `c`, as a column."""
    state = tl.arange(0, triton.next_power_of_2(STATES))
    return tl.load(row + state, state < STATES, 0.0)[:, None]


@triton.jit
def _store_share(
    shares: tl.tensor, row: int, values: tl.tensor, real: tl.tensor, STATES: tl.constexpr
) -> None:
    """Sum over this program's channels into `(rows, blocks, states)`."""
    state = tl.arange(0, triton.next_power_of_2(STATES))
    first = (row * tl.num_programs(1) + tl.program_id(1)) * STATES
    tl.store(shares + first + state, tl.sum(values, 1), real & (state < STATES))


@_jit
def _summarise(
    u: tl.tensor, step: tl.tensor, rates: tl.tensor, b: tl.tensor,
    added: tl.tensor, elapsed: tl.tensor,
    tokens: int, chunk: int, channels: int, b_stride: int, STATES: tl.constexpr,
) -> None:  # fmt: skip
    """Write each chunk's last state as if it began at zero, and the sum of its steps."""
    cell, cells = _cells(0, channels, STATES)
    rate = tl.load(rates + cell, cells, 0.0) * _LOG2_E
    h, total = tl.zeros_like(rate), tl.zeros([_block(STATES)], tl.float32)
    first, last = _rows(tokens, chunk)
    for row in range(first, last):
        at, real = _channels(row, channels, STATES)
        delta = _softplus(tl.load(step + at, real, 0.0))
        drive = delta * tl.load(u + at, real, 0.0)
        h = (
            tl.exp2(delta[None, :] * rate) * h
            + _weights(b + row * b_stride, STATES) * drive[None, :]
        )
        total += delta
    tl.store(added + _cells(tl.program_id(0), channels, STATES)[0], h, cells)
    own, owned = _channels(tl.program_id(0), channels, STATES)
    tl.store(elapsed + own, total, owned)


@_jit
def _carry(
    rates: tl.tensor, added: tl.tensor, elapsed: tl.tensor, carried: tl.tensor,
    chunks: int, channels: int, STATES: tl.constexpr, BACKWARDS: tl.constexpr,
) -> None:  # fmt: skip
    """Write what reaches each chunk of a sample from all those before it, or after it."""
    cell, cells = _cells(0, channels, STATES)
    rate = tl.load(rates + cell, cells, 0.0) * _LOG2_E
    h = tl.zeros_like(rate)
    for count in tl.range(chunks, num_stages=8):  # Loading ahead hides the memory's latency.
        index = tl.program_id(0) * chunks + (chunks - 1 - count if BACKWARDS else count)
        at, real = _channels(index, channels, STATES)
        here = _cells(index, channels, STATES)[0]
        tl.store(carried + here, h, cells)
        decay = tl.exp2(tl.load(elapsed + at, real, 0.0)[None, :] * rate)
        h = decay * h + tl.load(added + here, cells, 0.0)


@_jit
def _outputs(
    u: tl.tensor, step: tl.tensor, rates: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor,
    gate: tl.tensor, entries: tl.tensor, y: tl.tensor,
    tokens: int, chunk: int, channels: int, b_stride: int, c_stride: int, STATES: tl.constexpr,
) -> None:  # fmt: skip
    cell, cells = _cells(0, channels, STATES)
    rate = tl.load(rates + cell, cells, 0.0) * _LOG2_E
    h = tl.load(entries + _cells(tl.program_id(0), channels, STATES)[0], cells, 0.0)
    channel, real = _channels(0, channels, STATES)
    skip = tl.load(d + channel, real, 0.0)
    first, last = _rows(tokens, chunk)
    for row in range(first, last):
        at = row * channels + channel
        x, z = tl.load(u + at, real, 0.0), tl.load(gate + at, real, 0.0)
        delta = _softplus(tl.load(step + at, real, 0.0))
        h = (
            tl.exp2(delta[None, :] * rate) * h
            + _weights(b + row * b_stride, STATES) * (delta * x)[None, :]
        )
        read = tl.sum(h * _weights(c + row * c_stride, STATES), 0)
        tl.store(y + at, (read + skip * x) * z * tl.sigmoid(z), real)


@_jit
def _replay(
    u: tl.tensor, step: tl.tensor, rates: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor,
    gate: tl.tensor, entries: tl.tensor, dy: tl.tensor,
    marks: tl.tensor, added: tl.tensor, elapsed: tl.tensor, dc: tl.tensor, dgate: tl.tensor,
    tokens: int, chunk: int, channels: int, b_stride: int, c_stride: int, STATES: tl.constexpr,
) -> None:  # fmt: skip
    """Write the state entering each tile, the gradients that need only the states, and what each
    chunk's outputs add to the gradient of the state entering it."""
    cell, cells = _cells(0, channels, STATES)
    rate = tl.load(rates + cell, cells, 0.0) * _LOG2_E
    own = _cells(tl.program_id(0), channels, STATES)[0]
    h = tl.load(entries + own, cells, 0.0)
    dentry, left = tl.zeros_like(h), tl.zeros_like(h) + 1
    channel, real = _channels(0, channels, STATES)
    skip = tl.load(d + channel, real, 0.0)
    total = tl.zeros_like(skip)
    first, last = _rows(tokens, chunk)
    mark = tl.program_id(0).to(tl.int64) * tl.cdiv(chunk, _TILE)
    for start in range(first, last, _TILE):
        tl.store(marks + _cells(mark, channels, STATES)[0], h, cells)
        mark += 1
        for row in range(start, tl.minimum(start + _TILE, last)):
            at = row * channels + channel
            x, z = tl.load(u + at, real, 0.0), tl.load(gate + at, real, 0.0)
            delta, dout = _softplus(tl.load(step + at, real, 0.0)), tl.load(dy + at, real, 0.0)
            decay = tl.exp2(delta[None, :] * rate)
            h = decay * h + _weights(b + row * b_stride, STATES) * (delta * x)[None, :]
            weights, opening = _weights(c + row * c_stride, STATES), tl.sigmoid(z)
            dread = (dout * z * opening)[None, :]
            left *= decay
            dentry += left * weights * dread
            total += delta
            ungated = tl.sum(h * weights, 0) + skip * x
            tl.store(dgate + at, dout * ungated * opening * (1 + z * (1 - opening)), real)
            _store_share(dc, row, h * dread, row < last, STATES)
    tl.store(added + own, dentry, cells)
    tl.store(elapsed + _channels(tl.program_id(0), channels, STATES)[0], total, real)


@_jit
def _gradients(
    u: tl.tensor, step: tl.tensor, rates: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor,
    gate: tl.tensor, marks: tl.tensor, dexits: tl.tensor, dy: tl.tensor,
    du: tl.tensor, dstep: tl.tensor, da: tl.tensor, db: tl.tensor, dd: tl.tensor,
    tokens: int, chunk: int, channels: int, b_stride: int, c_stride: int, STATES: tl.constexpr,
) -> None:  # fmt: skip
    """Write the other gradients, from a chunk's last tile to its first."""
    cell, cells = _cells(0, channels, STATES)
    rate = tl.load(rates + cell, cells, 0.0) * _LOG2_E
    dh = tl.load(dexits + _cells(tl.program_id(0), channels, STATES)[0], cells, 0.0)
    channel, real = _channels(0, channels, STATES)
    skip = tl.load(d + channel, real, 0.0)
    drate, dskip = tl.zeros_like(rate), tl.zeros_like(skip).to(tl.float64)
    first, last = _rows(tokens, chunk)
    tiles = tl.cdiv(last - first, _TILE)
    for count in range(tiles):
        tile = tiles - 1 - count
        mark = tl.program_id(0).to(tl.int64) * tl.cdiv(chunk, _TILE) + tile
        h = tl.load(marks + _cells(mark, channels, STATES)[0], cells, 0.0)
        start = first + tile * _TILE
        length = (last - start).to(tl.int32)
        loaded: tl.tuple = ()
        kept: tl.tuple = ()
        for offset in tl.static_range(_TILE):  # All loads first, so that their latencies overlap.
            row = start + tl.minimum(offset, length - 1)
            at = row * channels + channel
            x, raw = tl.load(u + at, real, 0.0), tl.load(step + at, real, 0.0)
            z, dout = tl.load(gate + at, real, 0.0), tl.load(dy + at, real, 0.0)
            loaded += ((x, raw, z, dout, _weights(b + row * b_stride, STATES)),)
        for offset in tl.static_range(_TILE):
            x, raw, z, dout, weights = loaded[offset]
            delta = _softplus(raw)
            h *= tl.exp2(delta[None, :] * rate)
            kept += ((h, x, delta, tl.sigmoid(raw), dout * z * tl.sigmoid(z)),)
            h += weights * (delta * x)[None, :]
        for offset in tl.static_range(_TILE - 1, -1, -1):
            decayed, x, delta, slope, dread = kept[offset]
            # Past the chunk's end, a token takes no step and has no output.
            row, inside = start + tl.minimum(offset, length - 1), offset < length
            delta, dread = tl.where(inside, delta, 0.0), tl.where(inside, dread, 0.0)
            dh += _weights(c + row * c_stride, STATES) * dread[None, :]
            ddrive = tl.sum(dh * _weights(b + row * b_stride, STATES), 0)
            dexponent = dh * decayed
            drate += dexponent * delta[None, :]
            dskip += (dread * x).to(tl.float64)
            ddelta = tl.sum(dexponent * rate, 0) / _LOG2_E + ddrive * x
            at = row * channels + channel
            tl.store(du + at, ddrive * delta + dread * skip, real & inside)
            tl.store(dstep + at, ddelta * slope, real & inside)
            _store_share(db, row, dh * (delta * x)[None, :], inside, STATES)
            dh *= tl.exp2(delta[None, :] * rate)
        if tile % _RUN == 0:
            run = tl.program_id(0) * tl.cdiv(chunk, _TILE * _RUN) + tile // _RUN
            tl.store(da + _cells(run, channels, STATES)[0], drate, cells)
            tl.store(dd + _channels(run, channels, STATES)[0], dskip, real)
            drate, dskip = tl.zeros_like(drate), tl.zeros_like(dskip)


class _Launcher:
    """One scan's inputs as the kernels want them, and its grid."""

    def __init__(self, inputs: list[Tensor], chunk: int) -> None:
        u, step, a, b, c, d, gate = inputs
        self.batch, tokens, channels = u.shape
        b, c = (
            w.flatten(0, 1) if w.stride(2) == 1 else w.flatten(0, 1).contiguous() for w in (b, c)
        )
        self.rates = a.T.contiguous()
        u, step, d, gate = (each.contiguous() for each in (u, step, d, gate))
        self.inputs = u, step, self.rates, b, c, d, gate
        self.lengths = tokens, chunk, channels, b.stride(0), c.stride(0)
        states = a.shape[1]
        self.chunks = triton.cdiv(tokens, chunk)
        self.blocks = triton.cdiv(channels, int(_block(states)))
        self.grid = self.batch * self.chunks, self.blocks
        self.options: dict[str, Any] = {"STATES": states, "num_warps": 1}

    def for_each_chunk(self) -> tuple[Tensor, Tensor]:
        """Room for a value in each cell, and one in each channel."""
        cells = self.rates.new_empty(self.batch, self.chunks, *self.rates.shape)
        return cells, cells.new_empty(cells[:, :, 0].shape)

    def carry(self, added: Tensor, elapsed: Tensor, *, backwards: bool) -> Tensor:
        carried = torch.empty_like(added)
        _carry[self.batch, self.blocks](
            self.rates, added, elapsed, carried, self.chunks, added.shape[3],
            BACKWARDS=backwards, **self.options,
        )  # fmt: skip
        return carried


def forward(inputs: list[Tensor], chunk: int) -> tuple[Tensor, Tensor]:
    """The output, and the state entering each chunk: `(batch, chunks, states, channels)`."""
    scan = _Launcher(inputs, chunk)
    summary = scan.for_each_chunk()
    _summarise[scan.grid](*scan.inputs[:4], *summary, *scan.lengths[:4], **scan.options)
    entries = scan.carry(*summary, backwards=False)
    y = torch.empty_like(scan.inputs[0])
    _outputs[scan.grid](*scan.inputs, entries, y, *scan.lengths, **scan.options)
    return y, entries


def backward(inputs: list[Tensor], entries: Tensor, dy: Tensor, chunk: int) -> list[Tensor]:
    """The gradients of the seven inputs."""
    scan = _Launcher(inputs, chunk)
    dy = dy.contiguous()
    du, dstep, dgate = (torch.empty_like(dy) for _ in range(3))
    db, dc = dy.new_empty(2, *dy.shape[:2], scan.blocks, len(scan.rates))
    marks = dy.new_empty(scan.grid[0] * triton.cdiv(chunk, _TILE.value), *scan.rates.shape)
    summary = scan.for_each_chunk()
    _replay[scan.grid](
        *scan.inputs, entries, dy, marks, *summary, dc, dgate, *scan.lengths, **scan.options
    )
    dexits = scan.carry(*summary, backwards=True)
    runs = scan.grid[0] * triton.cdiv(chunk, _TILE.value * _RUN.value)
    da, dd = dy.new_zeros(runs, *scan.rates.shape), dy.new_zeros(runs, dy.shape[2])
    _gradients[scan.grid](
        *scan.inputs, marks, dexits, dy, du, dstep, da, db, dd, *scan.lengths, **scan.options
    )
    return [du, dstep, da.sum(0).T.contiguous(), db.sum(2), dc.sum(2), dd.sum(0), dgate]
