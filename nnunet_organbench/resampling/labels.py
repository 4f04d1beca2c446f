"""Resizing a label map in one pass, where nnU-Net resizes a mask for each label."""

from collections.abc import Sequence

import numpy as np

from nnunet_organbench.compiled import kernel
from nnunet_organbench.resampling.taps import Taps


def resize_labels(
    labels: np.ndarray, linear: Sequence[Taps], nearest: Sequence[Taps]
) -> np.ndarray:
    """Give each new voxel the label with the most weight among the up to eight around it.

    A tie goes to the nearest voxel's label if that is among the tied, and else to the lowest.
    """
    resized = np.empty([len(taps.first) for taps in linear], labels.dtype)
    _vote(
        np.ascontiguousarray(labels),
        tuple(np.ascontiguousarray(taps.first) for taps in linear),
        tuple(np.ascontiguousarray(taps.weights) for taps in linear),
        tuple(taps.first for taps in nearest),
        resized,
    )
    return resized


@kernel
def _vote(old: np.ndarray, first: tuple, weights: tuple, nearest: tuple, new: np.ndarray) -> None:
    along_z, along_y, along_x = weights
    depth, height, width = along_z.shape[1], along_y.shape[1], along_x.shape[1]
    found, shares = np.empty(8, old.dtype), np.empty(8)
    mixed = np.empty(old.shape[2], np.bool_)
    for z in range(new.shape[0]):
        for y in range(new.shape[1]):
            z0, y0 = first[0][z], first[1][y]
            row = old[z0, y0]
            mixed[:] = False
            for a in range(depth):
                for b in range(height):
                    for x in range(len(row)):
                        mixed[x] |= old[z0 + a, y0 + b, x] != row[x]
            for x in range(new.shape[2]):
                x0 = first[2][x]
                x1 = x0 + width - 1
                if not (mixed[x0] or mixed[x1] or row[x0] != row[x1]):
                    new[z, y, x] = row[x0]
                    continue
                # Multiplied and summed in SciPy's order, so that the same shares tie exactly.
                count = 0
                for a in range(depth):
                    for b in range(height):
                        for c in range(width):
                            found[count] = old[z0 + a, y0 + b, x0 + c]
                            shares[count] = along_z[z, a] * along_y[y, b] * along_x[x, c]
                            count += 1
                closest = old[nearest[0][z], nearest[1][y], nearest[2][x]]
                new[z, y, x] = _winner(found, shares, count, closest)


@kernel
def _winner(found: np.ndarray, shares: np.ndarray, count: int, closest: float) -> float:
    winner, best = closest, -1.0
    for i in range(count):
        label, total = found[i], 0.0
        for j in range(count):
            if found[j] == label:
                total += shares[j]
        preferred = label == closest or (winner != closest and label < winner)
        if total > best or (total == best and preferred):
            winner, best = label, total
    return winner
