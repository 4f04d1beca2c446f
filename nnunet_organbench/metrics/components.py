"""A mask's connected parts. SciPy finds them in the graph of its spans that touch.

The cost follows the number of spans, so it is the same however far apart the parts lie.
"""

from collections.abc import Iterator
from functools import cache, cached_property
from itertools import groupby, product

import numpy as np

from nnunet_organbench.metrics.shapes import Shape

# Empty voxels after each row and each plane, so that no step reaches into the next one.
_MARGIN = 32

# Along z and y, and the most along x in either direction.
_Step = tuple[int, int, int]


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
        self.labels = self._label([s for s in _steps(2 * dilation, 1) if s[:2] >= (0, 0)])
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
        ours, theirs = self._touching(other, (0, 0, 0))
        shared = np.minimum(self._stops[ours], other._stops[theirs])
        shared -= np.maximum(self._starts[ours], other._starts[theirs])
        keys, pair = np.unique(self._keys(other, ours, theirs), return_inverse=True)
        return *np.divmod(keys, max(len(other), 1)), np.bincount(pair, shared).astype(np.int64)

    def neighbours(self, other: "Components", dilation: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each pair of parts that would share voxels after ours had grown, in order."""
        each = (self._touching(other, step) for step in _steps(dilation, 0))
        keys = np.concatenate([np.unique(self._keys(other, *spans)) for spans in each])
        return np.divmod(np.unique(keys), max(len(other), 1))

    def shape(self, parts: tuple[int, ...]) -> Shape:
        """Return these parts together."""
        order, ends = self._by_part
        chosen = np.concatenate([order[ends[part] : ends[part + 1]] for part in parts])
        return self._shape.part(self._shape.spans[np.sort(chosen)])

    @cached_property
    def _by_part(self) -> tuple[np.ndarray, np.ndarray]:
        return np.argsort(self.labels), np.append(0, np.bincount(self.labels).cumsum())

    def _total(self, values: np.ndarray | int) -> np.ndarray:
        """Sum a value over each part's voxels."""
        return np.bincount(self.labels, (self._stops - self._starts) * values)

    def _keys(self, other: "Components", ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        return self.labels[ours] * len(other) + other.labels[theirs]

    def _label(self, steps: list[_Step]) -> np.ndarray:
        # These take a tenth of a second to import, which only users with lesions should pay.
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        count = len(self._starts)
        labels = np.arange(count)
        for _, plane in groupby(steps if count else (), key=lambda step: step[0]):
            first, second = np.hstack([*self._links(labels, plane)])
            graph = coo_array((np.ones(len(first)), (first, second)), (count, count))
            count, joined = connected_components(graph, directed=False)
            labels = joined.astype(np.int64)[labels]
        return labels

    def _links(self, labels: np.ndarray, steps: Iterator[_Step]) -> Iterator[np.ndarray]:
        """Yield, for each step, the pairs of different labels that it joins."""
        for step in steps:
            first, second = (labels[spans] for spans in self._touching(self, step))
            yield np.stack([first, second])[:, first != second]

    def _touching(self, other: "Components", step: _Step) -> tuple[np.ndarray, np.ndarray]:
        """Return each pair of spans that one step leads between, ours first."""
        dz, dy, reach = step
        shift = (dz * self._height + dy) * self._width
        first = np.searchsorted(other._stops, self._starts + (shift - reach), "right")
        counts = np.searchsorted(other._starts, self._stops + (shift + reach)) - first
        ours = np.arange(len(counts)).repeat(counts)
        return ours, np.arange(len(ours)) + (first + counts - counts.cumsum())[ours]


@cache
def _steps(dilation: int, corners: int) -> list[_Step]:
    """List where a voxel gets by growing across faces and edges, and then across corners too."""
    most = dilation + corners
    steps = []
    for dz, dy in product(range(-most, most + 1), repeat=2):
        # One growth moves along two axes at most.
        left = 2 * dilation - max(abs(dz) - corners, 0) - max(abs(dy) - corners, 0)
        steps.append((dz, dy, min(left, dilation) + corners))
    return steps
