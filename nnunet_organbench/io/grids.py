"""Where a volume's voxels lie, and whether two volumes lie on the same voxels."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from nibabel.orientations import axcodes2ornt, io_orientation, ornt_transform

from nnunet_organbench.errors import InputError

# Headers keep positions as float32 or as rounded text. Two grids are the same if no voxel moves
# by more than this share of a voxel.
_SLACK_VOXELS = 0.05
# Directions are less exact: NIfTI's quaternion loses digits, and ITK squares up skewed axes. They
# may differ by this angle, as long as no voxel moves half way to its neighbour.
_SLACK_RADIANS = 2e-3
_UNTURNED = axcodes2ornt("RAS")


@dataclass(frozen=True, eq=False)
class Grid:
    """A volume's geometry, with the axes in the file's order, fastest first.

    A turn is one of nibabel's orientations, for `nibabel.apply_orientation`.

    Attributes:
        source: The file that states it, for messages.
        affine: From voxel indices to millimetres towards right, anterior and superior.
        rivals: The other affines that libraries read from the same header. A file that was
            made from this one carries one of them.
        like_itk: Whether the header is as ITK writes them.
    """

    source: str
    shape: tuple[int, ...]
    spacing_mm: tuple[float, ...]
    affine: np.ndarray
    rivals: tuple[np.ndarray, ...] = ()
    like_itk: bool = False

    @property
    def size(self) -> int:
        """The number of voxels."""
        return math.prod(self.shape)

    def turn_to(self, original: "Grid") -> np.ndarray:
        """Return the turn that lays a volume on this grid over the one that it was made from.

        Raises:
            InputError: If the size, spacing, direction or position differs.
        """
        alike = (self.shape, self.spacing_mm) == (original.shape, original.spacing_mm)
        if alike and np.array_equal(self.affine, original.affine):
            return _UNTURNED
        # Scores are in the original's millimetres, so only its voxel size may be in doubt.
        own = [each for each in self._readings() if same_size(each.spacing_mm, self.spacing_mm)]
        results = [_compare(*pair) for pair in product(own, original._readings())]
        turns = [result for result in results if not isinstance(result, str)]
        if not turns:
            raise InputError(
                f"{self.source} is not on the grid of {original.source}: it {results[0]}. Export "
                "it on the original image's grid, or fix its header if only that is wrong."
            )
        # One reading may mirror the other. ITK then kept the voxels in the order it found them.
        return min(turns, key=is_turned) if self.like_itk else turns[0]

    def grown_to(self, whole: "Grid") -> tuple["Grid", tuple[int, ...]]:
        """Extend a box that was cut from `whole`. Return that grid, and the box's first index.

        Raises:
            InputError: If these are not voxels of `whole`.
        """
        for reading in whole._readings():
            low, high = self._span(reading)
            if np.all(low <= 0) and np.all(high >= self.shape):
                grown = self._between(low, high)
                with suppress(InputError):
                    grown.turn_to(reading)
                    return grown, tuple((-low).tolist())
        self.turn_to(whole)  # says how they differ
        return self, (0, 0, 0)

    def around(self, others: Sequence["Grid"]) -> "Grid":
        """Extend this grid until it holds the others too."""
        lows, highs = zip(*map(self._span, (self, *others)), strict=True)
        return self._between(np.min(lows, axis=0), np.max(highs, axis=0))

    def _readings(self) -> Iterator["Grid"]:
        yield replace(self, rivals=())
        for affine in self.rivals:
            yield Grid(self.source, self.shape, tuple(voxel_sizes(affine)), affine)

    def _span(self, other: "Grid") -> tuple[np.ndarray, np.ndarray]:
        """Return the indices here at which another grid starts and stops."""
        corners = [(0, 0, 0), np.subtract(other.shape, 1)]
        ends = apply_affine(np.linalg.solve(self.affine, other.affine), corners)
        ends = np.rint(ends.clip(-(2**31), 2**31)).astype(int)
        return ends.min(axis=0), ends.max(axis=0) + 1

    def _between(self, low: np.ndarray, high: np.ndarray) -> "Grid":
        affine = self.affine @ from_matvec(np.eye(3), low)
        return replace(self, shape=tuple((high - low).tolist()), affine=affine, rivals=())


@dataclass(frozen=True, eq=False)
class SeriesGrid(Grid):
    """The grid of a DICOM series.

    Attributes:
        frame: The UID of its frame of reference.
        slices: The index of each slice that is a file of its own, by the UID of that file.
    """

    frame: str = ""
    slices: Mapping[str, int] = field(default_factory=dict)


def is_turned(turn: np.ndarray) -> bool:
    """Say whether a turn changes anything."""
    return not np.array_equal(turn, _UNTURNED)


def undone(turn: np.ndarray) -> np.ndarray:
    """Return the turn that leads back."""
    return ornt_transform(_UNTURNED, turn)


def same_size(one: Sequence[float] | np.ndarray, other: Sequence[float] | np.ndarray) -> bool:
    """Say whether two statements of a voxel's size agree to 1%."""
    return all(math.isclose(a, b, rel_tol=1e-2) for a, b in zip(one, other, strict=True))


def _compare(grid: Grid, target: Grid) -> np.ndarray | str:
    """Return the turn from `grid` to `target`, or else how they differ."""
    mapping = np.linalg.solve(target.affine, grid.affine)
    turn = io_orientation(mapping)
    axes = np.argsort(turn[:, 0])
    signs = turn[axes, 1]
    shape, spacing = (np.take(sizes, axes) for sizes in (grid.shape, grid.spacing_mm))
    if tuple(shape) != target.shape:
        return f"has {_by(shape)} voxels, not {_by(target.shape)}"
    # At least two voxels along each axis, so that a single slice's thickness counts too.
    last = np.maximum(shape - 1, 1)
    if np.any(np.abs(spacing / target.spacing_mm - 1) * last > _SLACK_VOXELS):
        return f"has spacing {_by(spacing)} mm, not {_by(target.spacing_mm)} mm"
    drift = np.abs(mapping[:3, axes] - np.diag(signs))
    radians = (drift * np.divide.outer(spacing, spacing))[~np.eye(3, dtype=bool)]
    if not np.all(drift @ last < 0.5) or np.any(radians > _SLACK_RADIANS):
        return "has axes that point in other directions"
    shift = mapping[:3, 3] - np.where(signs < 0, shape - 1, 0)
    if np.any(np.abs(shift) > _SLACK_VOXELS + drift @ last):
        distance = np.linalg.norm(target.affine[:3, :3] @ shift)
        return f"is shifted by {distance:.4g} mm{' and mirrored' if any(signs < 0) else ''}"
    return turn


def _by(sizes: np.ndarray | tuple[float, ...]) -> str:
    return " × ".join(f"{size:g}" for size in sizes)
