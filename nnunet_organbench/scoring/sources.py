"""Finding the cases in what a user points at: a file, or a folder of files or of folders."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import PathLike, read_json
from nnunet_organbench.io.labels import is_known_organ
from nnunet_organbench.io.readers.formats import SUFFIXES, open_channels, volume_name
from nnunet_organbench.io.readers.maps import list_masks, list_volumes
from nnunet_organbench.io.readers.slicer import segment_names
from nnunet_organbench.scoring.naming import map_among

# Folders of a data set that hold label maps. They are not cases with masks.
_LABEL_FOLDERS = ("labelsTr", "labelsTs", "labelsVa", "gt_segmentations", "labels")


@dataclass(frozen=True)
class Source:
    """The reference, or one model's predictions.

    Attributes:
        cases: Each case's label map, or its folder of masks.
        structures: The names of its masks or segments, if it has those in place of label ids.
        expected: The cases that it should have. None means all of the reference's.
        folds: The fold that held each case out.
        notes: Each goes after the names of the models that it holds for.
        hint: Why all of the reference's cases are expected, if that may surprise.
    """

    path: Path
    cases: Mapping[str, Path]
    structures: frozenset[str] | None = None
    expected: frozenset[str] | None = None
    folds: Mapping[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    findings: tuple[str, ...] = ()
    hint: str = ""

    @property
    def is_named(self) -> bool:
        """Whether its structures carry their own names."""
        return self.structures is not None

    @property
    def has_mask_files(self) -> bool:
        """Whether each case is a folder of masks."""
        return self.is_named and all(map(Path.is_dir, self.cases.values()))

    def dataset_json(self) -> Path | None:
        """Return the `dataset.json` that nnU-Net leaves in a folder, or one or two above it."""
        folder = self.path if self.path.is_dir() else self.path.parent
        for path in (each / "dataset.json" for each in (folder, *folder.parents[:2])):
            if path.is_file() and isinstance(found := read_json(path), dict) and "labels" in found:
                return path
        return None


def locate(path: PathLike) -> Path:
    """Return the absolute path of something that must exist."""
    found = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100  # keeps a link's name
    if not found.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    return found


def find_cases(path: Path) -> Source:
    """Find label maps, or folders of masks, in a folder. One file or one case's folder will do."""
    if name := volume_name(path) if path.is_file() else None:
        return replace(_of_maps(path, {name: path}), expected=frozenset([name]))
    if path.is_dir():
        masks = list_masks(path)
        if masks and ((path / "segmentations").is_dir() or sum(map(is_known_organ, masks)) > 1):
            return replace(_of_folders(path, [path]), expected=frozenset([path.name]))
        if maps := list_volumes(path):
            return _of_maps(path, maps)
        if inner := [path / name for name in _LABEL_FOLDERS if (path / name).is_dir()]:
            raise InputError(
                f"{path} holds no label maps itself. Give a folder such as {inner[0]}."
            )
        folders = [each for each in sorted(path.glob("[!.]*")) if each.is_dir()]
        # A case that has lost all its masks is still a case.
        if cases := [f for f in folders if list_volumes(f) or (f / "segmentations").is_dir()]:
            return _of_folders(path, cases)
    raise InputError(
        f"{path} holds no label maps. Give a folder of {', '.join(SUFFIXES)} files, one with a "
        "folder of masks for each case, or an nnU-Net fold or model folder."
    )


def _of_folders(path: Path, folders: list[Path]) -> Source:
    """Each folder is a case, with one label map in it or with masks."""
    files = {folder: list_masks(folder) for folder in folders}
    maps = {
        folder.name: masks[name]
        for folder, masks in files.items()
        if (name := map_among(folder.name, masks))
    }
    if len(maps) == len(folders):
        return _of_maps(path, maps)
    names = frozenset(name for masks in files.values() for name in masks)
    return Source(path, {folder.name: folder for folder in folders}, names)


def _of_maps(path: Path, maps: Mapping[str, Path]) -> Source:
    """The maps go by their own names if all are 3D Slicer's segmentations."""
    names: set[str] = set()
    for file in maps.values():
        with suppress(InputError):  # scoring lists it with the other faults
            if file.suffix.lower() != ".nrrd":
                return Source(path, maps)
            volume = open_channels(file)
            if not (segments := segment_names(volume)) and volume.grid.size > 1:
                return Source(path, maps)
            names.update(segments.values())
    return Source(path, maps, frozenset(names) or None)
