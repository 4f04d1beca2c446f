"""A mask's connected parts. SciPy finds them in the graph of its spans that touch.

The cost follows the number of spans, so it is the same however far apart the parts lie.
"""

from functools import cache

import numpy as np

from nnunet_organbench.compiled import kernel
from nnunet_organbench.metrics.lazy import cached_property
from nnunet_organbench.metrics.shapes import Shape

# Empty voxels after each row and each plane, so that no step reaches into the next one.
_MARGIN = 32

# A step is a move along z and y, and the most that it goes along x in either direction. These
# lead to all 26 neighbours, each pair counted once.
_CORNERS = np.array([(0, 1, 1), (1, -1, 1), (1, 0, 1), (1, 1, 1)])
_NONE = np.empty(0, np.int64)


class Components:
    """The parts of a shape, numbered from 0. Voxels that share a corner are connected.

    Attributes:
        labels: The part of each span.
        sizes: The number of voxels in each part.
    """

    def __init__(self, shape: Shape, dilation: int = 0) -> None:
        """Join the parts that would touch after `dilation` steps of growth by faces and edges."""
        self._shape, spans, frame = shape, shape.spans, shape.frame
        self._height, self._width = (frame.shape[axis] + _MARGIN for axis in frame.order[1:])
        rows = (spans[:, 0].astype(np.int64) * self._height + spans[:, 1]) * self._width
        self._starts, self._stops = rows + spans[:, 2], rows + spans[:, 3]
        self.labels = self._label(dilation)
        self.sizes = self._total(1).astype(np.int64)

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def centres(self) -> np.ndarray:
        """Each part's centroid, in voxel indices on the grid's axes."""
        z, y, first, end = self._shape.spans.T
        centres = np.column_stack([self._total(each) for each in (z, y, (first + end - 1) / 2)])
        return centres[:, np.argsort(self._shape.frame.order)] / self.sizes[:, None]

    def overlaps(self, other: "Components") -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each pair of parts that share voxels, ours first, and how many they share."""
        ours, theirs = self._touching(other, *_planes(0, 0))
        shared = np.minimum(self._stops[ours], other._stops[theirs])
        shared -= np.maximum(self._starts[ours], other._starts[theirs])
        keys, pair = np.unique(self._keys(other, ours, theirs), return_inverse=True)
        return *np.divmod(keys, max(len(other), 1)), np.bincount(pair, shared).astype(np.int64)

    def neighbours(self, other: "Components", dilation: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each pair of parts that would share voxels after ours had grown, in order."""
        each = (self._touching(other, steps) for steps in _planes(dilation, 0))
        keys = np.concatenate([np.unique(self._keys(other, *spans)) for spans in each])
        return np.divmod(np.unique(keys), max(len(other), 1))

    def shape(self, parts: tuple[int, ...]) -> Shape:
        """Return these parts together."""
        order, ends = self._by_part
        chosen = np.concatenate([order[ends[part] : ends[part + 1]] for part in parts])
        return self._shape.part(self._shape.spans[np.sort(chosen) if parts[1:] else chosen])

    @cached_property
    def _by_part(self) -> tuple[np.ndarray, np.ndarray]:
        return np.argsort(self.labels, kind="stable"), np.append(
            0, np.bincount(self.labels).cumsum()
        )

    def _total(self, values: np.ndarray | int) -> np.ndarray:
        """Sum a value over each part's voxels."""
        return np.bincount(self.labels, (self._stops - self._starts) * values)

    def _keys(self, other: "Components", ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        return self.labels[ours] * len(other) + other.labels[theirs]

    def _label(self, dilation: int) -> np.ndarray:
        # These take a tenth of a second to import, which only users with lesions should pay.
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import connected_components

        count = len(self._starts)
        labels = np.arange(count)
        # Each round joins more parts. Going a plane at a time bounds the number of links.
        planes = _planes(2 * dilation, 1)[2 * dilation + 1 :] if dilation else []
        for steps in (_CORNERS, *planes):
            first, second = labels[self._touching(self, steps, labels)]
            if len(first):
                order = np.argsort(first, kind="stable")
                ends = np.append(0, np.bincount(first, minlength=count).cumsum())
                graph = csr_array((np.ones(len(first)), second[order], ends), (count, count))
                count, joined = connected_components(graph, directed=False)
                labels = joined.astype(np.int64)[labels]
        return labels

    def _touching(
        self, other: "Components", steps: np.ndarray, joined: np.ndarray = _NONE
    ) -> np.ndarray:
        """Return two rows, ours first: the pairs of spans that any of the steps leads between.

        Args:
            joined: A label for each span. Two spans with the same one are no pair.
        """
        shifts = (steps[:, 0] * self._height + steps[:, 1]) * self._width
        spans = self._starts, self._stops, other._starts, other._stops
        return _pair_spans(*spans, shifts, steps[:, 2].copy(), joined)


@cache
def _planes(dilation: int, corners: int) -> list[np.ndarray]:
    """List, for each z, where a voxel gets by growing across faces and edges, then corners too."""
    most = dilation + corners
    dz, dy = np.mgrid[-most : most + 1, -most : most + 1]
    # One growth moves along two axes at most.
    left = 2 * dilation - (abs(dz) - corners).clip(0) - (abs(dy) - corners).clip(0)
    return list(np.stack([dz, dy, left.clip(max=dilation) + corners], axis=-1))


@kernel
def _pair_spans(
    starts: np.ndarray,
    stops: np.ndarray,
    other_starts: np.ndarray,
    other_stops: np.ndarray,
    shifts: np.ndarray,
    reaches: np.ndarray,
    joined: np.ndarray,
) -> np.ndarray:
    """Count the pairs, then list them. Both sides ascend, so each step is one walk along them."""
    pairs = np.empty((2, 0), np.int64)
    for is_listing in (False, True):
        count = 0
        for step in range(len(shifts)):
            before, after, first = shifts[step] - reaches[step], shifts[step] + reaches[step], 0
            for span in range(len(starts)):
                while first < len(other_stops) and other_stops[first] <= starts[span] + before:
                    first += 1
                other = first
                while other < len(other_starts) and other_starts[other] < stops[span] + after:
                    if not len(joined) or joined[span] != joined[other]:
                        if is_listing:
                            pairs[0, count], pairs[1, count] = span, other
                        count += 1
                    other += 1
        if not (is_listing or count):
            break
        if not is_listing:
            pairs = np.empty((2, count), np.int64)
    return pairs
