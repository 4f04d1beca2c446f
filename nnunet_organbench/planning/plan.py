"""`organbench plan`: fingerprint, plans, folds and preprocessing of both configurations."""

from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from nnunet_organbench.datasets.images import resampled_size
from nnunet_organbench.files import user_path, write_json
from nnunet_organbench.io.nnunet import SPLITS
from nnunet_organbench.io.readers.formats import open_volume
from nnunet_organbench.io.written import Written
from nnunet_organbench.planning.architectures import check_networks
from nnunet_organbench.planning.dependents import Plans, refuse_harmful_changes
from nnunet_organbench.planning.describing import describe
from nnunet_organbench.planning.drafting import draft_plans, refuse_losing_edits
from nnunet_organbench.planning.existing import settled_overrides, stock_plans
from nnunet_organbench.planning.folds import divide
from nnunet_organbench.planning.holdout import link_holdout
from nnunet_organbench.planning.json_files import read_plans, resolved
from nnunet_organbench.planning.overrides import CONFIGURATIONS, PLANS_KEY
from nnunet_organbench.planning.preprocess import (
    check_copies,
    preprocess,
    require_current,
    write_copies,
)
from nnunet_organbench.planning.raw import Case, RawDataset, check_cases, read_raw_dataset
from nnunet_organbench.planning.scans import raw_scans
from nnunet_organbench.processes import check_workers, for_each, usable_cores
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
    seeds: Sequence[int] | None = None,
    holdout: float | None = None,
    groups: str | Path | None = None,
    variants: Sequence[str] = (),
    workers: int | None = None,
) -> Path:
    """Make any nnU-Net data set ready for all ten trainers. Finished work is not done again.

    Plans and data that stock nnU-Net has made are built on, and none of their settings change.

    nnU-Net's planner starts processes, so a script should call this under
    `if __name__ == "__main__":`.

    Args:
        dataset: The data set's number or name in `nnUNet_raw`.
        overrides: A preset's name (`amos`, `trial`, `demo`) or a TOML file.
        name: The plans' name, in place of the overrides' own.
        seeds: Adds a configuration `NAME_seedN` for each configuration and seed.
        holdout: The share of the cases to set aside, before the fingerprint and the folds.
        groups: A table with the columns case and group. A group stays in one fold.
        variants: Preset variants to plan, besides those in the overrides.
        workers: Cases handled at once; each may need 4 GB. The default is at most 4.

    Returns:
        The plans file.
    """
    require_supported_nnunet()
    require_folders()
    check_workers(workers)
    workers = workers or min(4, usable_cores())
    folder = nnunet_folder("preprocessed") / dataset_name(dataset)
    settings, source = settled_overrides(
        overrides, folder, name=name, seeds=seeds, holdout=holdout, variants=variants
    )
    check_networks(settings, source)
    raw = read_raw_dataset(folder.name)
    plans_file = folder / f"{settings.name}.json"

    with FileLock(nnunet_folder("preprocessed") / raw.scratch_name / "plan.lock"):
        raw_scans(raw, save=True, workers=workers)
        division = divide(raw, folder, settings, user_path(groups) if groups else None)
        old, stock = read_plans(plans_file), stock_plans(folder, settings)
        plans = draft_plans(raw, settings, source, division.held_out, workers=workers)
        raw.checksums.save()
        _check_sizes(raw, plans, workers)
        if old:
            others = old["configurations"] | plans["configurations"]
            plans = old | plans | {"configurations": others}
        refuse_harmful_changes(old, plans, plans_file, stock)
        refuse_losing_edits(raw, old, plans, plans_file, stock)
        seen = raw.without(division.held_out)
        if PLANS_KEY not in (old or {}):
            # The fingerprint checks the cases that it reads.
            check_cases(raw if stock else raw.without(seen.cases), workers=workers)
            for configuration in CONFIGURATIONS if stock else ():
                require_current(raw, plans, configuration, folder)
        written = Written(folder, "Make your corrections in nnUNet_raw")
        write_copies(check_copies(seen, written), written)
        if not (folder / SPLITS).is_file():
            write_json(folder / SPLITS, division.splits)
        if division.held_out:
            link_holdout(raw, division.held_out, folder)
        if plans != old:
            write_json(plans_file, plans)
        describe(plans, seen, division)
        for configuration in CONFIGURATIONS:
            preprocess(seen, plans, configuration, folder, workers=workers)
    return plans_file


def _check_sizes(raw: RawDataset, plans: Plans, workers: int) -> None:
    def check(case: Case) -> None:
        image = open_volume(case.images[0])
        for name in CONFIGURATIONS:
            resampled_size(image, resolved(plans, name)["spacing"])

    for_each(check, [*raw.cases.values()], "Checking sizes", workers=workers)
