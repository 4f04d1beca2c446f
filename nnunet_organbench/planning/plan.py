"""`organbench plan`: fingerprint, plans, folds and preprocessing of both configurations."""

import contextlib
import io
import json
from pathlib import Path
from typing import Any

from filelock import FileLock

from nnunet_organbench.datasets.images import resampled_size
from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_json, write_json
from nnunet_organbench.io.nnunet import SPLITS, Split
from nnunet_organbench.io.plain_headers import unit_dropped_mm
from nnunet_organbench.io.readers.formats import open_volume
from nnunet_organbench.io.written import Written
from nnunet_organbench.planning.architectures import check_networks, unfit_architectures
from nnunet_organbench.planning.dependents import refuse_harmful_changes
from nnunet_organbench.planning.fingerprint import fingerprint, fingerprint_file
from nnunet_organbench.planning.folds import shared_folds
from nnunet_organbench.planning.json_files import read_plans
from nnunet_organbench.planning.overrides import (
    CONFIGURATIONS,
    PLANS_FORMAT,
    PLANS_KEY,
    Overrides,
    read_overrides,
    stored_overrides,
)
from nnunet_organbench.planning.planner import BenchmarkPlanner
from nnunet_organbench.planning.preprocess import check_copies, preprocess, write_copies
from nnunet_organbench.planning.raw import Case, RawDataset, read_raw_dataset
from nnunet_organbench.processes import check_workers, for_each, usable_cores
from nnunet_organbench.settings import check_settings
from nnunet_organbench.wording import listing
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
        old = read_plans(plans_file)
        plans = make_plans(raw, fingerprint(raw, workers=workers), settings, source)
        raw.checksums.save()
        _check_sizes(raw, plans, workers)
        if old:
            others = old["configurations"] | plans["configurations"]
            plans = old | plans | {"configurations": others}
        refuse_harmful_changes(old, plans, plans_file)
        _refuse_losing_edits(raw, old, plans, plans_file)
        written = Written(folder, "Make your corrections in nnUNet_raw")
        write_copies(check_copies(raw, written), written)
        if not (folder / SPLITS).is_file():
            write_json(folder / SPLITS, splits)
        if plans != old:
            write_json(plans_file, plans)
        _describe(plans, raw, splits)
        for configuration in CONFIGURATIONS:
            preprocess(raw, plans, configuration, folder, workers=workers)
    return plans_file


def make_plans(
    raw: RawDataset, fingerprint: dict[str, Any], overrides: Overrides, source: str
) -> dict[str, Any]:
    """Derive the plans from a fingerprint."""
    # nnU-Net's planner narrates the configurations that we then drop.
    with contextlib.redirect_stdout(io.StringIO()):
        try:
            plans = BenchmarkPlanner(raw, fingerprint, overrides, source).plan_experiment()
        except InputError:
            raise
        except (ArithmeticError, ValueError) as error:
            raise InputError(
                f"{source}: nnU-Net cannot plan {raw.name} at this spacing ({error}). Check that "
                "the spacing, and the voxel sizes in the images' headers, are in mm."
            ) from error
    ours = {"format": PLANS_FORMAT, **raw.digests, "overrides": overrides.as_json()}
    return json.loads(json.dumps(plans | {PLANS_KEY: ours}))  # as they will be read back


def _check_sizes(raw: RawDataset, plans: dict[str, Any], workers: int) -> None:
    def check(case: Case) -> None:
        image = open_volume(case.images[0])
        for name in CONFIGURATIONS:
            resampled_size(image, plans["configurations"][name]["spacing"])

    for_each(check, [*raw.cases.values()], "Checking sizes", workers=workers)


def _refuse_losing_edits(
    raw: RawDataset, old: dict[str, Any] | None, new: dict[str, Any], file: Path
) -> None:
    """Raise `InputError` if `new` would replace a value that we did not put in `old`."""
    if old is None or not (replaced := _differing(old, new)):
        return
    advice = "To keep it, plan under another name (--name MyPlans). To replace it, delete it."
    if PLANS_KEY not in old:
        raise InputError(f"{file} was not written by organbench plan. {advice}")
    kept = (fingerprint_file(raw, old[PLANS_KEY].get(key, "")) for key in ("content", "data"))
    if not (earlier := next(filter(Path.is_file, kept), None)):
        raise InputError(f"{file} was planned from other raw files. {advice}")
    unedited = make_plans(raw, read_json(earlier), stored_overrides(old), str(file))
    if edited := replaced & _differing(old, unedited):
        raise InputError(
            f"{file} was edited ({listing(sorted(edited))}), and planning would undo that. {advice}"
        )


def _differing(old: dict[str, Any], new: dict[str, Any]) -> set[str]:
    """Name the settings of `old` that `new` changes or lacks, but for our own record."""
    keys = {key for key in old.keys() - {PLANS_KEY, "configurations"} if old[key] != new.get(key)}
    for name in CONFIGURATIONS:
        before, after = old["configurations"].get(name, {}), new["configurations"][name]
        keys |= {f"{name}.{key}" for key in before if before[key] != after.get(key)}
    return keys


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
    images = [open_volume(case.images[0]) for case in raw.cases.values()]
    for note in dict.fromkeys(note for image in images for note in image.notes):
        files = (image.path.name for image in images if note in image.notes)
        print(f"  note: in {listing(files, 3)}, {note}")
    if any(unit_dropped_mm(image, raw.reader) != 1 for image in images):
        print("  note: images are converted to mm. nnUNetv2_predict cannot; use organbench predict")
    for reason in unfit_architectures(plans):
        print(f"  note: {reason}")
