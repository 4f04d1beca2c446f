"""`organbench plan`: fingerprint, plans, folds and preprocessing of both configurations."""

import contextlib
import io
import json
from pathlib import Path
from typing import Any

from filelock import FileLock

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_json, write_json
from nnunet_organbench.io.splits import SPLITS, Split
from nnunet_organbench.planning.architectures import check_networks, unfit_architectures
from nnunet_organbench.planning.dependents import refuse_harmful_changes
from nnunet_organbench.planning.fingerprint import fingerprint
from nnunet_organbench.planning.folds import shared_folds
from nnunet_organbench.planning.overrides import (
    CONFIGURATIONS,
    PLANS_FORMAT,
    PLANS_KEY,
    Overrides,
    read_overrides,
)
from nnunet_organbench.planning.planner import BenchmarkPlanner
from nnunet_organbench.planning.preprocess import copy_references, preprocess
from nnunet_organbench.planning.raw import RawDataset, read_raw_dataset
from nnunet_organbench.processes import check_workers, usable_cores
from nnunet_organbench.settings import check_settings
from nnunet_organbench.workspace import (
    dataset_name,
    nnunet_folder,
    require_folders,
    require_supported_nnunet,
)


def plan(
    dataset: int | str,
    overrides: str | Path | None = None,
    *,
    name: str | None = None,
    workers: int | None = None,
) -> Path:
    """Make any nnU-Net data set ready for all ten trainers. Finished work is not done again.

    nnU-Net's planner starts processes, so a script should call this under
    `if __name__ == "__main__":`.

    Args:
        dataset: The data set's number or name in `nnUNet_raw`.
        overrides: A preset's name (`amos`, `trial`, `demo`) or a TOML file.
        name: The plans' name, in place of the overrides' own.
        workers: Cases handled at once; each may need 4 GB. The default is at most 4.

    Returns:
        The plans file.
    """
    require_supported_nnunet()
    require_folders()
    settings, source = read_overrides(overrides)
    if name is not None:
        settings = check_settings(Overrides, settings.as_json() | {"name": name}, "--name")
    check_networks(settings, source)
    check_workers(workers)
    raw = read_raw_dataset(dataset_name(dataset))
    workers = workers or min(4, usable_cores())
    folder = nnunet_folder("preprocessed") / raw.name
    plans_file = folder / f"{settings.name}.json"

    with FileLock(nnunet_folder("preprocessed") / raw.scratch_name / "plan.lock"):
        splits = shared_folds(raw, folder, settings.folds)
        old = read_json(plans_file) if plans_file.is_file() else None
        if old is not None and not (isinstance(old, dict) and "configurations" in old):
            raise InputError(f"{plans_file} is not a plans file. Choose another name.")
        plans = make_plans(raw, fingerprint(raw, workers=workers), settings, source)
        plans["configurations"] = (old["configurations"] if old else {}) | plans["configurations"]
        refuse_harmful_changes(old, plans, plans_file)
        write_json(folder / "dataset.json", raw.description)
        if not (folder / SPLITS).is_file():
            write_json(folder / SPLITS, splits)
        write_json(plans_file, plans)
        _describe(plans, raw, splits)
        copy_references(raw, folder)
        for configuration in CONFIGURATIONS:
            preprocess(raw, plans, configuration, folder, workers=workers)
    return plans_file


def make_plans(
    raw: RawDataset, fingerprint: dict[str, Any], overrides: Overrides, source: str
) -> dict[str, Any]:
    """Derive the plans from a fingerprint."""
    # nnU-Net's planner narrates the configurations that we then drop.
    with contextlib.redirect_stdout(io.StringIO()):
        plans = BenchmarkPlanner(raw, fingerprint, overrides, source).plan_experiment()
    ours = {"format": PLANS_FORMAT, "data": raw.digest, "overrides": overrides.as_json()}
    return json.loads(json.dumps(plans | {PLANS_KEY: ours}))  # as they will be read back


def _describe(plans: dict[str, Any], raw: RawDataset, splits: list[Split]) -> None:
    used = {case for split in splits for part in split.values() for case in part}
    print(f"{raw.name}, {plans['plans_name']}: {len(used)} cases in {len(splits)} folds")
    if unused := sorted(raw.cases.keys() - used):
        print(f"  note: the existing {SPLITS} is kept, and leaves out {', '.join(unused)}")
    for name in CONFIGURATIONS:
        configuration = plans["configurations"][name]
        spacing = " × ".join(f"{mm:.3g}" for mm in configuration["spacing"])
        patch = " × ".join(map(str, configuration["patch_size"]))
        print(f"  {name}: spacing {spacing} mm, patch {patch}")
    for reason in unfit_architectures(plans):
        print(f"  note: {reason}")
