"""The explicit list of cases in which all discovery ends."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import PathLike, user_path
from nnunet_organbench.io.file_names import Role, owner, role_of, without
from nnunet_organbench.io.labels import Vocabulary, is_anatomical, is_background, is_bundled_organ
from nnunet_organbench.io.readers.formats import Image, list_volumes, require_text_name

MASK_FOLDER = "segmentations"


@dataclass(frozen=True)
class Masks:
    """One case's masks.

    Attributes:
        place: Where they are listed, for messages.
        files: By the name of their structure, as it is spelled there.
    """

    place: str
    files: Mapping[str, Path]

    def select(self, vocabulary: Vocabulary, organs: Iterable[str]) -> dict[str, Path]:
        """Return the file of each of `organs`. A missing one is an error, never background."""
        files: dict[str | None, Path] = {}
        for name, path in self.files.items():
            if (organ := vocabulary.find(name)) and files.setdefault(organ, path) != path:
                raise InputError(f"{files[organ]} and {path} are both {organ}. Remove one.")
        if missing := [organ for organ in organs if organ not in files]:
            raise InputError(
                f"{self.place} has no mask file for {', '.join(missing)} (such as "
                f"{missing[0]}.nii.gz). Restore the file, or save an empty mask if the structure "
                "is absent."
            )
        return {organ: files[organ] for organ in organs}


@dataclass(frozen=True)
class CaseList:
    """The cases of the reference, or of one model.

    Attributes:
        path: What the user gave.
        layout: How it was read, as in "a label map for each case".
        cases: Each case's label map, or its masks.
        is_single: Whether it is one case, which may stand for another whatever their names.
        expected: The cases that it should have. None means all of the reference's.
        folds: The fold that held each case out.
        notes: Each goes after the names of the models that it holds for.
        hint: Why all of the reference's cases are expected, if that may surprise.
        title: What messages call it, if not by its path.
    """

    path: Path
    layout: str
    cases: Mapping[str, Path | Masks]
    is_single: bool = False
    expected: frozenset[str] | None = None
    folds: Mapping[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    findings: tuple[str, ...] = ()
    hint: str = ""
    title: str = ""

    def __str__(self) -> str:
        return self.title or str(self.path)

    @property
    def maps(self) -> dict[str, Path]:
        """The cases that have a label map, and not masks."""
        return {case: each for case, each in self.cases.items() if isinstance(each, Path)}

    def paths(self, case: str) -> list[Path]:
        """Return a case's label map, or its masks, or else the folder that has none."""
        each = self.cases[case]
        return [each] if isinstance(each, Path) else [*each.files.values()] or [Path(each.place)]


@dataclass(frozen=True)
class Inputs:
    """All that one run reads.

    Attributes:
        images: By case, if they were listed with the rest or are DICOM.
    """

    reference: CaseList
    models: Mapping[str, CaseList]
    images: Mapping[str, Image] = field(default_factory=dict)


def locate(path: PathLike) -> Path:
    """Return the absolute path of something that must exist."""
    found = Path(os.path.abspath(user_path(path)))  # noqa: PTH100  # keeps a link's name
    require_text_name(found)
    if not os.path.exists(found):  # noqa: PTH110  # also false for a name that is too long
        raise InputError(f"{path} does not exist. Check the path.")
    # Analyze's voxels are found through their header.
    header = found.with_suffix(".hdr") if found.suffix == ".img" else found
    return header if header.exists() else found


def real_path(file: Path) -> Path:
    """Follow a file that is a link. One that leads nowhere is left for its reader to name."""
    return Path(os.path.realpath(file)) if file.is_symlink() else file


def list_masks(folder: Path) -> dict[str, Path]:
    """Return a case folder's mask files by name. They may lie in its `segmentations` folder."""
    inner = folder / MASK_FOLDER
    masks: dict[str, Path] = {}
    for stem, path in list_volumes(inner if inner.is_dir() else folder).items():
        name = _without_case(stem, folder.name)
        is_image = role_of(name) is Role.IMAGE and not is_anatomical(name)
        if name and not (is_image or is_background(name)):
            masks[stem if name in masks else name] = path
    # liver_mask is the liver, if all are named so. Beside liver_gt, liver_pred would not be.
    bare = {"_".join(w for w in name.split("_") if owner(w)): name for name in masks}
    added = {without(name, organ) for organ, name in bare.items()}
    if len(bare) == len(masks) and len(added) == 1 and any(map(is_bundled_organ, bare)):
        return {organ: masks[name] for organ, name in bare.items()}
    return masks


def find_masks(folder: Path, labels: Vocabulary, organs: list[str]) -> dict[str, Path]:
    """Do as `Masks.select` for a case's folder."""
    return Masks(str(folder), list_masks(folder)).select(labels, organs)


def _without_case(stem: str, case: str) -> str:
    """Drop the case's name from either end of a file's, unless the whole is an organ's."""
    if is_bundled_organ(stem) or (stem == case and is_anatomical(stem)):
        return stem
    own = re.escape(case)
    return re.sub(rf"^{own}($|[\W_]+)|[\W_]+{own}$", "", stem, count=1, flags=re.IGNORECASE)
