"""Variants and seeds: nnU-Net configurations that inherit all else, and so share the data."""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from nnunet_organbench.discovery import bundled_folder
from nnunet_organbench.errors import InputError, unknown_choice
from nnunet_organbench.planning.overrides import (
    CONFIGURATIONS,
    Overrides,
    RunRecipe,
    Variant,
    stored_overrides,
)
from nnunet_organbench.settings import check_settings, read_toml

# nnU-Net's inheritance replaces whole values, so each has a key of its own.
VARIANT_KEY, SEED_KEY = "organbench_variant", "organbench_seed"
# As in nnU-Net's own AdamW trainers. SGD's 0.01 would diverge.
ADAMW_RATE = 3e-4


@cache
def preset_variants() -> dict[str, Variant]:
    """Return the bundled variants by name."""
    path = Path(bundled_folder("plans/variants")) / "presets.toml"
    return check_settings(Overrides, read_toml(path), path).variants


def with_presets(variants: Mapping[str, Variant], wanted: Iterable[str]) -> dict[str, Variant]:
    """Add the `wanted` presets, and write out each preset that is a variant's base."""
    presets = preset_variants()
    if unknown := [name for name in wanted if name not in {*presets, *variants}]:
        raise InputError(f"--variants: {unknown_choice('preset', unknown[0], presets)}")
    found = {name: presets[name] for name in wanted if name in presets}
    for name, variant in variants.items():
        table = variant.as_json()
        if preset := presets.get(variant.base):
            table = preset.as_json() | {"label": None} | table | {"base": preset.base}
        found[name] = Variant(**table)
    return found


def seeded(configuration: str, seed: int | None) -> str:
    """Name the configuration that repeats another with this seed."""
    return configuration if seed is None else f"{configuration}_seed{seed}"


def derived_configurations(overrides: Overrides, parents: Mapping[str, str]) -> dict[str, Any]:
    """Return the configurations of all variants and seeds. `parents` has each variant's grid."""
    variants = {
        name: {"inherits_from": parents[name], VARIANT_KEY: {"name": name, **variant.as_json()}}
        for name, variant in overrides.variants.items()
    }
    return variants | {
        seeded(name, seed): {"inherits_from": name, SEED_KEY: seed}
        for name in (*CONFIGURATIONS, *variants)
        for seed in overrides.seeds
    }


def is_derived(configuration: Mapping[str, Any]) -> bool:
    """Tell whether a configuration is that of a variant or a seed."""
    return VARIANT_KEY in configuration or SEED_KEY in configuration


def variant_name(configuration: Mapping[str, Any]) -> str | None:
    """Name the variant that a resolved configuration trains."""
    return configuration.get(VARIANT_KEY, {}).get("name")


def stored_variant(configuration: Mapping[str, Any]) -> Variant | None:
    """Return the variant that a resolved configuration trains."""
    table = dict(configuration.get(VARIANT_KEY, {}))
    return check_settings(Variant, table, f"Variant {table.pop('name', '')}") if table else None


def run_recipe(overrides: Overrides, variant: Variant | None) -> RunRecipe:
    """Return the shared recipe with a variant's departures."""
    own = variant.departures if variant else {}
    rate = {"learning_rate": ADAMW_RATE} if own.get("optimizer") == "adamw" else {}
    return RunRecipe.model_validate(overrides.recipe.model_dump() | rate | own)


def stored_recipe(plans: dict[str, Any], configuration: Mapping[str, Any]) -> RunRecipe:
    """Return the recipe of a resolved configuration of these plans."""
    return run_recipe(stored_overrides(plans), stored_variant(configuration))
