"""From a file to structures by name on a grid. Label ids go no further than this."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.grids import Grid
from nnunet_organbench.io.labels import LabelSet
from nnunet_organbench.io.limits import MAX_LABELS
from nnunet_organbench.io.readers.formats import open_file
from nnunet_organbench.io.readers.segmentation import Segmentation, id_map
from nnunet_organbench.io.readers.slicer import slicer_file
from nnunet_organbench.io.readers.volume import Volume
from nnunet_organbench.metrics.runs import Runs
from nnunet_organbench.wording import listing


@dataclass(frozen=True)
class Structures:
    """What the reference or a model drew in one case.

    Attributes:
        voxels: The parts of each structure that is not empty. Regions share their parts.
        ignored: The voxels that were left unlabelled on purpose.
    """

    grid: Grid
    voxels: Mapping[str, tuple[Runs, ...]]
    ignored: tuple[Runs, ...] = ()

    def parts(self, names: Iterable[str]) -> list[Runs]:
        """Return the voxels of these structures together."""
        return [*dict.fromkeys(part for name in names for part in self.voxels.get(name, ()))]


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
        found = self.file.read(grid)
        if not isinstance(self.names, str):
            return name_structures(grid, found, self.names, self.file.path)
        if len(found) > 1:
            raise InputError(
                f"{self.file.path} holds {len(found)} labels, but is taken for the mask of "
                f"{self.names}. Put label maps directly in the folder that you give, as "
                "CASE.nii.gz, or list them with --cases and no organ."
            )
        return Structures(grid, {self.names: (*found.values(),)} if found else {})


def open_segmentation(path: Path) -> Segmentation:
    """Read and check the header of a file of structures, in any format."""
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
    voxels = {name: parts for each in files for name, parts in each.voxels.items()}
    return Structures(grid, voxels, tuple(part for each in files for part in each.ignored))


def case_grid(files: Sequence[Segmentation], image: Grid | None = None) -> Grid | None:
    """Return the first grid that a case's files state, or else the one around their voxels."""
    if stated := next((file.grid for file in files if file.grid), image):
        return stated
    boxes = [file.box for file in files if file.box]
    return boxes[0].around(boxes[1:]) if boxes else None
