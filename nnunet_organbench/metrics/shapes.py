"""One side's voxels of one organ, and what is derived from them when a metric first asks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnunet_organbench.metrics.conventions import Convention
from nnunet_organbench.metrics.distances import Distances, measure
from nnunet_organbench.metrics.frame import Frame
from nnunet_organbench.metrics.lazy import cached_property
from nnunet_organbench.metrics.masks import Mask
from nnunet_organbench.metrics.outlines import polygon_edges
from nnunet_organbench.metrics.spans import Position, find_position, find_spans, paint_spans
from nnunet_organbench.metrics.surfaces import Surface, find_surface


@dataclass(frozen=True, eq=False)
class Shape:
    """A mask on its frame.

    Attributes:
        polygons: The closed outlines that the mask was filled from, in the grid's voxel indices.
    """

    mask: Mask
    frame: Frame
    convention: Convention
    polygons: Sequence[np.ndarray] = ()

    @property
    def count(self) -> int:
        """The number of voxels."""
        return self.mask.count

    @cached_property
    def surface(self) -> Surface:
        """The surface, in the convention's sense. An empty shape has none."""
        return find_surface(self.mask, self.frame, elements=self.convention.elements)

    @cached_property
    def spans(self) -> np.ndarray:
        """The runs of voxels along x."""
        return find_spans(self.mask)

    @cached_property
    def position(self) -> Position:
        """The centroid and the extents. An empty shape has none."""
        return find_position(self.spans, self.frame)

    @property
    def axial(self) -> "Shape":
        """The same voxels on a frame whose z counts the axial slices."""
        return self if self.frame.is_axial else self._turned

    @cached_property
    def slices(self) -> set[int]:
        """The axial slices that hold a voxel."""
        mask = self.axial.mask
        return set((np.flatnonzero(mask.words.any(axis=(1, 2))) + mask.origin[0]).tolist())

    @cached_property
    def edges(self) -> np.ndarray | None:
        """The edges of the polygons, if there are any and they lie on the axial slices."""
        return polygon_edges(self.polygons, self.frame.axial)

    def distances(self, other: "Shape") -> tuple[Distances, Distances]:
        """Measure from this surface to the other, and back."""
        here, there = self.surface, other.surface
        return measure(here, there, self.frame), measure(there, here, self.frame)

    def part(self, spans: np.ndarray) -> "Shape":
        """Return the shape of some of the spans."""
        return Shape(paint_spans(spans, self.frame, self.frame), self.frame, self.convention)

    def on_slices(self, slices: set[int]) -> "Shape":
        """Return the part that lies on these axial slices."""
        if self.slices <= slices:
            return self
        spans = self.axial.spans[np.isin(self.axial.spans[:, 0], list(slices))]
        return Shape(paint_spans(spans, self.frame.axial, self.frame), self.frame, self.convention)

    def array(self) -> np.ndarray:
        """Return the whole grid as booleans."""
        array = np.zeros(self.frame.shape, bool)
        if self.count:
            box, inside = self.mask.crop(self.frame)
            array[box] = inside
        return array

    @cached_property
    def _turned(self) -> "Shape":
        frame = self.frame.axial
        return Shape(paint_spans(self.spans, self.frame, frame), frame, self.convention)
