"""`norm_act`'s forward pass on the CPU: one pass for the moments, and one for all the rest.

Both take several voxels as one row, since a few dozen channels are too few for the vector units.
"""

import math

import numpy as np
import torch
from numba import prange
from torch import Tensor

from nnunet_organbench.kernels.loops import read, threaded, write

_ROW_VALUES = 1024
_SHARES = 64  # Not the number of threads, or the sums would depend on it.


def _rows(x: Tensor) -> Tensor:
    samples, voxels, channels = x.shape
    together = math.gcd(voxels, 1 << (_ROW_VALUES // channels).bit_length() >> 1 or 1)
    return x.view(samples, -1, together * channels)


@threaded
def _sum(x: np.ndarray, sums: np.ndarray) -> None:
    samples, rows, width = x.shape
    _, _, shares, channels = sums.shape
    for job in prange(samples * shares):
        sample, share = job // shares, job % shares
        plain, squares = np.zeros(width), np.zeros(width)
        for row in range(rows * share // shares, rows * (share + 1) // shares):
            values = x[sample, row]
            for at in range(width):
                value = np.float64(read(values, at))
                plain[at] += value
                squares[at] += value * value
        for at in range(width):
            sums[0, sample, share, at % channels] += plain[at]
            sums[1, sample, share, at % channels] += squares[at]


def sums(x: Tensor) -> Tensor:
    """Sum `x` and its squares over the voxels, in float64: `(2, samples, 1, channels)`."""
    rows = _rows(x)
    shares = min(_SHARES, -(-rows.shape[1] // 128))
    totals = torch.zeros(2, len(x), shares, x.shape[2], dtype=torch.float64)
    _sum(rows, totals)
    return totals.sum(2, keepdim=True)


@threaded
def _apply(
    x: np.ndarray, terms: np.ndarray, residual: np.ndarray | None, slope: float, y: np.ndarray
) -> None:
    samples, rows, width = x.shape
    for job in prange(samples * rows):
        sample, row = job // rows, job % rows
        mean, scale, bias = terms[0, sample], terms[1, sample], terms[2, sample]
        values, results = x[sample, row], y[sample, row]
        for at in range(width):
            value = (read(values, at) - mean[at]) * scale[at] + bias[at]
            if residual is not None:
                value += read(residual[sample, row], at)
            write(results, at, value * slope if value < 0 else value)


def forward(
    x: Tensor, mean: Tensor, scale: Tensor, bias: Tensor, residual: Tensor | None, slope: float
) -> Tensor:
    """Return `leaky_relu((x - mean) scale + bias + residual, slope)`."""
    rows, y = _rows(x), torch.empty_like(x)
    terms = torch.stack([t.float().expand(len(x), 1, -1) for t in (mean, scale, bias)])
    terms = terms[:, :, 0].repeat(1, 1, rows.shape[2] // x.shape[2])
    summand = None if residual is None else _rows(residual)
    _apply(rows, terms, summand, np.float32(slope), _rows(y))
    return y
