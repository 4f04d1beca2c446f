"""The grid on which one case is scored, with the tables that depend only on its spacing."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from surface_distance import lookup_tables

# How many voxels to either side one 64-bit read of a row is sure to show.
WINDOW = 28
# For each code of eight voxels, the normals of up to four triangles.
_NORMALS = np.array(
    [[*each, *[[0, 0, 0]] * (4 - len(each))] for each in lookup_tables._NEIGHBOUR_CODE_TO_NORMALS]
)


def area_table(spacing_mm: Sequence[float]) -> np.ndarray:
    """Equal surface-distance's table of areas, whose loop is slower than scoring a small array."""
    a, b, c = spacing_mm
    normals = _NORMALS * (b, a, a) * (c, c, b)
    return np.sqrt(np.vecdot(normals, normals)).sum(axis=1)


class Frame:
    """A grid's shape and spacing, in the order of the reference's axes.

    The kernels name their axes z, y and x. They pack x into bits and search along it for free,
    so x is the axis with the finest spacing and z the one with the coarsest.

    Attributes:
        order: The grid's axis for each of z, y and x.
    """

    def __init__(
        self,
        shape: Sequence[int],
        spacing_mm: Sequence[float],
        stored_axes: Sequence[int],
        affine: np.ndarray | None = None,
        *,
        first: int | None = None,
    ) -> None:
        """Among axes of like spacing, keep the order of `stored_axes`, slowest first.

        Args:
            affine: Says where the axes point. Default: right, anterior and superior.
            first: The axis that is z, whatever its spacing.
        """
        self.shape = tuple(shape)
        self.spacing_mm = tuple(spacing_mm)
        self.order = sorted(stored_axes, key=lambda axis: -round(math.log(spacing_mm[axis]), 1))
        self.order.sort(key=lambda axis: axis != first)
        self.steps_mm = np.take(spacing_mm, self.order)
        self.voxel_ml = math.prod(spacing_mm) / 1000
        self.diagonal_mm = math.hypot(*map(math.prod, zip(shape, spacing_mm, strict=True)))
        self._affine = affine

    @cached_property
    def to_patient(self) -> np.ndarray:
        """From steps along z, y and x to mm towards right, anterior and superior."""
        axes = (np.eye(3) if self._affine is None else self._affine[:3, :3])[:, self.order]
        return np.ascontiguousarray(axes / np.linalg.norm(axes, axis=0) * self.steps_mm)

    @cached_property
    def slice_axis(self) -> int:
        """The grid's axis that is nearest to the line from the feet to the head."""
        return self.order[int(np.abs(self.to_patient[2] / self.steps_mm).argmax())]

    @property
    def is_axial(self) -> bool:
        """Whether z counts the axial slices."""
        return self.order[0] == self.slice_axis

    @cached_property
    def axial(self) -> "Frame":
        """The same grid, with z counting the axial slices."""
        return Frame(self.shape, self.spacing_mm, self.order, self._affine, first=self.slice_axis)

    def lengths_mm(self, offsets: Sequence[np.ndarray]) -> np.ndarray:
        """Measure offsets along z, y and x.

        The operations and their order are those of SciPy's distance transform, so that a
        distance at exactly a tolerance falls on the same side of it.
        """
        a, b, c = (offsets[self.order.index(axis)] * mm for axis, mm in enumerate(self.spacing_mm))
        return np.sqrt(a * a + b * b + c * c)

    @cached_property
    def element_areas(self) -> np.ndarray:
        """The area in mm² of each surface element, by its code: bit `4 z + 2 y + x` is a voxel."""
        areas = area_table(self.spacing_mm)
        weights = lookup_tables.ENCODE_NEIGHBOURHOOD_3D_KERNEL.transpose(self.order).ravel()
        return areas[(np.arange(256)[:, None] >> np.arange(8) & 1) @ weights]

    @cached_property
    def neighbourhood(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Every offset shorter than the window, for the search around a point.

        Returns:
            The rows as (dz, dy), nearest first; the distinct distances in mm, ascending; and for
            each row and each dx up to `WINDOW + 1`, the index of its distance. An index equal to
            the number of distances means out of reach.
        """
        zero, steps = np.zeros(1), np.arange(WINDOW + 2)
        reach = self.lengths_mm((zero, zero, steps[-1:]))[0]
        spans = (np.arange(min(2 * WINDOW, self.shape[axis] + 1)) for axis in self.order[:2])
        dz, dy = (grid.ravel() for grid in np.meshgrid(*spans))
        row_mm = self.lengths_mm((dz, dy, zero))
        rows = np.argsort(row_mm)[: np.count_nonzero(row_mm < reach)]
        lengths = self.lengths_mm((dz[rows, None], dy[rows, None], steps))
        distances = np.unique(lengths[lengths < reach])
        ranks = np.searchsorted(distances, lengths).astype(np.uint16)
        return np.column_stack((dz[rows], dy[rows])), distances, ranks
