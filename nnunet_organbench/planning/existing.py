"""Building on the plans that stock nnU-Net has made, so that its data serves our networks too."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from nnunet_organbench.errors import InputError
from nnunet_organbench.planning.json_files import read_plans, resolved
from nnunet_organbench.planning.overrides import (
    ANISOTROPIC,
    CONFIGURATIONS,
    PLANS_KEY,
    Overrides,
    read_overrides,
)
from nnunet_organbench.planning.variants import with_presets
from nnunet_organbench.settings import check_settings

# Ends the name of our plans where the overrides contradict stock nnU-Net's.
SUFFIX = "_organbench"


def settled_overrides(
    given: str | Path | None,
    preprocessed: Path,
    *,
    name: str | None = None,
    seeds: Sequence[int] | None = None,
    holdout: float | None = None,
    variants: Sequence[str] = (),
) -> tuple[Overrides, str]:
    """Read overrides, apply the options of `plan`, and give them the name that the plans will have.

    Returns:
        The overrides, and what messages should call them.
    """
    overrides, source = read_overrides(given)
    for key, value in {"name": name, "seeds": seeds, "holdout": holdout}.items():
        if value is not None:
            checked = check_settings(Overrides, {key: value}, f"--{key}")
            overrides = overrides.model_copy(update={key: getattr(checked, key)})
    settled: dict[str, Any] = {"variants": with_presets(overrides.variants, variants)}
    file = _stock_file(preprocessed, overrides.name)
    if file and not overrides.name.endswith(SUFFIX):
        stock = read_plans(file) or {}
        if stock["plans_name"] != file.stem or _contradicts(overrides, stock):
            settled["name"] = overrides.name + SUFFIX
        elif file.stem == overrides.name:
            size = resolved(stock, ANISOTROPIC)["batch_size"]
            settled["recipe"] = overrides.recipe.model_copy(update={"batch_size": size})
    return overrides.model_copy(update=settled), source


def stock_plans(preprocessed: Path, overrides: Overrides) -> dict[str, Any] | None:
    """Return the plans that settled overrides build on. Their fingerprint knew of no holdout."""
    file = None if overrides.holdout else _stock_file(preprocessed, overrides.name)
    if file is None or ANISOTROPIC not in (plans := read_plans(file) or {})["configurations"]:
        return None
    return plans | {"plans_name": file.stem}


def data_folders(plans_file: Path) -> list[Path]:
    """List the preprocessed data of the two configurations. Without our plans, there is none."""
    if PLANS_KEY not in (plans := read_plans(plans_file) or {}):
        return []
    return [plans_file.parent / resolved(plans, name)["data_identifier"] for name in CONFIGURATIONS]


def has_spacing(configuration: dict[str, Any], spacing: Sequence[float] | None) -> bool:
    """Tell whether an override leaves a configuration's voxels as they are."""
    return spacing is None or np.allclose(spacing, configuration["spacing"], rtol=1e-4, atol=0)


def _stock_file(preprocessed: Path, name: str) -> Path | None:
    name = name.removesuffix(SUFFIX)
    if own := read_plans(preprocessed / f"{name}.json"):
        extended = own[PLANS_KEY].get("extends") if PLANS_KEY in own else name
        file = preprocessed / f"{extended}.json"
        return file if extended and file.is_file() else None
    # nnU-Net's planners for residual encoders keep their data under the default plans' name.
    for file in sorted(preprocessed.glob("*.json")):
        with suppress(InputError, KeyError):
            plans = read_plans(file) or {}
            is_stock = PLANS_KEY not in plans or plans[PLANS_KEY]["extends"] == file.stem
            data = resolved(plans, ANISOTROPIC)["data_identifier"]
            if is_stock and data == f"{name}_{ANISOTROPIC}":
                return file
    return None


def _contradicts(overrides: Overrides, stock: dict[str, Any]) -> bool:
    if overrides.holdout or ANISOTROPIC not in stock["configurations"]:
        return True
    theirs, grid = resolved(stock, ANISOTROPIC), overrides.configurations.anisotropic
    sets_batch = "batch_size" in overrides.recipe.model_fields_set
    return (
        not has_spacing(theirs, grid.spacing)
        or list(grid.patch_size or theirs["patch_size"]) != theirs["patch_size"]
        or (sets_batch and overrides.recipe.batch_size != theirs["batch_size"])
    )
