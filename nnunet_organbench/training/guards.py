"""Reasons not to start a run, found before it can waste or overwrite anything."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_json
from nnunet_organbench.planning.dependents import changes, has_checkpoints
from nnunet_organbench.planning.existing import SUFFIX
from nnunet_organbench.planning.folds import SPLITS, Split, read_splits
from nnunet_organbench.planning.overrides import PLANS_KEY, plan_command
from nnunet_organbench.training.record import LOCK
from nnunet_organbench.workspace import nnunet_folder


@contextmanager
def exiting_on_bad_input() -> Iterator[None]:
    """End as our own commands do, for `nnUNetv2_train` would print a traceback."""
    try:
        yield
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2) from error


@contextmanager
def holding(fold_folder: Path) -> Iterator[None]:
    """Keep any other trainer out of this fold. The lock goes when the process does."""
    try:
        lock = FileLock(fold_folder / LOCK).acquire(timeout=2)
    except Timeout as error:
        raise InputError(
            f"{fold_folder} is in use by another training. Wait for it, or choose another fold."
        ) from error
    with lock:
        yield


def refuse_stock_plans_beside_ours(plans: dict[str, Any]) -> None:
    """Raise `InputError` if our plans got another name, and `-p` was forgotten."""
    name = plans["plans_name"] + SUFFIX
    file = nnunet_folder("preprocessed") / plans["dataset_name"] / f"{name}.json"
    if PLANS_KEY not in plans and file.is_file():
        raise InputError(f"organbench plan has put the recipe in {file}. Train with -p {name}.")


def planned_splits(plans: dict[str, Any], fold: int | str) -> list[Split]:
    """Return the shared folds. Stock nnU-Net would invent a split that is not among them."""
    path = nnunet_folder("preprocessed") / plans["dataset_name"] / SPLITS
    if not path.is_file():
        raise InputError(f"{path} is missing. {_plan_again(plans)}")
    splits = read_splits(path)
    if fold != "all" and fold not in range(len(splits)):
        raise InputError(f"{path} has no fold {fold}. Choose from 0 to {len(splits) - 1}.")
    return splits


def require_preprocessed(plans: dict[str, Any], folder: Path, splits: list[Split]) -> None:
    """Raise `InputError` unless every case of the folds has been preprocessed."""
    cases = {case for split in splits for part in split.values() for case in part}
    if missing := sorted(cases - {file.stem for file in folder.glob("*.pkl")}):
        raise InputError(
            f"{folder} lacks {len(missing)} of {len(cases)} cases, such as {missing[0]}. "
            f"{_plan_again(plans)}"
        )


def refuse_overwriting(fold_folder: Path) -> None:
    """Raise `InputError` if a new run would replace the checkpoints of an earlier one."""
    if any(fold_folder.glob("checkpoint_*.pth")):
        raise InputError(
            f"{fold_folder} already holds checkpoints. Add --c to resume, or --val to predict "
            "its validation cases. To start again, delete that folder."
        )


def require_unchanged(
    model_folder: Path, plans: dict[str, Any], splits: list[Split], configuration: str, trainer: str
) -> None:
    """Raise `InputError` if the model's trained folds had other plans or folds than these."""
    if not has_checkpoints(model_folder):
        return
    changed = changes(read_json(model_folder / "plans.json"), plans, configuration, trainer)
    if (model_folder / SPLITS).is_file() and read_splits(model_folder / SPLITS) != splits:
        changed.append(SPLITS)
    if changed:
        raise InputError(
            f"{model_folder} has folds that were trained before these changed: "
            f"{', '.join(changed)}. Restore them from that folder's copies, or move it away."
        )


def _plan_again(plans: dict[str, Any]) -> str:
    return f"Run {plan_command(plans)} again, with the same overrides and options."
