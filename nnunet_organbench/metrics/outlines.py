"""Added path length: how much of one outline is far from another on the same axial slice.

An outline is an array of edges, sorted by slice. Each row holds the slice, and then y and x of
both ends in mm. Every frame here is axial. The lengths are exact: no outline is sampled.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnunet_organbench.compiled import kernel
from nnunet_organbench.metrics.bits import count_ones, signed, trailing_zeros
from nnunet_organbench.metrics.frame import Frame
from nnunet_organbench.metrics.masks import Mask

# So that rounding cannot put an edge at exactly the tolerance outside it.
_SLACK_MM = 1e-9
# Outlined at a time, which bounds the memory that a very noisy mask needs.
_SLAB_VOXELS = 1 << 22
# Edges are looked up on a square of this many bins a side, which repeats over the slice.
_BINS = 128
_NO_EDGES = np.empty((0, 5))


class AddedPath(NamedTuple):
    """The length of the reference's outline, and of its parts beyond the tolerance."""

    whole_mm: float
    added_mm: float


def _cell_edges() -> tuple[np.ndarray, np.ndarray]:
    """Tabulate the edges that cross a square of four pixels, by its code: bit `2 y + x` is one.

    The outline passes half way between a pixel inside and its neighbour outside. Two pixels that
    touch only at a corner are outlined apart.
    """
    sides = {(0, 1): (-1, -0.5), (2, 3): (0, -0.5), (0, 2): (-0.5, -1), (1, 3): (-0.5, 0)}
    counts, ends = np.zeros(16, np.int64), np.zeros((16, 2, 4))
    for code in range(1, 15):
        inside = [pixel for pixel in range(4) if code >> pixel & 1]
        for place, part in enumerate([inside[:1], inside[1:]] if code in (6, 9) else [inside]):
            crossed = [at for (a, b), at in sides.items() if (a in part) != (b in part)]
            counts[code], ends[code, place] = place + 1, np.ravel(crossed)
    return counts, ends


_CELL_EDGES = _cell_edges()


def mask_path(reference: Mask, prediction: Mask, frame: Frame, tolerance_mm: float) -> AddedPath:
    """Measure on the outlines of two masks. The reference is not empty."""
    _, y_mm, x_mm = frame.steps_mm.tolist()
    first, end = reference.origin[0], reference.origin[0] + len(reference.words)
    step = max(1, _SLAB_VOXELS // (64 * max(m.words[:1].size for m in (reference, prediction))))
    totals = np.zeros(2)
    for start in range(first, end, step):
        slab = start, min(start + step, end)
        truth, drawn = (
            _trace(mask.words, mask.rows, mask.origin, *slab, y_mm, x_mm, *_CELL_EDGES)
            for mask in (reference, prediction)
        )
        totals += _uncovered(truth, drawn, tolerance_mm + _SLACK_MM, max(y_mm, x_mm))
    return AddedPath(*totals.tolist())


def polygon_path(
    reference: np.ndarray, prediction: np.ndarray | None, frame: Frame, tolerance_mm: float
) -> AddedPath:
    """Measure on two results of `polygon_edges`."""
    both = reference, _NO_EDGES if prediction is None else prediction
    lengths = [np.hypot(*(edges[:, 3:] - edges[:, 1:3]).T) for edges in both]
    # The search wants short edges. However far a stray point lies, their number is bounded.
    longest_mm = max(*frame.steps_mm[1:], sum(map(np.sum, lengths)) / 2**21)
    truth, drawn = (_cut(*each, longest_mm) for each in zip(both, lengths, strict=True))
    return AddedPath(*_uncovered(truth, drawn, tolerance_mm + _SLACK_MM, float(longest_mm)))


def polygon_edges(polygons: Sequence[np.ndarray], frame: Frame) -> np.ndarray | None:
    """Return the outline of closed polygons, or None unless each lies on one axial slice."""
    if not len(polygons):
        return None
    starts = np.concatenate(polygons)[:, frame.order]
    sizes = np.fromiter(map(len, polygons), int)
    following = np.arange(1, len(starts) + 1)
    following[sizes.cumsum() - 1] -= sizes
    stops = starts[following]
    if np.any(starts[:, 0] != stops[:, 0]):
        return None
    edges = np.hstack([starts, stops[:, 1:]])[np.any(starts != stops, axis=1)]
    # A keyhole's channel is walked there and back, and is no part of the outline.
    edges = edges[np.lexsort((edges[:, 2] + edges[:, 4], edges[:, 1] + edges[:, 3], edges[:, 0]))]
    twice = np.flatnonzero(np.all(edges[1:] == edges[:-1, [0, 3, 4, 1, 2]], axis=1))
    edges = np.delete(edges, [*twice, *twice + 1], axis=0)
    return edges * [1, *frame.steps_mm[[1, 2, 1, 2]]] if len(edges) else None


def _cut(edges: np.ndarray, lengths_mm: np.ndarray, longest_mm: float) -> np.ndarray:
    """Cut each edge into equal pieces that are no longer than this."""
    counts = np.ceil(lengths_mm / longest_mm).astype(int)
    pieces = edges.repeat(counts, axis=0)
    steps = (pieces[:, 3:] - pieces[:, 1:3]) / counts.repeat(counts)[:, None]
    pieces[:, 1:3] += (
        steps * (np.arange(len(pieces)) - (counts.cumsum() - counts).repeat(counts))[:, None]
    )
    pieces[:, 3:] = pieces[:, 1:3] + steps
    return pieces


@kernel
def _trace(
    words: np.ndarray,
    rows: np.ndarray,
    origin: tuple[int, int, int],
    start: int,
    stop: int,
    y_mm: float,
    x_mm: float,
    counts: np.ndarray,
    ends: np.ndarray,
) -> np.ndarray:
    """Outline the slices from `start` to `stop`. Square (y, x) ends with pixel (y, x)."""
    one, top = np.uint64(1), np.uint64(63)
    depth, height, width = words.shape
    edges = np.empty((0, 5))
    for is_listing in (False, True):
        count = 0
        for z in range(max(start - origin[0], 0), min(stop - origin[0], depth)):
            for y in range(1, height):
                for w in range(1, width if rows[z, y] or rows[z, y - 1] else 0):
                    north, here = words[z, y - 1, w], words[z, y, w]
                    north_west = north << one | words[z, y - 1, w - 1] >> top
                    west = here << one | words[z, y, w - 1] >> top
                    if not is_listing:  # each crossing between two pixels starts one edge
                        count += count_ones(here ^ north) + count_ones(here ^ west)
                    crossed = (here ^ north) | (here ^ west) | (here ^ north_west)
                    while is_listing and crossed:
                        bit = np.uint64(trailing_zeros(crossed))
                        crossed &= crossed - one
                        code = signed(north_west >> bit & one) + 2 * signed(north >> bit & one)
                        code += 4 * signed(west >> bit & one) + 8 * signed(here >> bit & one)
                        row, column = origin[1] + y, origin[2] + 64 * w + signed(bit)
                        for edge in range(counts[code]):
                            edges[count, 0] = origin[0] + z
                            for end in (0, 2):
                                edges[count, end + 1] = (row + ends[code, edge, end]) * y_mm
                                edges[count, end + 2] = (column + ends[code, edge, end + 1]) * x_mm
                            count += 1
        if not is_listing:
            edges = np.empty((count, 5))
    return edges


@kernel
def _uncovered(
    edges: np.ndarray, others: np.ndarray, tolerance: float, longest: float
) -> tuple[float, float]:
    """Return the length of `edges`, and of their parts beyond the tolerance from all `others`.

    The other edges of a slice are filed in bins by their middles, as linked lists. Only those in
    the four nearest bins can come within the tolerance of an edge.
    """
    reach = tolerance + longest
    per_mm = 0.5 / reach
    heads, links = np.full(_BINS * _BINS, -1, np.int32), np.empty(len(others), np.int32)
    near, covered = np.empty(len(others), np.int32), np.empty((len(others), 2))
    first = end = 0
    whole = added = 0.0
    for edge in range(len(edges)):
        z, y, x = edges[edge, 0], edges[edge, 1], edges[edge, 2]
        dy, dx = edges[edge, 3] - y, edges[edge, 4] - x
        if not edge or z != edges[edge - 1, 0]:
            for other in range(first, end):
                heads[_bin(others, other, per_mm)] = -1
            while end < len(others) and others[end, 0] < z:
                end += 1
            first = end
            while end < len(others) and others[end, 0] == z:
                place = _bin(others, end, per_mm)
                links[end], heads[place] = heads[place], end
                end += 1
        length = math.sqrt(dy * dy + dx * dx)
        whole += length
        middle_y, middle_x = y + dy / 2, x + dx / 2
        row = math.floor((middle_y - reach) * per_mm)
        column = math.floor((middle_x - reach) * per_mm)
        count, is_inside = 0, False
        for corner in range(4):
            other = heads[(row + (corner >> 1)) % _BINS * _BINS + (column + (corner & 1)) % _BINS]
            while other >= 0 and not is_inside:
                gap_y = (others[other, 1] + others[other, 3]) / 2 - middle_y
                gap_x = (others[other, 2] + others[other, 4]) / 2 - middle_x
                gap, along = gap_y * gap_y + gap_x * gap_x, abs(gap_y * dy + gap_x * dx)
                # Both ends are within the tolerance of that middle, so the whole edge is.
                is_inside = gap + along + length * length / 4 <= tolerance * tolerance
                near[count] = other
                count += gap <= reach * reach
                other = links[other]
        if not is_inside:
            added += length * _share_outside(y, x, dy, dx, others, near, count, tolerance, covered)
    return whole, added


@kernel
def _bin(edges: np.ndarray, edge: int, per_mm: float) -> int:
    row = math.floor((edges[edge, 1] + edges[edge, 3]) / 2 * per_mm)
    return row % _BINS * _BINS + math.floor((edges[edge, 2] + edges[edge, 4]) / 2 * per_mm) % _BINS


@kernel
def _share_outside(
    y: float,
    x: float,
    dy: float,
    dx: float,
    others: np.ndarray,
    near: np.ndarray,
    count: int,
    tolerance: float,
    covered: np.ndarray,
) -> float:
    """Return the share of an edge that none of the first `count` edges in `near` covers."""
    found = 0
    for place in range(count):
        other = near[place]
        from_y, from_x = others[other, 1], others[other, 2]
        along_y, along_x = others[other, 3] - from_y, others[other, 4] - from_x
        low, high = _covered(y - from_y, x - from_x, dy, dx, along_y, along_x, tolerance)
        if low <= 0 and high >= 1:
            return 0.0
        if max(low, 0.0) < min(high, 1.0):
            at = found
            while at and covered[at - 1, 0] > low:
                covered[at, 0], covered[at, 1] = covered[at - 1, 0], covered[at - 1, 1]
                at -= 1
            covered[at, 0], covered[at, 1] = low, high
            found += 1
    outside = done = 0.0
    for place in range(found):
        outside += max(covered[place, 0] - done, 0.0)
        done = max(done, covered[place, 1])
    return outside + max(1 - done, 0.0)


@kernel
def _covered(
    y: float, x: float, dy: float, dx: float, end_y: float, end_x: float, tolerance: float
) -> tuple[float, float]:
    """Return the range of t in which (y, x) + t (dy, dx) is near the edge from 0 to the end.

    The points near an edge are a rectangle along it and a disc around each end. Together they are
    convex, so a line crosses them once.
    """
    square = end_y * end_y + end_x * end_x
    half = tolerance * math.sqrt(square)
    low, high = _between(y * end_y + x * end_x, dy * end_y + dx * end_x, 0.0, square)
    enters, leaves = _between(y * end_x - x * end_y, dy * end_x - dx * end_y, -half, half)
    low, high = max(low, enters), min(high, leaves)
    if low > high:
        low, high = np.inf, -np.inf
    speed = dy * dy + dx * dx
    for to_y, to_x in ((y, x), (y - end_y, x - end_x)):
        room = tolerance * tolerance * speed - (to_y * dx - to_x * dy) ** 2
        if room > 0:
            nearest, half = -(to_y * dy + to_x * dx), math.sqrt(room)
            low, high = min(low, (nearest - half) / speed), max(high, (nearest + half) / speed)
    return low, high


@kernel
def _between(start: float, step: float, low: float, high: float) -> tuple[float, float]:
    """Return the range of t in which start + t step is from `low` to `high`."""
    if step == 0:
        return (-np.inf, np.inf) if low <= start <= high else (np.inf, -np.inf)
    first, second = (low - start) / step, (high - start) / step
    return min(first, second), max(first, second)
