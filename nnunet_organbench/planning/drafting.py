"""The plans that a data set and its overrides call for, before any file is changed."""

import contextlib
import io
import json
from pathlib import Path
from typing import Any

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_json
from nnunet_organbench.io.plain_headers import unit_dropped_mm
from nnunet_organbench.io.readers.formats import open_volume
from nnunet_organbench.planning.architectures import find_model, require_fit
from nnunet_organbench.planning.dependents import Plans, another_name
from nnunet_organbench.planning.existing import stock_plans
from nnunet_organbench.planning.fingerprint import STOCK_FINGERPRINT, fingerprint, fingerprint_file
from nnunet_organbench.planning.organs import organ_weights
from nnunet_organbench.planning.orientation import ignores_orientation, orientations
from nnunet_organbench.planning.overrides import (
    CONFIGURATIONS,
    PLANS_FORMAT,
    PLANS_KEY,
    Overrides,
    stored_overrides,
)
from nnunet_organbench.planning.planner import BenchmarkPlanner
from nnunet_organbench.planning.raw import RawDataset
from nnunet_organbench.planning.variants import derived_configurations, is_derived
from nnunet_organbench.wording import listing
from nnunet_organbench.workspace import nnunet_folder


def draft_plans(
    raw: RawDataset, overrides: Overrides, source: str, held_out: list[str], *, workers: int
) -> Plans:
    """Return the plans for settled overrides. Only the fingerprint is taken and kept, if needed."""
    preprocessed = nnunet_folder("preprocessed") / raw.name
    seen, stock = raw.without(held_out), stock_plans(preprocessed, overrides)
    if stock:
        _require_millimetres(raw, stock, preprocessed)
    is_taken = stock and (preprocessed / STOCK_FINGERPRINT).is_file()
    taken = {} if is_taken else fingerprint(seen, workers=workers)
    plans = make_plans(seen, taken, overrides, source, stock)
    if held_out:
        plans[PLANS_KEY] |= {"held_out": held_out, "fingerprint": seen.digests["content"]}
        plans[PLANS_KEY] |= raw.digests
    if ignores_orientation(plans):
        plans[PLANS_KEY]["orientation"] = orientations(seen).most_common(1)[0][0]

    models = {name: find_model(name, overrides) for name in overrides.variants}
    parents = {name: model.architecture.configuration for name, model in models.items()}
    plans["configurations"] |= derived_configurations(overrides, parents)
    for name, model in models.items():
        require_fit(plans, name, model.trainer, model.architecture)
        if isinstance(weights := model.recipe.loss_weights, dict):
            organ_weights(weights, raw.description, f"{source}: [variants.{name}]")
    return plans


def make_plans(
    raw: RawDataset,
    fingerprint: dict[str, Any],
    overrides: Overrides,
    source: str,
    stock: Plans | None = None,
) -> Plans:
    """Derive the two configurations from stock nnU-Net's plans, or else from a fingerprint."""
    # nnU-Net's planner narrates the configurations that we then drop.
    with contextlib.redirect_stdout(io.StringIO()):
        try:
            planner = BenchmarkPlanner(raw, fingerprint, overrides, source)
            plans = planner.extend(stock) if stock else planner.plan_experiment()
        except InputError:
            raise
        except (ArithmeticError, ValueError) as error:
            raise InputError(
                f"{source}: nnU-Net cannot plan {raw.name} at this spacing ({error}). Check that "
                "the spacing, and the voxel sizes in the images' headers, are in mm."
            ) from error
    ours = {"format": PLANS_FORMAT, **raw.digests, "overrides": overrides.as_json()}
    ours |= {"extends": stock["plans_name"]} if stock else {}
    return json.loads(json.dumps(plans | {PLANS_KEY: ours}))  # as they will be read back


def refuse_losing_edits(
    raw: RawDataset, old: Plans | None, new: Plans, file: Path, stock: Plans | None
) -> None:
    """Raise `InputError` if `new` would replace a value that we did not put in `old`."""
    if old is None:
        return
    renaming = another_name(file.parent)
    for name, own in new["configurations"].items():
        before = old["configurations"].get(name, own)
        if is_derived(own) and (before.keys() != own.keys()):
            raise InputError(
                f"{file} has a configuration {name} that you made or edited. Rename or remove it "
                f"there, or {renaming}."
            )
    if not (replaced := _differing(old, new)):
        return
    names = listing(sorted(replaced))
    if PLANS_KEY not in old:
        raise InputError(
            f"{file} was not written by organbench plan, and planning would change {names}. To "
            f"keep that, {renaming}. To replace it, remove that configuration from the file."
        )
    advice = f"To keep it, {renaming}. To replace it, delete it."
    taken = {}
    if stock is None:
        digests = (old[PLANS_KEY].get(key, "") for key in ("fingerprint", "content", "data"))
        kept = (fingerprint_file(raw, digest) for digest in digests)
        if not (earlier := next(filter(Path.is_file, kept), None)):
            raise InputError(f"{file} was planned from other raw files. {advice}")
        taken = read_json(earlier)
    elif stock["plans_name"] == file.stem:
        advice = f"To keep that, {renaming}. To replace it, remove that configuration."
    seen = raw.without(old[PLANS_KEY].get("held_out", []))
    unedited = make_plans(seen, taken, stored_overrides(old), str(file), stock)
    if edited := replaced & _differing(old, unedited):
        raise InputError(
            f"{file} was edited ({listing(sorted(edited))}), and planning would undo that. {advice}"
        )


def _differing(old: Plans, new: Plans) -> set[str]:
    """Name the settings of `old` that `new` changes or lacks, but for our own record."""
    keys = {key for key in old.keys() - {PLANS_KEY, "configurations"} if old[key] != new.get(key)}
    for name in CONFIGURATIONS:
        before, after = old["configurations"].get(name, {}), new["configurations"][name]
        keys |= {f"{name}.{key}" for key in before if before[key] != after.get(key)}
    return keys


def _require_millimetres(raw: RawDataset, stock: Plans, preprocessed: Path) -> None:
    for case in raw.cases.values():
        if unit_dropped_mm(open_volume(case.images[0]), stock["image_reader_writer"]) != 1:
            raise InputError(
                f"{case.images[0]} is not in millimetres, but {stock['plans_name']} takes it to "
                f"be. So we cannot build on those plans: {another_name(preprocessed)}."
            )
