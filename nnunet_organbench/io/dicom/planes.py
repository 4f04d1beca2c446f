"""Where the slices of an image and the frames of a SEG lie in the patient."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnunet_organbench.io.dicom.elements import File, Item
from nnunet_organbench.io.grids import Grid

# DICOM's axes point left and posterior, a grid's right and anterior.
_FLIP = np.diag([-1.0, -1.0, 1.0, 1.0])
_GROUPS = (
    *("PlanePositionSequence", "PlaneOrientationSequence", "PixelMeasuresSequence"),
    "PixelValueTransformationSequence",
)


@dataclass(frozen=True, slots=True)
class Slice:
    """One plane of pixels.

    Attributes:
        uid, sop_class: Those of its file.
        number: Its place among the frames of a multi-frame file, from 1.
        position: Of the first pixel's centre, in millimetres towards left, posterior and superior.
        orientation: The direction along a row, and then that along a column.
        shape, spacing_mm: Along a row and then along a column, which reverses PixelSpacing.
        step_mm, thickness_mm: What the header says, or 0. Positions count before either.
        rescale: The slope and intercept of the stored values.
    """

    path: Path
    uid: str
    sop_class: str
    number: int | None
    position: tuple[float, ...]
    orientation: tuple[float, ...]
    shape: tuple[int, int]
    spacing_mm: tuple[float, ...]
    step_mm: float
    thickness_mm: float
    rescale: tuple[float, float]

    @property
    def axes(self) -> np.ndarray:
        """The unit vectors along a row, along a column and across the plane, as rows."""
        row, column = np.reshape(self.orientation, (2, 3))
        axes = np.array([row, column, np.cross(row, column)])
        return axes / np.linalg.norm(axes, axis=1, keepdims=True)

    def affine(self, step_mm: float) -> np.ndarray:
        """Return the affine of a grid that starts with this plane."""
        placed = np.eye(4)
        placed[:3, :3], placed[:3, 3] = self.axes.T * (*self.spacing_mm, step_mm), self.position
        return _FLIP @ placed

    def is_like(self, other: "Slice") -> bool:
        """Say whether two planes have the same pixels and directions."""
        own, others = ((*each.orientation, *each.spacing_mm) for each in (self, other))
        return self.shape == other.shape and (own == others or math.dist(own, others) < 1e-3)


def to_indices(grid: Grid) -> np.ndarray:
    """Return the affine from DICOM's millimetres to a grid's voxel indices."""
    return np.linalg.solve(grid.affine, _FLIP)


def only_slice(file: File) -> Slice:
    """Return the plane of a file that has one."""
    return _slice(file, None, file, file, file, file)


def frames(file: File) -> Iterator[tuple[Slice, Item]]:
    """Yield each plane of a multi-frame file, with its own functional groups."""
    shared = file.items("SharedFunctionalGroupsSequence")
    usual = [[*(item for each in shared for item in each.items(g)), file][0] for g in _GROUPS]
    own_groups = file.items("PerFrameFunctionalGroupsSequence")
    if len(own_groups) != file.number("NumberOfFrames", 1):
        raise ValueError("it does not give a position for each of its frames")
    for number, own in enumerate(own_groups, 1):
        groups = [(own.items(g) or [other])[0] for g, other in zip(_GROUPS, usual, strict=True)]
        yield _slice(file, number, *groups), own


def _slice(
    file: File, number: int | None, placed: Item, turned: Item, measures: Item, scaled: Item
) -> Slice:
    position = placed.numbers("ImagePositionPatient")
    orientation = turned.numbers("ImageOrientationPatient")
    spacing = measures.numbers("PixelSpacing")[::-1]
    row, column = orientation[:3], orientation[3:]
    if not (
        (len(position), len(orientation), len(spacing)) == (3, 6, 2)
        and math.hypot(*position, *spacing) < 1e9
        and min(spacing) > 0
        and abs(math.hypot(*row) - 1) + abs(math.hypot(*column) - 1) < 0.02
        and abs(math.dist(row, column) - math.sqrt(2)) < 0.02
    ):
        raise ValueError("it gives no usable position, orientation or pixel spacing")
    return Slice(
        file.path,
        file.text("SOPInstanceUID"),
        file.text("SOPClassUID"),
        number,
        position,
        orientation,
        (file.short("Columns"), file.short("Rows")),
        spacing,
        abs(measures.number("SpacingBetweenSlices")),
        abs(measures.number("SliceThickness")),
        (scaled.number("RescaleSlope") or 1.0, scaled.number("RescaleIntercept")),
    )
