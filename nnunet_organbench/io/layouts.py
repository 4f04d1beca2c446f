"""Telling how a folder is laid out: which files are cases, which are masks and which are images."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.cases import MASK_FOLDER, CaseList, Masks, list_masks
from nnunet_organbench.io.file_names import Role, Words, owner, pattern, related, role_of, without
from nnunet_organbench.io.labels import is_anatomical, is_bundled_organ
from nnunet_organbench.io.nnunet import LABEL_FOLDERS
from nnunet_organbench.io.readers.formats import READERS, list_volumes, volume_name
from nnunet_organbench.io.readers.maps import is_image
from nnunet_organbench.io.structures import open_segmentation
from nnunet_organbench.metrics.runs import Runs
from nnunet_organbench.wording import count, listing

SAY_IT = "or list the files with --cases"


def read_layout(path: Path, *, is_reference: bool, masks_like: Collection[str] = ()) -> CaseList:
    """List the cases in a file or folder, under the names that they have there.

    Args:
        masks_like: The reference's masks, if it is one case.
    """
    if name := volume_name(path) if path.is_file() else None:
        return _single(CaseList(path, "one file", {name: path}))
    if path.is_dir():
        volumes = list_volumes(path)
        if _is_one_cases_masks(path, volumes, masks_like):
            return _single(CaseList(path, "one case's masks", {path.name: _masks(path)}))
        if volumes:
            return _flat(path, volumes, _Sorter(is_reference))
        if inner := [path / name for name in (*LABEL_FOLDERS, "labels") if (path / name).is_dir()]:
            raise InputError(
                f"{path} holds no label maps itself. Give a folder such as {inner[0]}."
            )
        folders = {each: list_volumes(each) for each in sorted(path.glob("[!.]*")) if each.is_dir()}
        # A case that has lost all its masks is still a case.
        if cases := {f: own for f, own in folders.items() if own or (f / MASK_FOLDER).is_dir()}:
            return _nested(path, cases, _Sorter(is_reference))
    raise InputError(
        f"{path} holds no label maps. Give a folder of {', '.join(READERS)} files, one with a "
        f"folder for each case, or an nnU-Net fold or model folder, {SAY_IT}."
    )


def two_readings(path: Path, question: str, one: Path, other: Path) -> InputError:
    """Word the error for a case that either of two files may stand for."""
    return InputError(
        f"{path} can be read in two ways: {question} may be {one}, or {other}. Move the files of "
        f"one kind to another folder, {SAY_IT}."
    )


@dataclass
class _Sorter:
    """Keeps the label maps that are wanted, out of the files that are about each case."""

    is_reference: bool
    images: list[Path] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)
    _checked: dict[Words, bool] = field(default_factory=dict)

    def keep(self, path: Path, files: Mapping[str, Path], groups: list[list[str]]) -> list[str]:
        """Return the names to keep. Each group has the names that may be about one case."""
        roles = {name: role_of(name) for name in files}
        shared = [group for group in groups if len(group) > 1]
        images = {n for group in shared for n in group if self._is_image(n, group, roles, files)}
        if images:  # then a file with no partner may be the image of a case with no labels
            alone = [name for group in groups if len(group) == 1 for name in group]
            images |= {n for n in alone if not roles[n].is_labels and self._shows(n, files[n])}
        maps = [[name for name in group if name not in images] for group in shared]
        losing = {role for group in maps for role in self._losing({roles[n] for n in group})}
        # A role that loses anywhere is never used, or the truth would stand in for a lost map.
        lost = {name for name in files if roles[name] in losing} - images
        if self.is_reference:
            for group in maps:
                lost |= self._beside(path, [n for n in group if n not in lost], roles, files)
        self.images += sorted(files[name] for name in images)
        self.others += sorted(files[name] for name in lost)
        return [name for name in files if name not in images and name not in lost]

    def notes(self) -> tuple[str, ...]:
        """Say what was passed over."""
        other = "the reference" if self.is_reference else "predictions"
        return tuple(
            f"passed over {count(len(files), 'file')} {why}, such as {files[0]}."
            for files, why in ((self.images, "as images"), (self.others, f"as not {other}"))
            if files
        )

    def _is_image(
        self, name: str, group: list[str], roles: Mapping[str, Role], files: Mapping[str, Path]
    ) -> bool:
        if roles[name].is_labels:
            return False
        # Predictions are often named after their images, so there only the values can tell.
        is_named = roles[name] is Role.IMAGE and any(roles[other].is_labels for other in group)
        return (self.is_reference and is_named) or self._shows(name, files[name])

    def _shows(self, name: str, file: Path) -> bool:
        """Look at the values of one file for all that are numbered alike."""
        key = (*pattern(name), role_of(name).name)
        if key not in self._checked:
            self._checked[key] = is_image(file)
        return self._checked[key]

    def _losing(self, roles: set[Role]) -> set[Role]:
        if self.is_reference:
            if Role.TRUTH in roles:
                return roles & {Role.LABELS, Role.PREDICTION}
            return roles & {Role.PREDICTION} if len(roles) > 1 else set()
        if Role.PREDICTION in roles:
            return roles & {Role.TRUTH, Role.LABELS}
        return roles & {Role.TRUTH} if len(roles) > 1 else set()

    def _beside(
        self, path: Path, group: list[str], roles: Mapping[str, Role], files: Mapping[str, Path]
    ) -> set[str]:
        """Of a case's label maps, return those that lie beside the one that is named as such."""
        named = [name for name in group if roles[name].is_labels]
        beside = {name for name in group if name not in named} if named else set()
        is_sure = any(roles[name] is Role.TRUTH for name in named)
        owners: dict[Words, str] = {}
        for name in named if is_sure else group:
            if (first := owners.setdefault(owner(name), name)) != name and named:
                raise two_readings(path, "a case's reference", files[first], files[name])
        return beside


def _flat(path: Path, volumes: Mapping[str, Path], sorter: _Sorter) -> CaseList:
    kept = sorter.keep(path, volumes, related(volumes))
    if not kept:
        raise InputError(f"{path} holds only images. Give the folder of their label maps.")
    cases = {name: volumes[name] for name in kept}
    found = CaseList(path, "a label map for each case", cases, notes=sorter.notes())
    if len(kept) == 1 and not owner(kept[0]):  # such as KiTS's segmentation.nii.gz
        return _single(replace(found, cases={path.name: cases[kept[0]]}))
    return found


def _nested(path: Path, folders: Mapping[Path, Mapping[str, Path]], sorter: _Sorter) -> CaseList:
    """Each folder has a case's masks, or the label maps of one patient."""
    kinds = {folder: _holds_maps(folder, volumes) for folder, volumes in folders.items()}
    maps, masks = ([f for f, kind in kinds.items() if kind is each] for each in (True, False))
    if len(maps) >= len(masks):
        # A label map may be named after another case, if no more than one file is named as one.
        masks = [f for f in masks if [role_of(n).is_labels for n in list_masks(f)] != [True]]
    if maps and masks:
        odd, usual = (
            ("masks", "a label map") if len(maps) >= len(masks) else ("a label map", "masks")
        )
        raise InputError(
            "\n".join(
                f"{folder} seems to hold {odd} ({listing(folders[folder], 3)}), unlike the folders "
                f"beside it, which hold {usual}. Name its files as theirs are, move it, {SAY_IT}."
                for folder in min(masks, maps, key=len)
            )
        )
    if masks or not maps:
        return CaseList(
            path, "a folder of masks for each case", {f.name: _masks(f) for f in folders}
        )

    files: dict[str, Path] = {}
    groups = []
    for folder, volumes in folders.items():
        own = {
            f"{folder.name}_{stem}" if without(stem, folder.name) is None else stem: file
            for stem, file in volumes.items()
        }
        files |= own
        groups.append([*own])
    kept = {name: files[name] for name in sorter.keep(path, files, groups)}
    if _go_by_folder(kept):
        cases = {file.parent.name: file for file in kept.values()}
        return CaseList(path, "a folder for each case", cases, notes=sorter.notes())
    return CaseList(path, "folders of label maps, named by file", kept, notes=sorter.notes())


def _go_by_folder(maps: Mapping[str, Path]) -> bool:
    """Not if a folder has several maps, or their names number them, as ACDC's frames are."""
    added = {without(name, file.parent.name) or () for name, file in maps.items()}
    numbered = len(added) > 1 and all(any(map(str.isdecimal, words)) for words in added)
    return len({file.parent for file in maps.values()}) == len(maps) and not numbered


def _holds_maps(folder: Path, volumes: Mapping[str, Path]) -> bool | None:
    """Say whether a case's folder has label maps rather than masks. None if it has only images."""
    masks = list_masks(folder)
    if (folder / MASK_FOLDER).is_dir():
        return False
    if any(not owner(name) for name in masks):  # such as label.nii.gz or CASE_seg.nii.gz
        return not any(is_anatomical(n) and not is_image(file) for n, file in masks.items())
    prefixed = {n: file for n, file in volumes.items() if without(n, folder.name) is not None}
    if len(volumes) == len(prefixed) == 1:
        return True
    if not {*masks.values()} <= {*prefixed.values()}:
        return False
    labels = [file for file in masks.values() if not is_image(file)]
    if len(labels) < 2 or all("#" in pattern(name) for name in masks):
        return True if labels or prefixed else None
    return _binary_on_one_grid(labels) is None


def _is_one_cases_masks(path: Path, volumes: Mapping[str, Path], like: Collection[str]) -> bool:
    if (path / MASK_FOLDER).is_dir():
        return bool(list_masks(path))
    masks = list_masks(path) if volumes else {}
    if sum(map(is_bundled_organ, masks)) > 1 or any(name in like for name in masks):
        return True
    # Cases are numbered, or else lie on grids of their own, or else show the same organ.
    is_numbered = max(Counter(map(pattern, masks)).values(), default=0) > max(1, len(masks) / 2)
    of_body = 2 * sum(map(is_anatomical, masks)) >= len(masks)
    if len(masks) < 2 or (is_numbered and not of_body) or any(not owner(name) for name in masks):
        return False
    if (found := _binary_on_one_grid(masks.values())) is None:
        return False
    return (of_body and not is_numbered) or (len(found) > 1 and not _overlap(found))


def _binary_on_one_grid(files: Iterable[Path]) -> list[Runs] | None:
    """Return the voxels of the files that are not empty, if all could be masks of one image."""
    with suppress(InputError):
        opened, grid = [], None
        for file in files:
            opened.append(open_segmentation(file))
            if (grid := grid or opened[-1].grid or opened[-1].box) is None:
                return None
            opened[-1].check(grid)
        found: list[Runs] = []
        for segmentation in opened if grid else ():
            if len(labels := segmentation.read(grid)) > 1:  # type: ignore[arg-type]
                return None
            found += labels.values()
        return found
    return None


def _overlap(masks: list[Runs]) -> bool:
    """Say whether masks that are stored alike share more than a tenth of their voxels."""
    starts, stops = (
        np.concatenate([getattr(m, end) for m in masks]) for end in ("starts", "stops")
    )
    order = np.argsort(starts)
    starts, stops = starts[order].astype(np.int64), stops[order].astype(np.int64)
    shared = np.minimum(np.maximum.accumulate(stops)[:-1], stops[1:]) - starts[1:]
    return bool(10 * shared.clip(0).sum() > (stops - starts).sum())


def _masks(folder: Path) -> Masks:
    return Masks(str(folder), list_masks(folder))


def _single(found: CaseList) -> CaseList:
    return replace(found, is_single=True, expected=frozenset(found.cases))
