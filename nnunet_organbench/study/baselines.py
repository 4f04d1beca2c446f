"""Whether a model that was trained outside the study can be compared with those inside it."""

import re
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.labels import load_label_set
from nnunet_organbench.io.nnunet import SPLITS, Split, read_splits
from nnunet_organbench.io.readers.formats import list_volumes
from nnunet_organbench.io.written import Written
from nnunet_organbench.planning.json_files import read_description, read_plans
from nnunet_organbench.study.models import Kind, Model
from nnunet_organbench.study.schedule import checkpoints, prediction_step, training_steps
from nnunet_organbench.study.study import Study
from nnunet_organbench.wording import count, listing
from nnunet_organbench.workspace import nnunet_folder


def check_earlier_model(
    study: Study, model: Model, splits: Sequence[Split] | None, held_out: Collection[str] = ()
) -> None:
    """Raise `InputError` for a baseline, or a stock trainer's finished fold, that does not fit.

    Args:
        splits: The study's folds, or None while its data set has yet to be converted.
    """
    try:
        if model.kind is Kind.BASELINE:
            _check_baseline(study, model)
            folds = [(model.repeats[0].folder, fold) for fold in study.folds]
        else:
            steps = training_steps(study, model) if model.kind is Kind.STOCK else []
            folds = [(s.fold_folder.parent, s.fold or 0) for s in steps if s.is_done()]
        for folder, fold in folds if splits else ():
            _require_our_fold(study, folder, fold, (splits or ())[fold], held_out)
    except InputError as error:
        raise InputError(f"{model.name}: {error}") from error


def check_checkpoints(study: Study, model: Model) -> None:
    """Raise `InputError` if a baseline lacks the weights that a cohort still needs."""
    (repeat,) = model.repeats
    missing = [file for file in checkpoints(study, model, repeat) if not file.is_file()]
    steps = (prediction_step(study, model, repeat, cohort) for cohort in study.cohorts)
    if missing and not all(step.is_done() for step in steps):
        raise InputError(
            f"{model.name}: {missing[0]} is missing, and is needed to predict the test cohorts. "
            "Restore it, or set `checkpoint` to one that the model has."
        )


def _check_baseline(study: Study, model: Model) -> None:
    folder = model.repeats[0].folder
    if read_plans(folder / "plans.json") is None:
        raise InputError(
            f"{folder} has no plans.json. Give the model's folder, which holds fold_0 and is named "
            "like nnUNetTrainer__nnUNetPlans__3d_fullres."
        )
    if study.description_file:
        _require_same_task(folder / "dataset.json", study.description_file)
    for fold in study.folds:
        validation = folder / f"fold_{fold}" / "validation"
        if not (validation.is_dir() and list_volumes(validation)):
            raise InputError(
                f"{validation} has no label maps, so fold {fold} cannot be scored. "
                f"{_how_to_validate(folder, fold)} Or set `folds` to the folds that it has."
            )
        if edited := Written(validation).edited_volumes():
            raise InputError(
                f"In {validation}, {listing(edited)} changed after the prediction, and cannot be "
                "scored as the model's. Restore those files."
            )


def _require_same_task(theirs: Path, ours: Path) -> None:
    def task(file: Path) -> dict[str, Any]:
        description = read_description(file)
        channels = description.get("channel_names") or description["modality"]
        return {
            "labels": dict(load_label_set(file).organs),
            "number of channels": len(channels),
            "file ending": description["file_ending"],
        }

    one, other = task(theirs), task(ours)
    if different := [key for key in one if one[key] != other[key]]:
        raise InputError(
            f"{theirs} and {ours} differ in their {listing(different)}, so the model was trained "
            "for another task. To compare it anyway, use organbench predict and "
            "organbench-evaluate on a test set."
        )


def _require_our_fold(
    study: Study, folder: Path, fold: int, split: Split, held_out: Collection[str]
) -> None:
    """Go by what the fold left behind: a split file elsewhere may have changed since."""
    fold_folder, ours = folder / f"fold_{fold}", {*split["val"]}
    validated = {*list_volumes(fold_folder / "validation")}
    seen = {case for each in folder.glob("fold_*/validation") for case in list_volumes(each)}
    kept = read_splits(folder / SPLITS)[fold : fold + 1] if (folder / SPLITS).is_file() else []
    size = _training_cases(fold_folder)
    if leaked := sorted(seen & {*held_out}):
        raise InputError(
            f"{folder} was trained on {listing(leaked, 3)}, which this study holds out. Remove "
            "`holdout` or this model. An [[external]] cohort can test both."
        )
    if others := sorted(validated - ours):
        cause = f"was validated on {listing(others, 3)}, which the study's fold {fold} is not"
    elif missing := sorted(ours - validated):
        cause = f"has no validation map of {listing(missing, 3)}"
    elif kept and {*kept[0]["train"]} != {*split["train"]}:
        cause = f"was trained on other cases than the study's fold {fold}, as its {SPLITS} shows"
    elif size not in (None, len(split["train"])):
        cause = (
            f"was trained on {count(size or 0, 'case')}, and the study's fold {fold} has "
            f"{len(split['train'])}"
        )
    else:
        return
    raise InputError(
        f"{fold_folder} {cause}. Its folds must be the study's. Copy the {SPLITS} that it was "
        f"trained with to {study.preprocessed} before any other model is trained, or remove this "
        "model from the study."
    )


def _training_cases(fold_folder: Path) -> int | None:
    """Return the number of training cases that nnU-Net logged last."""
    logs = sorted(fold_folder.glob("training_log_*.txt"), key=lambda log: log.stat().st_mtime)
    text = "".join(log.read_text(errors="replace") for log in logs)
    sizes = re.findall(r"split has (\d+) training", text)
    return int(sizes[-1]) if sizes else None


def _how_to_validate(folder: Path, fold: int) -> str:
    parts = folder.name.split("__")
    if len(parts) != 3 or folder.parents[1] != nnunet_folder("results"):
        return "Restore them."
    trained = (folder / f"fold_{fold}" / "checkpoint_final.pth").is_file()
    command = ["nnUNetv2_train", folder.parent.name, parts[2], str(fold), "-tr", parts[0]]
    return f"Run `{shlex.join([*command, '-p', parts[1], '--val' if trained else '--c'])}`."
