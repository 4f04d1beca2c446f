"""Where a volume's voxels lie, and whether two volumes lie on the same voxels."""

import math
from dataclasses import dataclass

import numpy as np

# Headers keep positions as float32 or as rounded text. Two grids are the same if no voxel moves
# by more than this share of a voxel.
_SLACK_VOXELS = 0.05
# Directions are less exact: NIfTI's quaternion loses digits, and ITK squares up skewed axes. They
# may differ by this angle, as long as no voxel moves half way to its neighbour.
_SLACK_RADIANS = 2e-3


@dataclass(frozen=True)
class Turn:
    """A change of orientation: new axis `i` is old axis `axes[i]`, reversed if `flips[i]`."""

    axes: tuple[int, ...] = (0, 1, 2)
    flips: tuple[bool, ...] = (False, False, False)

    def apply(self, array: np.ndarray) -> np.ndarray:
        """Return a view of `array` in the new orientation."""
        return np.flip(array.transpose(self.axes), tuple(np.flatnonzero(self.flips)))


class GridMismatch(ValueError):
    """Two grids are not the same voxels in any orientation. The message says how they differ."""


@dataclass(frozen=True, eq=False)
class Grid:
    """A volume's geometry, with the axes in the file's order, fastest first.

    Attributes:
        affine: From voxel indices to millimetres towards right, anterior and superior.
    """

    shape: tuple[int, ...]
    spacing_mm: tuple[float, ...]
    affine: np.ndarray

    @property
    def size(self) -> int:
        """The number of voxels."""
        return math.prod(self.shape)

    def box_in(self, whole: "Grid") -> tuple[slice, ...] | None:
        """Return the box of `whole` that has these very voxels in this order, if there is one."""
        mapping = np.linalg.lstsq(whole.affine, self.affine)[0][:3]
        start = np.rint(mapping[:, 3]).astype(int)
        stop = start + self.shape
        moved = np.abs(mapping - np.column_stack((np.eye(3), start))) @ (*self.shape, 1)
        if moved.max() > _SLACK_VOXELS or start.min() < 0 or np.any(stop > whole.shape):
            return None
        return tuple(map(slice, start, stop))

    def turn_to(self, target: "Grid") -> Turn:
        """Return the turn that lays a volume on this grid over one on `target`.

        Raises:
            GridMismatch: If the size, spacing, direction or position differs.
        """
        mapping = np.linalg.solve(target.affine, self.affine)[:3]
        turn = _nearest_turn(mapping[:, :3])
        shape, spacing = (np.take(sizes, turn.axes) for sizes in (self.shape, self.spacing_mm))
        if tuple(shape) != target.shape:
            raise GridMismatch(f"has {_by(shape)} voxels, not {_by(target.shape)}")
        # At least two voxels along each axis, so that a single slice's thickness counts too.
        last = np.maximum(shape - 1, 1)
        if np.any(np.abs(spacing / target.spacing_mm - 1) * last > _SLACK_VOXELS):
            raise GridMismatch(f"has spacing {_by(spacing)} mm, not {_by(target.spacing_mm)} mm")
        drift = np.abs(mapping[:, turn.axes] - np.diag(np.where(turn.flips, -1, 1)))
        radians = (drift * np.divide.outer(spacing, spacing))[~np.eye(3, dtype=bool)]
        if np.any(drift @ last >= 0.5) or np.any(radians > _SLACK_RADIANS):
            raise GridMismatch("has axes that point in other directions")
        shift = mapping[:, 3] - np.where(turn.flips, shape - 1, 0)
        if np.any(np.abs(shift) > _SLACK_VOXELS + drift @ last):
            distance = np.linalg.norm(target.affine[:3, :3] @ shift)
            mirrored = " and mirrored" if any(turn.flips) else ""
            raise GridMismatch(f"is shifted by {distance:.4g} mm{mirrored}")
        return turn

    def turn_to_ras(self) -> Turn:
        """Return the turn after which the axes point nearest to right, anterior and superior."""
        return _nearest_turn(self.affine[:3, :3])


def _nearest_turn(directions: np.ndarray) -> Turn:
    """Pair each new axis (a row) with the old axis (a column) that runs most nearly along it."""
    closeness = np.abs(directions) / np.linalg.norm(directions, axis=0)
    axes = [0, 0, 0]
    for _ in range(3):
        new, old = divmod(int(closeness.argmax()), 3)
        axes[new] = old
        closeness[new, :] = closeness[:, old] = -1
    return Turn(tuple(axes), tuple(bool(directions[new, old] < 0) for new, old in enumerate(axes)))


def _by(sizes: np.ndarray | tuple[float, ...]) -> str:
    return " × ".join(f"{size:g}" for size in sizes)
