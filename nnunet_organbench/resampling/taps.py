"""Resizing along one axis. nnU-Net's splines are separable, so three of these resize a volume.

The weights are measured from SciPy and torch themselves, and so share their edges and rounding.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
import torch
from scipy import ndimage

from nnunet_organbench.compiled import kernel

# A cubic spline's weights fall by 3.7 a voxel and never reach zero. Float32 cannot see these.
_NEGLIGIBLE = 1e-8


@dataclass(frozen=True)
class Taps:
    """New position `i` is the sum of `weights[i, k] * old[first[i] + k]`. `first` never falls."""

    first: np.ndarray
    weights: np.ndarray

    @property
    def ends(self) -> np.ndarray:
        """For each new position, the old one after the last that it needs."""
        return self.first + self.weights.shape[1]

    def part(self, new: slice, offset: int) -> Self:
        """Return the taps of some new positions, for an array that starts at `offset`."""
        return type(self)(self.first[new] - offset, self.weights[new])

    def apply(self, array: np.ndarray, axis: int) -> np.ndarray:
        """Resize an array along one axis, to float32. It may be returned as it is."""
        array = np.ascontiguousarray(array, np.float32)
        before, length, after = array.shape[:axis], array.shape[axis], array.shape[axis + 1 :]
        if self.weights.shape[1] == 1:
            unchanged = np.array_equal(self.first, np.arange(length))
            return array if unchanged else array.take(self.first, axis)
        resized = np.empty((*before, len(self.first), *after), np.float32)
        old, new = (a.reshape(math.prod(before), -1, math.prod(after)) for a in (array, resized))
        blend = _blend_rows if math.prod(after) >= _SHORTEST_ROW else _blend_transposed
        blend(old, self.first, self.weights.astype(np.float32), new)
        return resized


@lru_cache(maxsize=64)
def spline_taps(old: int, new: int, order: int) -> Taps:
    """Resize as `skimage.transform.resize` does with `mode="edge"`, but for its clipping."""
    if old == new:
        return _copying(np.arange(old))
    matrix = np.stack([_zoom(impulse, new, order) for impulse in np.eye(old)], axis=1)
    counts = np.abs(matrix) > (_NEGLIGIBLE if order > 1 else 0)
    first = np.minimum.accumulate(counts.argmax(axis=1)[::-1])[::-1]
    width = (old - counts[:, ::-1].argmax(axis=1) - first).max()
    first = np.minimum(first, old - width)
    return Taps(first, np.take_along_axis(matrix * counts, first[:, None] + np.arange(width), 1))


def nearest_taps(old: int, new: int, *, by_torch: bool = False) -> Taps:
    """Take the nearest voxel. Half way between two, SciPy and torch may round differently."""
    if by_torch:
        positions = torch.arange(old, dtype=torch.float32).view(1, 1, old, 1, 1)
        chosen = torch.nn.functional.interpolate(positions, (new, 1, 1), mode="nearest-exact")
        return _copying(chosen.numpy().ravel())
    return _copying(_zoom(np.arange(old, dtype=float), new, 0))


def _zoom(values: np.ndarray, new: int, order: int) -> np.ndarray:
    return ndimage.zoom(values, new / len(values), order=order, mode="nearest", grid_mode=True)


def _copying(positions: np.ndarray) -> Taps:
    return Taps(positions.astype(np.int64), np.ones((len(positions), 1)))


# Rows shorter than this cannot fill the processor's vectors, so `_TILE` of them go side by side.
_SHORTEST_ROW = 16
_TILE = 64


@kernel
def _blend_rows(old: np.ndarray, first: np.ndarray, weights: np.ndarray, new: np.ndarray) -> None:
    for outer in range(new.shape[0]):
        for i in range(new.shape[1]):
            at, weight = first[i], weights[i, 0]
            for j in range(new.shape[2]):
                new[outer, i, j] = weight * old[outer, at, j]
            for k in range(1, weights.shape[1]):
                weight = weights[i, k]
                for j in range(new.shape[2]):
                    new[outer, i, j] += weight * old[outer, at + k, j]


@kernel
def _blend_transposed(
    old: np.ndarray, first: np.ndarray, weights: np.ndarray, new: np.ndarray
) -> None:
    inner = old.shape[2]
    old_tile = np.zeros((1, old.shape[1], _TILE * inner), np.float32)
    new_tile = np.empty((1, new.shape[1], _TILE * inner), np.float32)
    for start in range(0, len(old), _TILE):
        rows = min(_TILE, len(old) - start)
        for row in range(rows):
            for j in range(inner):
                for i in range(old.shape[1]):
                    old_tile[0, i, row * inner + j] = old[start + row, i, j]
        _blend_rows(old_tile, first, weights, new_tile)
        for row in range(rows):
            for j in range(inner):
                for i in range(new.shape[1]):
                    new[start + row, i, j] = new_tile[0, i, row * inner + j]
