"""From the voxels of one slice to closed outlines that give exactly those voxels back.

An outline runs half way between the centres inside and outside, so no centre lies on it, and
readers need not agree on what happens there. A hole is joined to the outline around it by a channel
of no width. This keyhole is the one form of hole that DICOM defines for CLOSED_PLANAR contours.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from contourpy import LineType, contour_generator

# A channel follows a column of voxels, this far to the side of their centres. It stays inside them.
_BESIDE = 0.125
_BEND = 0.25


def trace(mask: np.ndarray) -> list[np.ndarray]:
    """Return a slice's polygons as (column, row) vertices. The first vertex is not repeated."""
    padded = np.zeros((mask.shape[0] + 2, mask.shape[1] + 2))
    padded[1:-1, 1:-1] = mask
    lines: Any = contour_generator(z=padded, line_type=LineType.ChunkCombinedOffset).lines(0.5)
    (points,), (offsets,) = lines
    if points is None:
        return []
    offsets = offsets.astype(np.intp)
    # Each line ends on its first point. Link the one before that to the start instead.
    following = np.arange(1, len(points) + 1)
    following[offsets[1:] - 2] = following[offsets[1:] - 1] = offsets[:-1]
    is_hole = np.add.reduceat(_cross(points, points[following]), offsets[:-1]) < 0
    if is_hole.any():
        rings = _with_keyholes(points, offsets, following.tolist(), is_hole, padded)
    else:
        rings = [points[start : stop - 1] for start, stop in pairwise(offsets.tolist())]
    return [_corners(ring) - 1 for ring in rings]


def _with_keyholes(
    points: np.ndarray,
    offsets: np.ndarray,
    following: list[int],
    is_hole: np.ndarray,
    mask: np.ndarray,
) -> list[np.ndarray]:
    """Join each hole's top to the first outline straight above it, which may be another hole."""
    vertices = [*map(tuple, points.tolist())]
    # From the back, so that a line's first point wins over its repeat.
    index = {vertices[at]: at for at in reversed(range(len(vertices)))}
    for start, stop in zip(offsets[:-1][is_hole], offsets[1:][is_hole], strict=True):
        hole = int(start + points[start:stop, 1].argmin())
        x, low = vertices[hole]
        high = low - int(mask[int(low) :: -1, int(x)].argmin())
        above, new = index[x, high], len(vertices)
        bends = [(x + _BESIDE, high + _BEND), (x + _BESIDE, low - _BEND)]
        vertices += [*bends, (x, low), *bends[::-1], (x, high)]
        following += [new + 1, new + 2, following[hole], new + 4, new + 5, following[above]]
        following[above], following[hole] = new, new + 3
    rings = []
    for start in offsets[:-1][~is_hole].tolist():
        ring, at = [vertices[start]], following[start]
        while at != start:
            ring.append(vertices[at])
            at = following[at]
        rings.append(np.array(ring))
    return rings


def _corners(ring: np.ndarray) -> np.ndarray:
    """Drop the vertices on straight stretches."""
    steps = np.diff(np.concatenate([ring[-1:], ring, ring[:1]]), axis=0)
    return np.asarray(ring[_cross(steps[:-1], steps[1:]) != 0])


def _cross(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.asarray(one[:, 0] * other[:, 1] - one[:, 1] * other[:, 0])
