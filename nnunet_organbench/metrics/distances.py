"""Exact distances from each point of one surface to the nearest point of another.

Nearly every point has its nearest a few voxels away, and a search of the rows around it finds
that in a few instructions. The rest go to `sweep`, whose cost does not depend on how far it is.
"""

from dataclasses import dataclass

import numpy as np

from nnunet_organbench.compiled import kernel
from nnunet_organbench.metrics.bits import leading_zeros, signed, trailing_zeros, word_at
from nnunet_organbench.metrics.frame import WINDOW, Frame
from nnunet_organbench.metrics.surfaces import Surface
from nnunet_organbench.metrics.sweep import nearest_offsets

# The rows that each point may search even after the shared allowance has run out.
_FREE_ROWS = 8
# Points swept at a time, which bounds the memory that a very noisy prediction needs.
_BATCH = 1 << 20


@dataclass(frozen=True, eq=False)
class Distances:
    """The distances from one surface to another.

    Attributes:
        mm: Ascending. One entry may stand for many points.
        weights: The area, or the number of points, at each entry of `mm`.
    """

    mm: np.ndarray
    weights: np.ndarray
    _source: Surface
    _ranks: np.ndarray
    _near_mm: np.ndarray
    _far_mm: np.ndarray

    def by_point(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the distance and the weight of every point, in no order."""
        near = self._ranks < len(self._near_mm)
        weights = self._source.weights[self._source.points[:, 3]]
        return (
            np.concatenate((self._near_mm[self._ranks[near]], self._far_mm)),
            np.concatenate((weights[near], weights[~near])),
        )


def measure(source: Surface, target: Surface, frame: Frame) -> Distances:
    """Measure from every point of `source` to `target`."""
    rows, near_mm, rank_table = frame.neighbourhood
    ranks = np.empty(len(source.points), np.uint16)
    totals = np.zeros(len(near_mm) + 1)
    _search_rows(
        source.points,
        source.weights,
        target.bits.words,
        target.bits.origin,
        target.low,
        target.high,
        rows,
        rank_table,
        _sweep_cost(source, target) // 2,
        ranks,
        totals,
    )
    reached = totals[:-1].nonzero()[0]
    mm, weights, far_mm = near_mm[reached], totals[reached], np.empty(0)
    if totals[-1]:
        far = source.points[ranks == len(near_mm)]
        batches = (far[start : start + _BATCH] for start in range(0, len(far), _BATCH))
        offsets = (nearest_offsets(batch, target.bits, frame.steps_mm) for batch in batches)
        far_mm = np.concatenate([frame.lengths_mm(list(each.T)) for each in offsets])
        mm = np.concatenate((mm, far_mm))
        order = np.argsort(mm)
        mm, weights = mm[order], np.concatenate((weights, source.weights[far[:, 3]]))[order]
    return Distances(mm, weights, source, ranks, near_mm, far_mm)


def _sweep_cost(source: Surface, target: Surface) -> int:
    """Bound the steps of sweeping every point, which the search should never cost more than."""
    _, height, width = (high - low + 1 for low, high in zip(source.low, source.high, strict=True))
    planes = target.high[0] - target.low[0] + 1
    return width * (int(np.count_nonzero(target.bits.rows)) + planes * height)


@kernel
def _search_rows(
    points: np.ndarray,
    weights: np.ndarray,
    target: np.ndarray,
    origin: tuple[int, int, int],
    low: tuple[int, int, int],
    high: tuple[int, int, int],
    rows: np.ndarray,
    rank_table: np.ndarray,
    allowance: int,
    ranks: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Write the rank of each point's distance, and total the weights by rank.

    Rows are visited nearest first, until no further row can be nearer than the best so far. The
    last rank marks a point that is out of reach, or was given up when the allowance ran out.
    """
    depth, height, width = target.shape
    row_bytes, plane_bytes = 8 * width, 8 * width * height
    unknown = len(totals) - 1
    reach_z = reach_y = 0
    for row in range(len(rows)):
        reach_z, reach_y = max(reach_z, rows[row, 0]), max(reach_y, rows[row, 1])
    for point in range(len(points)):
        z, y, x = signed(points[point, 0]), signed(points[point, 1]), signed(points[point, 2])
        best = unknown
        if (
            max(low[0] - z, z - high[0]) <= reach_z
            and max(low[1] - y, y - high[1]) <= reach_y
            and max(low[2] - x, x - high[2]) <= WINDOW
        ):
            z, y, x = z - origin[0], y - origin[1], x - origin[2] - WINDOW
            for row in range(len(rows)):
                if rank_table[row, 0] >= best:
                    break
                if row >= _FREE_ROWS:
                    allowance -= 1
                    if allowance < 0:
                        best = unknown
                        break
                # Four rows are equally far. One outside the box reads the empty margin.
                dz, dy = rows[row, 0], rows[row, 1]
                below = _inside(z - dz, depth) * plane_bytes + (x >> 3)
                above = _inside(z + dz, depth) * plane_bytes + (x >> 3)
                north = _inside(y - dy, height) * row_bytes
                south = _inside(y + dy, height) * row_bytes
                window = word_at(target, below + north) | word_at(target, below + south)
                window |= word_at(target, above + north) | word_at(target, above + south)
                window >>= np.uint64(x & 7)
                right = trailing_zeros(window >> np.uint64(WINDOW) | np.uint64(2 << WINDOW))
                left = leading_zeros(window << np.uint64(63 - WINDOW))
                best = min(best, signed(rank_table[row, np.uint64(min(left, right))]))
        ranks[point] = best
        totals[np.uint64(best)] += weights[points[point, 3]]


@kernel
def _inside(index: int, size: int) -> int:
    return signed(min(np.uint64(index), np.uint64(size - 1)))
