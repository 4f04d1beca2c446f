"""Telling how a folder is laid out: which files and folders are cases, and which are masks."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, islice
from pathlib import Path

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.cases import MASK_FOLDER, CaseList, Masks, list_masks
from nnunet_organbench.io.discovery.sorting import SAY_IT, Sorter, two_readings
from nnunet_organbench.io.file_names import (
    Role,
    owner,
    pattern,
    readings,
    related,
    role_of,
    without,
)
from nnunet_organbench.io.labels import is_anatomical, is_bundled_organ
from nnunet_organbench.io.nnunet import LABEL_FOLDERS
from nnunet_organbench.io.readers.formats import READERS, list_volumes, volume_name
from nnunet_organbench.io.readers.maps import is_image
from nnunet_organbench.io.structures import case_grid, open_segmentation
from nnunet_organbench.metrics.frame import Frame
from nnunet_organbench.metrics.masks import Mask, paint
from nnunet_organbench.wording import listing

# So many files are read to tell masks from cases.
_SAMPLE = 10


def read_layout(path: Path, reference: CaseList | None = None) -> CaseList:
    """List the cases in a file or folder, under the names that they have there.

    Args:
        reference: If `path` is a model's, what it is scored against.
    """
    sorter = Sorter(is_reference=reference is None)
    if name := volume_name(path) if path.is_file() else None:
        return _single(CaseList(path, "one file", {name: path}))
    if path.is_dir():
        volumes = list_volumes(path)
        if _is_one_cases_masks(path, volumes, reference):
            return _single(CaseList(path, "one case's masks", {path.name: _masks(path)}))
        if volumes:
            return _flat(path, volumes, sorter)
        if inner := [path / name for name in (*LABEL_FOLDERS, "labels") if (path / name).is_dir()]:
            raise InputError(
                f"{path} holds no label maps itself. Give a folder such as {inner[0]}."
            )
        folders = {each: list_volumes(each) for each in sorted(path.glob("[!.]*")) if each.is_dir()}
        # A case that has lost all its masks is still a case.
        if cases := {f: own for f, own in folders.items() if own or (f / MASK_FOLDER).is_dir()}:
            return _nested(path, cases, sorter)
    raise InputError(
        f"{path} holds no label maps. Give a folder of {', '.join(READERS)} files, one with a "
        f"folder for each case, DICOM structure sets, or an nnU-Net fold or model folder, "
        f"{SAY_IT}."
    )


def _flat(path: Path, volumes: Mapping[str, Path], sorter: Sorter) -> CaseList:
    kept = sorter.keep(path, volumes, related(volumes))
    if not kept:
        raise InputError(f"{path} holds only images. Give the folder of their label maps.")
    cases = {name: volumes[name] for name in kept}
    found = CaseList(path, "a label map for each case", cases, notes=sorter.notes())
    if len(kept) == 1 and not owner(kept[0]):  # such as KiTS's segmentation.nii.gz
        return _single(replace(found, cases={path.name: cases[kept[0]]}))
    return found


def _nested(path: Path, folders: Mapping[Path, Mapping[str, Path]], sorter: Sorter) -> CaseList:
    """Each folder has a case's masks, or the label maps of one patient."""
    kinds = {folder: _holds_maps(folder, volumes) for folder, volumes in folders.items()}
    maps, masks = ([f for f, kind in kinds.items() if kind is each] for each in (True, False))
    if len(maps) >= len(masks):
        masks = [folder for folder in masks if not _may_pass_for_a_map(folder)]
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
    groups: list[list[str]] = []
    for folder, volumes in folders.items():
        groups.append([])
        for stem, file in volumes.items():
            is_own = without(stem, folder.name) is not None and stem not in files
            files[name := stem if is_own else f"{folder.name}_{stem}"] = file
            groups[-1].append(name)
    kept = {name: files[name] for name in sorter.keep(path, files, groups)}
    if _go_by_folder(kept):
        cases = {file.parent.name: file for file in kept.values()}
        return CaseList(path, "a folder for each case", cases, notes=sorter.notes())
    return CaseList(path, "folders of label maps, named by file", kept, notes=sorter.notes())


def _may_pass_for_a_map(folder: Path) -> bool:
    """Say whether a folder has only images, but for one file that is named as labels."""
    names = [name for name, file in list_masks(folder).items() if not is_image(file)]
    return [role_of(name).is_labels for name in names] in ([], [True])


def _go_by_folder(maps: Mapping[str, Path]) -> bool:
    """Not if a folder has several maps, or their names number them, as ACDC's frames are."""
    added = {without(name, file.parent.name) or () for name, file in maps.items()}
    numbered = len(added) > 1 and all(any(map(str.isdecimal, words)) for words in added)
    return len({file.parent for file in maps.values()}) == len(maps) and not numbered


def _holds_maps(folder: Path, volumes: Mapping[str, Path]) -> bool | None:
    """Say whether a case's folder has label maps rather than masks. None if it has only images."""
    masks = list_masks(folder)
    if (inner := folder / MASK_FOLDER).is_dir():
        for file in (file for name, file in volumes.items() if role_of(name) is Role.PREDICTION):
            raise two_readings(folder, "the labels", inner, file)
        return False
    if any(not owner(name) for name in masks):  # such as label.nii.gz or CASE_seg.nii.gz
        return not any(is_anatomical(n) and not is_image(file) for n, file in masks.items())
    prefixed = {n: file for n, file in volumes.items() if without(n, folder.name) is not None}
    if len(volumes) == len(prefixed) == 1:
        return True
    if not {*masks.values()} <= {*prefixed.values()}:
        return False
    labels = [file for file in masks.values() if not is_image(file)]
    if len(labels) < 2 or all("#" in pattern(n) and not is_anatomical(n) for n in masks):
        return True if labels or prefixed else None
    return _as_masks(labels) is None


def _is_one_cases_masks(
    path: Path, volumes: Mapping[str, Path], reference: CaseList | None
) -> bool:
    if (path / MASK_FOLDER).is_dir():
        return bool(list_masks(path))
    masks = list_masks(path) if volumes else {}
    if sum(map(is_bundled_organ, masks)) > 1:
        return True
    if reference and reference.is_single:
        (truth,) = reference.cases.values()
        if isinstance(truth, Masks) and truth.files.keys() & masks.keys():
            return True
    elif reference and readings(volumes, reference.cases):
        return False
    # Cases are numbered, or else lie on grids of their own, or else show the same organ.
    is_numbered = max(Counter(map(pattern, masks)).values(), default=0) > max(1, len(masks) / 2)
    of_body = 2 * sum(map(is_anatomical, masks)) >= len(masks)
    if len(masks) < 2 or (is_numbered and not of_body) or any(not owner(name) for name in masks):
        return False
    if (found := _as_masks(masks.values())) is None:
        return False
    return (of_body and not is_numbered) or _lie_apart(found)


def _masks(folder: Path) -> Masks:
    return Masks(str(folder), list_masks(folder))


def _single(found: CaseList) -> CaseList:
    return replace(found, is_single=True, expected=frozenset(found.cases))


def _as_masks(files: Iterable[Path]) -> list[Mask] | None:
    """Return the files that are not empty, if all could be masks of one image."""
    with suppress(InputError):
        opened = [*map(open_segmentation, islice(files, _SAMPLE))]
        if grid := case_grid(opened):
            for file in opened:
                file.check(grid)
            frame, masks = Frame(grid.shape, grid.spacing_mm, (2, 1, 0)), []
            for file in opened:
                if len(labels := file.read(grid)) > 1:
                    return None
                masks += [paint([runs], frame) for runs in labels.values()]
            return masks
    return None


def _lie_apart(masks: Sequence[Mask]) -> bool:
    """Say whether there are several masks, and they share under a tenth of their voxels."""
    shared = sum(one.overlap(other) for one, other in combinations(masks, 2))
    return len(masks) > 1 and 10 * shared < sum(mask.count for mask in masks)
