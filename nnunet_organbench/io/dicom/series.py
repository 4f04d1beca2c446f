"""An image series: its grid from the headers alone, and its pixels when they are asked for."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from pydicom import Dataset, dcmread

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.dicom.elements import File, parsing
from nnunet_organbench.io.dicom.patients import Patient, case_name
from nnunet_organbench.io.dicom.pixels import read_pixels
from nnunet_organbench.io.dicom.planes import Slice, frames
from nnunet_organbench.io.grids import SeriesGrid
from nnunet_organbench.io.limits import require_supported_size
from nnunet_organbench.io.readers.volume import Block, Volume, in_slabs, millimetres


@dataclass(eq=False, repr=False)
class Series:
    """The images that share a SeriesInstanceUID.

    Attributes:
        frame, study: The UIDs of its frame of reference and its study.
        found: Its slices, and the multi-frame files whose slices are not yet read.
        strangers: The files among them that are in another frame of reference.
    """

    uid: str
    frame: str
    study: str
    modality: str
    description: str
    patient: Patient
    found: list[Slice | Path] = field(default_factory=list)
    strangers: list[Path] = field(default_factory=list)

    def __str__(self) -> str:
        return f"the series {self.name} in {self.place}"

    @property
    def name(self) -> str:
        """The neutral name of its case."""
        return case_name(self.uid)

    @property
    def place(self) -> Path:
        """The folder of its first file, or that file if it has many frames."""
        first = self.found[0]
        return first if isinstance(first, Path) else first.path.parent

    @cached_property
    def slices(self) -> tuple[Slice, ...]:
        """In the grid's order, without copies, and without a scout that lies another way."""
        if self.strangers:
            raise InputError(
                f"{self._subject} has a slice in another frame of reference, {self.strangers[0]}. "
                "Export it again, and give each scan its own SeriesInstanceUID."
            )
        stack, *others = self._stacks
        if any(len(other) > 1 or len(stack) < 3 for other in others):
            raise InputError(
                f"{self._subject} has slices of different sizes or directions, such as "
                f"{stack[0].path} and {others[0][0].path}. Export one stack of slices."
            )
        along = np.array([each.position for each in stack]) @ stack[0].axes[2]
        return tuple(stack[index] for index in np.argsort(along, kind="stable"))

    @property
    def notes(self) -> tuple[str, ...]:
        """What was decided about an unusual series. Each goes after "In FILE,"."""
        odd = "a single slice of another size or direction was passed over as a scout"
        return (odd,) if self._stacks[1:] else ()

    @property
    def files(self) -> tuple[Path, ...]:
        """Those of its slices."""
        return tuple(dict.fromkeys(each.path for each in self.slices))

    @cached_property
    def grid(self) -> SeriesGrid:
        """Columns, rows and slices. Raises `InputError` unless the slices form an even box."""
        first = self.slices[0]
        shape = (*first.shape, len(self.slices))
        require_supported_size(shape, self._subject)
        step = self._step() if shape[2] > 1 else first.step_mm or first.thickness_mm or 1.0
        return SeriesGrid(
            str(self),
            shape,
            tuple(map(millimetres, (*first.spacing_mm, step))),
            first.affine(step),
            frame=self.frame,
            slices=_by_uid(self.slices),
        )

    def keep_below(self, folder: Path) -> None:
        """Forget the files that lie elsewhere. Call it before anything else is asked."""
        start = os.path.join(folder, "")  # noqa: PTH118  # many times faster than pathlib
        self.found = [e for e in self.found if str(getattr(e, "path", e)).startswith(start)]
        self.strangers = [path for path in self.strangers if str(path).startswith(start)]

    def datasets(self) -> list[Dataset]:
        """Read the whole header of each of its files."""
        headers: list[Dataset] = []
        for path in self.files:
            with parsing(path):
                headers.append(dcmread(path, stop_before_pixels=True, force=True))
        return headers

    def pixels(self) -> np.ndarray:
        """Read the rescaled values, indexed as the grid is. They are 16-bit if they fit."""
        return read_pixels(self.slices).reshape(self.grid.shape, order="F")

    def volume(self) -> Volume:
        """Return the series as any other image, with no pixel read yet."""

        def read_blocks() -> Iterator[Block]:
            return ((0, slab) for slab in in_slabs(read_pixels(self.slices)))

        grid, files = self.grid, self.files
        return Volume(
            path=self.place, files=files, grid=grid, read_blocks=read_blocks, notes=self.notes
        )

    @property
    def _subject(self) -> str:
        return f"The series {self.name} in {self.place}"

    @cached_property
    def _stacks(self) -> list[list[Slice]]:
        """The slices that are alike, the most first. An export may hold several copies of each."""
        distinct: dict[object, Slice] = {}
        for each in self.found:
            for one in _frames_of(each) if isinstance(each, Path) else [each]:
                distinct.setdefault((one.uid, one.number, one.position), one)
        stacks: list[list[Slice]] = []
        for one in distinct.values():
            if stack := next((each for each in stacks if each[0].is_like(one)), None):
                stack.append(one)
            else:
                stacks.append([one])
        return sorted(stacks, key=len, reverse=True)

    def _step(self) -> float:
        slices, first = self.slices, self.slices[0]
        placed = np.array([each.position for each in slices]) @ first.axes.T
        along, aside = placed[:, 2], placed[:, :2] - placed[0, :2]
        steps = np.diff(along)
        if steps[twin := int(steps.argmin())] < 1e-3:
            raise InputError(
                f"{self._subject} has several slices at {along[twin]:g} mm, such as "
                f"{slices[twin].path} and {slices[twin + 1].path}. Export one phase or echo."
            )
        if np.any(np.abs(aside) > [*map(_rounding_mm, first.spacing_mm)]):
            shifts = np.linalg.norm(aside, axis=1)
            degrees = math.degrees(math.atan2(shifts[-1], along[-1] - along[0]))
            raise InputError(
                f"{self._subject} is tilted by {degrees:.3g}°: its slices are shifted sideways by "
                f"up to {shifts.max():.3g} mm, as with gantry tilt. Export it without the tilt."
            )
        step = float(steps.mean())
        if np.abs(along - along[0] - step * np.arange(len(along))).max() > _rounding_mm(step):
            usual = float(np.sort(steps)[(len(steps) - 1) // 2])
            odd = int(np.abs(steps - usual).argmax())
            is_gap = steps[odd] > 1.9 * usual and np.mean(steps > 1.5 * usual) < 0.5
            fault = "has a gap" if is_gap else "is unevenly spaced"
            raise InputError(
                f"{self._subject} {fault}: its slices at {along[odd]:g} and {along[odd + 1]:g} mm "
                f"are {steps[odd]:.4g} mm apart, and others {usual:.4g} mm. Add any slices that "
                "are missing, or export it with even spacing."
            )
        return step


def _frames_of(path: Path) -> list[Slice]:
    with parsing(path):
        return [each for each, _ in frames(File(path, "PerFrameFunctionalGroupsSequence"))]


def _by_uid(slices: Sequence[Slice]) -> dict[str, int]:
    """Nothing if slices share a UID, as frames do, and the files of some anonymisers."""
    indices = {each.uid: index for index, each in enumerate(slices)}
    return indices if len(indices) == len(slices) else {}


def _rounding_mm(edge_mm: float) -> float:
    """Return how far rounding may move a position. Some scanners give only tenths of a mm."""
    return min(max(0.05 * edge_mm, 0.101), 0.25 * edge_mm)
