"""Mamba's selective scan in plain torch, with working memory that does not grow with length.

The states of all tokens would be `state` times the size of the input. So the sequence is cut into
chunks, and only the state entering each chunk is kept; the backward pass recomputes the rest, a
chunk at a time. Within a chunk the recurrence is solved in parallel, in logarithmically many
steps. Decays are only ever multiplied, never divided by, so however large Δ·A is, the worst that
happens is an underflow to the right answer, zero.

Both passes are registered operators: `torch.compile` calls them without tracing their loops, and
on the meta device they cost nothing.
"""

from typing import Any

import torch
from torch import Tensor

# Elements in one chunk's states. A CPU wants them in its cache; a GPU wants few, large launches.
CPU_CHUNK_ELEMENTS = 2**20
GPU_CHUNK_ELEMENTS = 2**26
MIN_CHUNK_TOKENS = 32


def selective_scan(u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """Run `h[t] = exp(delta[t] a) h[t-1] + delta[t] b[t] u[t]` from zero; return `c[t] · h[t]`.

    All five share one dtype, float32 or float64. Autocast has no effect.

    Args:
        u: The input, `(batch, tokens, channels)`.
        delta: Step sizes, not negative, shaped like `u`.
        a: Decay rates, not positive, `(channels, state)`.
        b: Input weights, `(batch, tokens, state)`.
        c: Output weights, shaped like `b`.

    Returns:
        The output, shaped like `u`.
    """
    elements = CPU_CHUNK_ELEMENTS if u.is_cpu else GPU_CHUNK_ELEMENTS
    chunk = max(MIN_CHUNK_TOKENS, elements // (len(u) * a.numel()))
    return _forward(u, delta, a, b, c, chunk)[0]


def _propagate(values: Tensor, links: Tensor, *, backwards: bool = False) -> None:
    """In place along axis 1, do `values[t+1] += links[t] * values[t]` for t = 0, 1, ...

    Backwards is the transpose: `values[t] += links[t] * values[t+1]` from the far end. Each
    even entry is folded into an odd neighbour, which leaves the same problem at half the length.
    """
    if values.shape[1] < 2:
        return
    even, odd = values[:, 0::2], values[:, 1::2]
    before, after = links[:, 0::2], links[:, 1::2]  # The links on each side of the odd entries.
    pairs, joins = before.shape[1], after.shape[1]
    odd_links = after[:, : pairs - 1] * before[:, 1:]
    if backwards:
        odd[:, :joins].addcmul_(after, even[:, 1:])
        _propagate(odd, odd_links, backwards=True)
        even[:, :pairs].addcmul_(before, odd)
    else:
        odd.addcmul_(before, even[:, :pairs])
        _propagate(odd, odd_links)
        even[:, 1:].addcmul_(after, odd[:, :joins])


def _chunk_states(
    drive: Tensor, delta: Tensor, rates: Tensor, b: Tensor, entry: Tensor
) -> tuple[Tensor, Tensor]:
    """One chunk's states and decays, each `(batch, tokens, state, channels)`."""
    decays = (delta[:, :, None] * rates).exp_()
    states = b[..., None] * drive[:, :, None]
    states[:, 0].addcmul_(decays[:, 0], entry)
    _propagate(states, decays[:, 1:])
    return states, decays


def _weighted_sum(weights: Tensor, rows: Tensor) -> Tensor:
    """For each token, its `(n,)` weights times its `(n, m)` rows, at full precision."""
    with torch.autocast(rows.device.type, enabled=False):
        return (weights[:, :, None] @ rows).squeeze(2)


def _allocate_outputs(
    u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor, chunk: int
) -> tuple[Tensor, Tensor]:
    batch, tokens, channels = u.shape
    chunks = (tokens + chunk - 1) // chunk
    return u.new_empty(u.shape), u.new_zeros(chunks + 1, batch, a.shape[1], channels)


def _allocate_gradients(*inputs: Any) -> list[Tensor]:
    return [tensor.new_zeros(tensor.shape) for tensor in inputs[:5]]


@torch.library.custom_op("organbench::selective_scan", mutates_args=())
def _forward(
    u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor, chunk: int
) -> tuple[Tensor, Tensor]:
    """The output, and the state at every boundary between chunks."""
    y, entries = _allocate_outputs(u, delta, a, b, c, chunk)
    rates = a.T.contiguous()
    for index in range(len(entries) - 1):
        at = slice(None), slice(index * chunk, (index + 1) * chunk)
        states, _ = _chunk_states(delta[at] * u[at], delta[at], rates, b[at], entries[index])
        y[at] = _weighted_sum(c[at], states)
        entries[index + 1] = states[:, -1]
    return y, entries


@torch.library.custom_op("organbench::selective_scan_backward", mutates_args=())
def _backward(
    u: Tensor,
    delta: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    entries: Tensor,
    dy: Tensor,
    chunk: int,
) -> list[Tensor]:
    """The gradients of the five inputs, given the output's."""
    du, ddelta, da, db, dc = gradients = _allocate_gradients(u, delta, a, b, c)
    rates = a.T.contiguous()
    dexit = torch.zeros_like(entries[0])
    for index in reversed(range(len(entries) - 1)):
        at = slice(None), slice(index * chunk, (index + 1) * chunk)
        drive = delta[at] * u[at]
        states, decays = _chunk_states(drive, delta[at], rates, b[at], entries[index])
        dc[at] = _weighted_sum(dy[at], states.mT)

        dstates = c[at][..., None] * dy[at][:, :, None]
        dstates[:, -1] += dexit
        _propagate(dstates, decays[:, 1:], backwards=True)
        db[at] = _weighted_sum(drive, dstates.mT)
        ddrive = _weighted_sum(b[at], dstates)
        du[at] = ddrive * delta[at]

        # In place, `dstates` becomes the gradient of the exponent, delta × a.
        dexponent = dstates.mul_(decays)
        dexit = dexponent[:, 0].clone()
        dexponent[:, 0] *= entries[index]
        dexponent[:, 1:] *= states[:, :-1]
        ddelta[at] = torch.mul(dexponent, rates, out=decays).sum(2).addcmul_(ddrive, u[at])
        da += dexponent.mul_(delta[at][:, :, None]).sum((0, 1)).T
    return gradients


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *tensors, ctx.chunk = inputs
    ctx.save_for_backward(*tensors, output[1])


def _differentiate(ctx: Any, dy: Tensor, _dentries: Tensor) -> tuple[Tensor | None, ...]:
    return *_backward(*ctx.saved_tensors, dy, ctx.chunk), None


_forward.register_fake(_allocate_outputs)
_backward.register_fake(_allocate_gradients)
_forward.register_autograd(_differentiate, setup_context=_save)
