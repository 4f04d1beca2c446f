"""From polygons to voxels.

A voxel is inside if its centre is inside by the even-odd rule, or on an outline. No corner is
rounded. A polygon within another is a hole. Where the even-odd rule would erase what someone drew
twice, the polygons are united.
"""

from dataclasses import dataclass

import numpy as np

from nnunet_organbench.compiled import kernel
from nnunet_organbench.metrics.lazy import cached_property

# A centre this near an outline is on it. All lengths here are in voxels.
_ON_PATH = 1e-4
# The inside is tested this far from each centre, so that no test falls exactly on an edge.
_NUDGE_X, _NUDGE_Y = _ON_PATH / np.pi, _ON_PATH / np.sqrt(2)
# The times that a structure's outlines may cross a row. A whole body needs under a million.
MAX_CROSSINGS = 2**25
PLAIN, DUPLICATE, CROSSING = range(3)

# Ranges of positions in a volume whose x is fastest: their starts, and their stops.
Spans = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Polygons:
    """The closed polygons of one structure.

    Attributes:
        x, y: The corners of one polygon after the other.
        counts, slices: Each polygon's number of corners, and its slice.
    """

    x: np.ndarray
    y: np.ndarray
    counts: np.ndarray
    slices: np.ndarray

    @cached_property
    def firsts(self) -> np.ndarray:
        """The index of each polygon's first corner."""
        return np.cumsum(self.counts) - self.counts

    @cached_property
    def following(self) -> np.ndarray:
        """The index of the corner that follows each."""
        following = np.arange(1, len(self.x) + 1)
        following[self.firsts + self.counts - 1] = self.firsts
        return following

    @cached_property
    def boxes(self) -> np.ndarray:
        """Each polygon's lowest x and y, and then its highest."""
        ends = (np.minimum, np.maximum)
        return np.column_stack([e.reduceat(v, self.firsts) for e in ends for v in (self.x, self.y)])

    @property
    def areas(self) -> np.ndarray:
        """By the shoelace formula."""
        x, y, following = self.x, self.y, self.following
        return np.abs(np.add.reduceat(x * y[following] - y * x[following], self.firsts)) / 2


def rasterise(
    polygons: Polygons, width: int, height: int, *, is_xor: bool = False
) -> tuple[Spans, np.ndarray]:
    """Return the voxels as ordered spans, and whether each polygon is a DUPLICATE or CROSSING.

    Args:
        is_xor: Whether the file asks for the even-odd rule even where polygons cross.
    """
    owners, (starts, stops), outline = _trace(polygons, width, height)
    kinds = np.full(len(polygons.counts), PLAIN, np.uint8)
    if is_xor:
        ends = np.sort(np.concatenate([starts, stops]))
        inside = [(ends[::2], ends[1::2])]
    else:
        is_shared = _shares_voxels(owners, starts, stops, len(kinds))[owners]
        inside = [(starts[~is_shared], stops[~is_shared])]
        if is_shared.any():
            shared = owners[is_shared], starts[is_shared], stops[is_shared]
            inside.append(_layered(polygons, *shared, width * height, kinds))
    return _united([*inside, outline]), kinds


def _trace(polygons: Polygons, width: int, height: int) -> tuple[np.ndarray, Spans, Spans]:
    """Return the spans inside each polygon, after the polygon of each, and those on the paths."""
    x, y, following = polygons.x, polygons.y, polygons.following
    first = np.ceil(np.minimum(y, y[following]) - _ON_PATH).clip(0, height)
    last = np.floor(np.maximum(y, y[following]) + _ON_PATH).clip(-1, height - 1)
    counts = (last - first + 1).clip(0).astype(np.int64)
    if counts.sum() > MAX_CROSSINGS:
        raise ValueError(f"its contours cross rows of voxels more than {MAX_CROSSINGS:,} times")
    # One entry for each edge and each row that it touches.
    edges = np.repeat(np.arange(len(x)), counts)
    rows = (first - np.cumsum(counts) + counts)[edges] + np.arange(len(edges))
    owners = np.repeat(np.arange(len(polygons.counts)), polygons.counts)[edges]
    x0, y0, x1, y1 = x[edges], y[edges], x[following[edges]], y[following[edges]]
    bases = (polygons.slices[owners] * height + rows.astype(np.int64)) * width

    def x_at(level: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            return x0 + (x1 - x0) * np.fmin(np.fmax((level - y0) / (y1 - y0), 0), 1)

    below, above = x_at(rows - _ON_PATH), x_at(rows + _ON_PATH)
    left = np.ceil(np.minimum(below, above) - _ON_PATH).clip(0, width).astype(np.int64)
    right = (np.floor(np.maximum(below, above) + _ON_PATH) + 1).clip(0, width).astype(np.int64)
    on_path = left < right
    outline = (bases + left)[on_path], (bases + right)[on_path]

    level = rows + _NUDGE_Y
    crosses = (y0 <= level) != (y1 <= level)
    ends = bases + np.ceil(x_at(level) - _NUDGE_X).clip(0, width).astype(np.int64)
    # Sorted by polygon and then by position, the crossings are starts and stops in turn.
    keys = np.sort((owners << 32 | ends)[crosses])
    owners, starts, stops = keys[::2] >> 32, keys[::2] & 0xFFFFFFFF, keys[1::2] & 0xFFFFFFFF
    kept = starts < stops
    return owners[kept], (starts[kept], stops[kept]), outline


def _shares_voxels(
    owners: np.ndarray, starts: np.ndarray, stops: np.ndarray, polygons: int
) -> np.ndarray:
    """Say for each polygon whether another covers any of its voxels."""
    order = np.argsort(starts, kind="stable")
    overlaps = starts[order][1:] < np.maximum.accumulate(stops[order])[:-1]
    shares = np.zeros(polygons, bool)
    shares[owners[order][1:][overlaps]] = shares[owners[order][:-1][overlaps]] = True
    return shares


def _layered(
    polygons: Polygons,
    owners: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    plane: int,
    kinds: np.ndarray,
) -> Spans:
    """Return the inside of polygons that share voxels, and fill in their `kinds`."""
    sizes, areas = np.bincount(owners, stops - starts, len(kinds)), polygons.areas
    order = np.lexsort((-areas, -sizes, polygons.slices))
    order = order[sizes[order] > 0]
    bounds = np.searchsorted(owners, np.arange(len(kinds) + 1))
    shapes = np.column_stack([polygons.boxes, np.sqrt(areas)])
    spans = np.empty((2 * len(starts), 2), np.int64)
    found = _layer(order, polygons.slices, bounds, starts, stops, shapes, plane, kinds, spans)
    return spans[:found, 0], spans[:found, 1]


@kernel
def _layer(
    order: np.ndarray,
    slices: np.ndarray,
    bounds: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    shapes: np.ndarray,
    plane: int,
    kinds: np.ndarray,
    spans: np.ndarray,
) -> int:
    """Paint each slice's polygons, the largest first. Each lies one deeper than what it covers.

    A voxel is inside if the depth of its topmost polygon is odd. Return the number of `spans`.
    """
    top = np.zeros(plane, np.int32)  # one more than the polygon's index
    depths = np.zeros(len(kinds) + 1, np.int32)
    found = first = 0
    for place in range(len(order)):
        own = order[place]
        base = slices[own] * plane
        under, depth = top[starts[bounds[own]] - base], len(order)
        for span in range(bounds[own], bounds[own + 1]):
            last = -1
            for other in top[starts[span] - base : stops[span] - base]:
                if other != last:
                    last, depth = other, min(depth, depths[other] + 1)
                    if other != under:
                        kinds[own] = CROSSING
        if under and kinds[own] == PLAIN:
            kinds[own] = DUPLICATE
            for measure in range(shapes.shape[1]):
                if abs(shapes[own, measure] - shapes[under - 1, measure]) > 100 * _ON_PATH:
                    kinds[own] = PLAIN
        if kinds[own] != DUPLICATE:
            depths[own + 1] = depth
            for span in range(bounds[own], bounds[own + 1]):
                top[starts[span] - base : stops[span] - base] = own + 1
        if place + 1 < len(order) and slices[order[place + 1]] == slices[own]:
            continue
        for painted in order[first : place + 1]:
            for span in range(bounds[painted], bounds[painted + 1]):
                at, stop = starts[span] - base, stops[span] - base
                while at < stop:
                    start, other = at, top[at]
                    while at < stop and top[at] == other:
                        top[at] = 0
                        at += 1
                    if depths[other] & 1:
                        spans[found, 0], spans[found, 1] = base + start, base + at
                        found += 1
        first = place + 1
    return found


def _united(parts: list[Spans]) -> Spans:
    starts, stops = (np.concatenate(each) for each in zip(*parts, strict=True))
    kept = starts < stops
    starts, stops = np.sort(starts[kept]), np.sort(stops[kept])
    opens = np.ones(len(starts), bool)
    opens[1:] = starts[1:] > stops[:-1]
    return starts[opens], stops[np.roll(opens, -1)]
