"""From a file to structures by name on a grid. Label ids go no further than this."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.dicom.sniffing import is_dicom
from nnunet_organbench.io.grids import Grid, SeriesGrid
from nnunet_organbench.io.labels import LabelSet
from nnunet_organbench.io.limits import MAX_LABELS
from nnunet_organbench.io.readers.formats import open_file, volume_name
from nnunet_organbench.io.readers.segmentation import Segmentation, id_map
from nnunet_organbench.io.readers.slicer import slicer_file
from nnunet_organbench.io.readers.volume import Volume
from nnunet_organbench.metrics.runs import Runs
from nnunet_organbench.wording import listing

T = TypeVar("T")


@dataclass(frozen=True)
class Structures:
    """What the reference or a model drew in one case.

    Attributes:
        voxels: The parts of each structure that is not empty. Regions share their parts.
        ignored: The voxels that were left unlabelled on purpose.
        outlines: The closed polygons of each structure that was drawn as contours which do not
            cross. Each has a row of unrounded voxel indices for each corner, and lies on a slice.
        remarks: What was decided about a structure's unusual contours. Each goes after its name.
    """

    grid: Grid
    voxels: Mapping[str, tuple[Runs, ...]]
    ignored: tuple[Runs, ...] = ()
    outlines: Mapping[str, Sequence[np.ndarray]] = field(default_factory=dict)
    remarks: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def parts(self, names: Iterable[str]) -> list[Runs]:
        """Return the voxels of these structures together."""
        return [*dict.fromkeys(part for name in names for part in self.voxels.get(name, ()))]

    def remarks_on(self, members: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
        """Return the remarks on each organ, given the structures that make it up."""
        return {
            organ: said
            for organ, names in members.items()
            if (said := [*dict.fromkeys(r for name in names for r in self.remarks.get(name, ()))])
        }


@dataclass(frozen=True)
class NamedFile:
    """A file whose header has been read, with the meaning of its numbers.

    Attributes:
        names: A label set, or the organ if the file is a mask. With None, ids are the names.
    """

    file: Segmentation
    names: LabelSet | str | None

    def read(self, grid: Grid) -> Structures:
        """Read and check the voxels."""
        drawing = self.file.draw(grid)
        found = drawing.voxels
        numbers: Mapping[str, Sequence[int]]
        if not isinstance(self.names, str):
            named = name_structures(grid, found, self.names, self.file.path)
            numbers = self.names.organs if self.names else {}
        elif len(found) > 1:
            raise InputError(
                f"{self.file.path} holds {len(found)} labels, but is taken for the mask of "
                f"{self.names}. Put label maps directly in the folder that you give, as "
                "CASE.nii.gz, or list them with --cases and no organ."
            )
        else:
            named = Structures(grid, {self.names: (*found.values(),)} if found else {})
            numbers = {self.names: [*{*found, *drawing.remarks}]}
        outlines = _gathered((o, drawing.outlines.get(n, ())) for o in numbers for n in numbers[o])
        remarks = _gathered((o, drawing.remarks.get(n, ())) for o in numbers for n in numbers[o])
        return replace(named, outlines=_of_one_part(outlines, named.voxels), remarks=remarks)


def open_segmentation(path: Path) -> Segmentation:
    """Read and check the header of a file of structures, in any format."""
    if not volume_name(path) and path.is_file() and is_dicom(path):
        from nnunet_organbench.io.dicom.opening import open_dicom  # loads pydicom

        return open_dicom(path)
    file = open_file(path)
    return slicer_file(file) or id_map(file) if isinstance(file, Volume) else file


def name_structures(
    grid: Grid, found: Mapping[int, Runs], labels: LabelSet | None, source: str | Path
) -> Structures:
    """Give voxels their organs' names, and refuse ids that the label set does not have."""
    if labels is None:
        if len(found) > MAX_LABELS:
            raise InputError(
                f"{source} holds {len(found):,} different values, and the limit without a label "
                f"set is {MAX_LABELS:,}. Check that it is a label map and not an image."
            )
        return Structures(grid, {str(label): (runs,) for label, runs in found.items()})
    if strangers := sorted(found.keys() - labels.ids - {labels.ignore, *labels.background}):
        raise InputError(
            f"{source} holds ids that are not in the label set {labels.name}: "
            f"{listing(strangers)}. Give the right set with --labels or --reference-labels."
        )
    voxels = {
        organ: parts
        for organ, ids in labels.organs.items()
        if (parts := tuple(found[label] for label in ids if label in found))
    }
    return Structures(grid, voxels, tuple(r for i, r in found.items() if i == labels.ignore))


def joined(grid: Grid, files: Sequence[Structures]) -> Structures:
    """Put together what was read from a case's files."""
    voxels = _gathered(item for each in files for item in each.voxels.items())
    outlines = _gathered(item for each in files for item in each.outlines.items())
    return Structures(
        grid,
        voxels,
        tuple(part for each in files for part in each.ignored),
        _of_one_part(outlines, voxels),
        _gathered(item for each in files for item in each.remarks.items()),
    )


def case_grid(files: Sequence[Segmentation], image: Grid | None = None) -> Grid | None:
    """Return the first grid that a case's files state, or else the one around their voxels.

    A DICOM series comes before them all, as contours are checked against its slices.
    """
    if isinstance(image, SeriesGrid):
        return image
    if stated := next((file.grid for file in files if file.grid), image):
        return stated
    boxes = [file.box for file in files if file.box]
    return boxes[0].around(boxes[1:]) if boxes else None


def _gathered(items: Iterable[tuple[str, Sequence[T]]]) -> dict[str, tuple[T, ...]]:
    gathered: dict[str, tuple[T, ...]] = {}
    for name, parts in items:
        if parts:
            gathered[name] = (*gathered.get(name, ()), *parts)
    return gathered


def _of_one_part(outlines: Mapping[str, T], voxels: Mapping[str, Sequence[Runs]]) -> dict[str, T]:
    """The outline of a union is not that of its parts."""
    return {name: each for name, each in outlines.items() if len(voxels.get(name, ())) == 1}
