"""A separable Euclidean distance transform, evaluated only where it is asked for.

For each x at which there are points, it finds the nearest set bit of every row, then the nearest
row of every plane, then the nearest plane. The last two are lower envelopes of parabolas
(Felzenszwalb and Huttenlocher, 2012), so the cost is at most linear in the volume of the box
around both surfaces.
"""

import numpy as np

from nnunet_organbench.compiled import kernel
from nnunet_organbench.metrics.bits import trailing_zeros
from nnunet_organbench.metrics.masks import Mask

_NOWHERE = 1 << 30


def nearest_offsets(points: np.ndarray, target: Mask, steps_mm: np.ndarray) -> np.ndarray:
    """Return the offset in voxels from each point (z, y, x) to the nearest set bit of `target`."""
    order = np.lexsort(points.T[:3])
    z, y, x = (points[order, axis].astype(np.int32) - target.origin[axis] for axis in range(3))
    # A column is the points that share x and y; a sheet is the columns that share x.
    column_starts = _starts(x, y)
    column_y = y[column_starts[:-1]]
    sheet_starts = _starts(x[column_starts[:-1]])
    row_z, row_y = (index.astype(np.int32) for index in target.rows.nonzero())
    plane_starts = _starts(row_z)
    plane_z = row_z[plane_starts[:-1]]
    longest = max(len(plane_z), target.rows.shape[1])
    found = np.empty((len(points), 3), np.int32)
    _sweep(
        (z, x, column_y, column_starts, sheet_starts),
        (row_z, row_y, plane_z, plane_starts),
        target.words,
        steps_mm**2,
        np.full((3, len(row_z)), -_NOWHERE, np.int32),
        np.empty((len(plane_z), np.diff(sheet_starts).max()), np.int32),
        (np.empty(longest), np.empty(longest, np.int32), np.empty(int(np.ptp(z)) + 1, np.int32)),
        found,
    )
    offsets = np.empty_like(found)
    offsets[order] = found
    return offsets


def _starts(*keys: np.ndarray) -> np.ndarray:
    """Return where each group of equal keys starts, and then the end."""
    changed = np.any([key[1:] != key[:-1] for key in keys], axis=0)
    return np.flatnonzero(np.concatenate(([True], changed, [True])))


@kernel
def _sweep(
    points: tuple[np.ndarray, ...],
    rows: tuple[np.ndarray, ...],
    words: np.ndarray,
    step_squared: np.ndarray,
    cursors: np.ndarray,
    nearest_row: np.ndarray,
    scratch: tuple[np.ndarray, ...],
    offsets: np.ndarray,
) -> None:
    point_z, point_x, column_y, column_starts, sheet_starts = points
    row_z, row_y, plane_z, plane_starts = rows
    heights, hull, nearest_plane = scratch
    left, right, row_dx = cursors[0], cursors[1], cursors[2]
    for sheet in range(len(sheet_starts) - 1):
        first, end = sheet_starts[sheet], sheet_starts[sheet + 1]
        x = point_x[column_starts[first]]
        for plane in range(len(plane_z)):
            start, stop = plane_starts[plane], plane_starts[plane + 1]
            for row in range(start, stop):
                # x only grows, so each row keeps its set bits on either side of it.
                while right[row] < x:
                    left[row] = right[row]
                    right[row] = _next_bit(words, row_z[row], row_y[row], max(right[row] + 1, 0))
                row_dx[row] = min(x - left[row], right[row] - x)
                heights[row - start] = step_squared[2] * row_dx[row] * row_dx[row]
            sites, wanted = row_y[start:stop], column_y[first:end]
            _lowest(sites, heights, step_squared[1], wanted, hull, nearest_row[plane])
        for column in range(first, end):
            for plane in range(len(plane_z)):
                row = plane_starts[plane] + nearest_row[plane, column - first]
                dy, dx = row_y[row] - column_y[column], row_dx[row]
                heights[plane] = step_squared[1] * dy * dy + step_squared[2] * dx * dx
            start, stop = column_starts[column], column_starts[column + 1]
            _lowest(plane_z, heights, step_squared[0], point_z[start:stop], hull, nearest_plane)
            for point in range(start, stop):
                plane = nearest_plane[point - start]
                row = plane_starts[plane] + nearest_row[plane, column - first]
                offsets[point, 0] = plane_z[plane] - point_z[point]
                offsets[point, 1] = row_y[row] - column_y[column]
                offsets[point, 2] = row_dx[row]


@kernel
def _next_bit(words: np.ndarray, z: int, y: int, start: int) -> int:
    wanted = ~np.uint64(0) << np.uint64(start & 63)
    for w in range(start >> 6, words.shape[2]):
        if words[z, y, w] & wanted:
            return 64 * w + trailing_zeros(words[z, y, w] & wanted)
        wanted = ~np.uint64(0)
    return _NOWHERE


@kernel
def _lowest(
    sites: np.ndarray,
    heights: np.ndarray,
    step_squared: float,
    wanted: np.ndarray,
    hull: np.ndarray,
    lowest: np.ndarray,
) -> None:
    """For each wanted position, find the site with the least `height + (step × offset)²`.

    Both the sites and the wanted positions ascend.
    """
    size = 0
    for c in range(len(sites)):
        while size > 1:
            a, b = hull[size - 2], hull[size - 1]
            ab, bc = sites[b] - sites[a], sites[c] - sites[b]
            above_chord = (heights[b] - heights[a]) * bc - (heights[c] - heights[b]) * ab
            if above_chord < step_squared * (ab * bc * (ab + bc)):
                break
            size -= 1
        hull[size] = c
        size += 1
    at = 0
    for index in range(len(wanted)):
        while at + 1 < size:
            a, b = hull[at], hull[at + 1]
            to_a, to_b = wanted[index] - sites[a], wanted[index] - sites[b]
            if heights[b] - heights[a] > step_squared * (to_a * to_a - to_b * to_b):
                break
            at += 1
        lowest[index] = hull[at]
