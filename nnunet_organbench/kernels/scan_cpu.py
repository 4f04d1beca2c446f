"""Mamba's causal convolution and gated scan on the CPU, forward only, each in one pass."""

from typing import Any

import numpy as np
from numba import prange
from torch import Tensor

from nnunet_organbench.kernels.loops import exp, inlined, threaded

_LANES = 32  # The channels that one thread scans side by side.


@inlined
def _silu(x: Any) -> Any:
    return x / (np.float32(1) + exp(-x))


@inlined
def _softplus(x: Any) -> Any:
    """`max(x, 0) + log(1 + z)` with `z = exp(-|x|)`. That logarithm is `2 atanh(z / (2 + z))`."""
    f, z = np.float32, exp(-abs(x))
    s = z / (f(2) + z)
    t = s * s
    series = f(1 / 7) + t * (f(1 / 9) + t * (f(1 / 11) + t * f(1 / 13)))
    return max(x, f(0)) + f(2) * s * (f(1) + t * (f(1 / 3) + t * (f(1 / 5) + t * series)))


@threaded
def _convolve(x: np.ndarray, taps: np.ndarray, bias: np.ndarray, y: np.ndarray) -> None:
    batch, tokens, channels = x.shape
    for job in prange(batch * tokens):
        sample, token = job // tokens, job % tokens
        total = y[sample, token]
        for channel in range(channels):
            total[channel] = bias[channel]
        for delay in range(min(len(taps), token + 1)):
            tap, earlier = taps[len(taps) - 1 - delay], x[sample, token - delay]
            for channel in range(channels):
                total[channel] += tap[channel] * earlier[channel]
        for channel in range(channels):
            total[channel] = _silu(total[channel])


def causal_conv_silu(x: Tensor, taps: Tensor, bias: Tensor) -> Tensor:
    y = x.new_empty(x.shape)
    _convolve(x.contiguous(), taps, bias, y)
    return y


@threaded
def _scan(
    u: np.ndarray,
    step: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    c: np.ndarray,
    d: np.ndarray,
    gate: np.ndarray,
    y: np.ndarray,
) -> None:
    batch, tokens, channels = u.shape
    states, groups = a.shape[1], -(-channels // _LANES)
    for job in prange(batch * groups):
        sample, first = job // groups, job % groups * _LANES
        lanes = min(_LANES, channels - first)
        # All of a group's states lie in one row, so that one long loop advances them.
        rates, state = np.zeros(states * _LANES, np.float32), np.zeros(states * _LANES, np.float32)
        steps, drives = np.zeros(_LANES, np.float32), np.zeros(_LANES, np.float32)
        total, skips = np.zeros(_LANES, np.float32), d[first:]
        for index in range(states):
            for lane in range(lanes):
                rates[index * _LANES + lane] = a[first + lane, index]
        for token in range(tokens):
            inputs, raw = u[sample, token, first:], step[sample, token, first:]
            for lane in range(lanes):
                steps[lane] = _softplus(raw[lane])
            for lane in range(lanes):
                drives[lane] = steps[lane] * inputs[lane]
                total[lane] = skips[lane] * inputs[lane]
            for index in range(states):
                into, out_of = b[sample, token, index], c[sample, token, index]
                for lane in range(_LANES):
                    at = index * _LANES + lane
                    value = exp(steps[lane] * rates[at]) * state[at] + into * drives[lane]
                    state[at] = value
                    total[lane] += out_of * value
            gates, results = gate[sample, token, first:], y[sample, token, first:]
            for lane in range(lanes):
                results[lane] = total[lane] * _silu(gates[lane])


def gated_scan(
    u: Tensor, step: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Tensor, gate: Tensor
) -> Tensor:
    y = u.new_empty(u.shape)
    _scan(*(each.contiguous() for each in (u, step, a, b, c, d, gate)), y)
    return y
