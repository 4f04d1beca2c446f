"""Cross-validated predictions, in the folders in which nnU-Net leaves them."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_json
from nnunet_organbench.io.readers.maps import list_volumes
from nnunet_organbench.io.splits import SPLITS, read_splits
from nnunet_organbench.scoring.sources import Source, find_cases, locate
from nnunet_organbench.wording import listing

FOLD = re.compile(r"fold_(\d+|all)")
_GATHERED = re.compile(r"crossval_results_folds_(\d+(?:_\d+)*)")


def find_folds(
    model: str, path: Path, reference: Source, only_folds: Sequence[int] | None
) -> Source | None:
    """Find the held-out predictions in an nnU-Net fold or model folder. Any other gives None."""
    if only_folds:
        chosen = [path / f"fold_{fold}" / "validation" for fold in only_folds]
        return _cross_validation(model, path, chosen, reference)
    if _is_validation(path):
        return _cross_validation(model, path, [path], reference)
    if FOLD.fullmatch(path.name) and (path / "validation").is_dir():
        return _cross_validation(model, path, [path / "validation"], reference)
    folds = [each / "validation" for each in sorted(path.glob("fold_*")) if _is_nnunet_fold(each)]
    if folds and not list_volumes(path):
        held_out = [each for each in folds if each.parent.name != "fold_all"]
        return _cross_validation(model, path, held_out or folds, reference)
    gathered = path.parent if path.name == "postprocessed" else path
    if match := _GATHERED.fullmatch(gathered.name):
        cases = find_cases(path).cases
        folds = [gathered.parent / f"fold_{n}" / "validation" for n in match[1].split("_")]
        return _gathered(_cross_validation(model, path, folds, reference), cases)
    return None


def _gathered(folds: Source, cases: Mapping[str, Path]) -> Source:
    """Give the folds' numbers to the copies that nnU-Net gathered from them."""
    if unplaced := sorted(cases.keys() - folds.folds.keys()):
        raise InputError(
            f"{folds.path} is cross-validated, but no fold_N/validation beside it has "
            f"{listing(unplaced)}. Restore the folds' folders."
        )
    return replace(folds, cases=cases)


def _is_validation(path: Path) -> bool:
    """Older releases call it `validation_raw`, and `validation_raw_postprocessed`."""
    return path.name.startswith("validation") and bool(FOLD.fullmatch(path.parent.name))


def _is_nnunet_fold(folder: Path) -> bool:
    """A fold that has not been validated yet is still a fold, if nnU-Net's plans are beside it."""
    signs = (folder / "validation", folder.parent / "plans.json")
    return bool(FOLD.fullmatch(folder.name)) and folder.is_dir() and any(map(Path.exists, signs))


def _cross_validation(model: str, path: Path, validations: list[Path], reference: Source) -> Source:
    model_folder = validations[0].parents[1]
    notes = _checkpoint_notes(validations)
    if validations[0].parent.name == "fold_all":
        finding = (
            f"{model} is nnU-Net's fold_all, which was trained on the very cases it is scored on. "
            "Its scores say nothing about new cases."
        )
        return Source(
            path, find_cases(locate(validations[0])).cases, notes=notes, findings=(finding,)
        )

    found = {
        int(each.parent.name.removeprefix("fold_")): list_volumes(each) if each.is_dir() else {}
        for each in validations
    }
    cases: dict[str, Path] = {}
    for case, file in (item for maps in found.values() for item in maps.items()):
        if cases.setdefault(case, file) != file:
            raise InputError(
                f"{cases[case]} and {file} are the same case in two folds. Remove the stale one, "
                "or score the folds as separate models."
            )
    folds = {case: fold for fold, maps in found.items() for case in maps}
    split_file = _find_split(model_folder, reference)
    split = [set(fold["val"]) for fold in read_splits(split_file, ("val",))] if split_file else []
    if max(found) >= len(split):
        hint = f" No {SPLITS} with its folds was found: copy it into {model_folder}."
        return Source(path, cases, folds=folds, notes=notes, hint=hint)
    if strays := [cases[case] for case, fold in folds.items() if case not in split[fold]]:
        raise InputError(
            f"{split_file} does not hold these cases out in their folds: {listing(strays)}. Remove "
            f"them if they are stale, or copy the split used in training into {model_folder}."
        )
    if len(found) < len(split):
        notes += (f"{len(found)} of {len(split)} folds were scored: {listing(found)}.",)
    expected = frozenset(case for fold in found for case in split[fold])
    return Source(path, cases, expected=expected, folds=folds, notes=notes)


def _find_split(model_folder: Path, reference: Source) -> Path | None:
    dataset = model_folder.parent
    roots = [os.environ.get("nnUNet_preprocessed"), dataset.parent.parent / "nnUNet_preprocessed"]  # noqa: SIM112
    folders = [model_folder, reference.path.parent, *(Path(r) / dataset.name for r in roots if r)]
    return next((folder / SPLITS for folder in folders if (folder / SPLITS).is_file()), None)


def _checkpoint_notes(validations: list[Path]) -> tuple[str, ...]:
    records = [read_json(f) for each in validations if (f := each / "organbench.json").is_file()]
    used = sorted({r["checkpoint"] for r in records if isinstance(r, dict) and "checkpoint" in r})
    if not used:
        return ()
    bias = " It was chosen on the fold that it is scored on, which flatters the scores."
    return (f"the {' or '.join(used)} checkpoint was scored.{bias * ('best' in used)}",)
