"""Joins an architecture to the plans: its options, its geometry, and whether the two fit.

`organbench status` reads this, so what needs torch is imported where it is used.
"""

import contextlib
import io
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from nnunetv2.utilities.find_objects import recursive_find_trainer_class_by_name

from nnunet_organbench.errors import InputError, unknown_choice
from nnunet_organbench.networks.table import ARCHITECTURES, Architecture
from nnunet_organbench.planning.json_files import resolved
from nnunet_organbench.planning.overrides import (
    ISOTROPIC,
    Overrides,
    RunRecipe,
    Variant,
    stored_overrides,
)
from nnunet_organbench.planning.variants import preset_variants, run_recipe, stored_variant
from nnunet_organbench.settings import Settings, check_settings

if TYPE_CHECKING:
    from nnunet_organbench.networks.base import Geometry, SegmentationNetwork

BY_TRAINER = {architecture.trainer: architecture for architecture in ARCHITECTURES.values()}


@dataclass(frozen=True)
class PlannedModel:
    """A network or a variant, and how `nnUNetv2_train` is asked for it."""

    trainer: str
    configuration: str
    label: str
    architecture: Architecture
    options: Settings
    recipe: RunRecipe
    variant: Variant | None


def find_trainer(name: str) -> Any:
    """Return the trainer class that nnU-Net finds under this name, or None."""
    try:
        # The search narrates, and imports trainers whose libraries warn of their own future.
        quiet = warnings.catch_warnings(action="ignore", category=FutureWarning)
        with contextlib.redirect_stdout(io.StringIO()), quiet:
            return recursive_find_trainer_class_by_name(name)
    except RuntimeError as error:
        if "Could not find" not in str(error):
            raise
        return None


def find_architecture(name: str) -> tuple[str, Architecture]:
    """Return the trainer's name and architecture, for one of our keys or any trainer's name."""
    if architecture := ARCHITECTURES.get(name) or BY_TRAINER.get(name):
        return architecture.trainer, architecture
    if (trainer := find_trainer(name)) is None:
        raise InputError(
            f"{unknown_choice('network', name, ARCHITECTURES)} For your own, give its trainer's "
            "name, with its folder in nnUNet_extTrainer."
        )
    own = getattr(trainer, "architecture", None)
    if not isinstance(own, Architecture):
        raise InputError(
            f"{name} does not follow the shared recipe. Derive it from OrganBenchTrainer and "
            "give it an `architecture`."
        )
    return name, own


def find_model(name: str, overrides: Overrides, source: str = "The overrides") -> PlannedModel:
    """Look up a variant of these overrides, a preset variant, one of our keys or a trainer."""
    variants = preset_variants() | overrides.variants
    variant = variants.get(name)
    try:
        trainer, architecture = find_architecture(variant.base if variant else name)
    except InputError as error:
        where = f"{source}: [variants.{name}]: base: " if variant else ""
        choices = "" if variant else f" The variants are: {', '.join(variants)}."
        raise InputError(f"{where}{error}{choices}") from error
    label, configuration = architecture.label, architecture.configuration
    if variant:
        label, configuration = variant.label or f"{label} ({name})", name
    options = network_options(overrides, trainer, architecture, source, variant, name)
    recipe = run_recipe(overrides, variant)
    return PlannedModel(trainer, configuration, label, architecture, options, recipe, variant)


def network_options(
    overrides: Overrides,
    trainer: str,
    architecture: Architecture,
    source: str,
    variant: Variant | None = None,
    variant_name: str = "NAME",
) -> Settings:
    """Return the options under the trainer's name or its architecture's key, and a variant's."""
    name = trainer if trainer in overrides.networks else architecture.key or trainer
    table = overrides.networks.get(name, {})
    shared = check_settings(architecture.options, table, f"{source}: [networks.{name}]")
    if variant is None:
        return shared
    source = f"{source}: [variants.{variant_name}]"
    fields = architecture.options.model_fields.items()
    known = [*Variant.model_fields, *(field.alias or key for key, field in fields)]
    if unknown := [key for key in variant.options if key not in known]:
        raise InputError(f"{source}: {unknown_choice('key', unknown[0], known)}")
    return check_settings(architecture.options, table | variant.options, source)


def planned_options(
    plans: dict[str, Any], configuration: dict[str, Any], trainer: str, architecture: Architecture
) -> Settings:
    """Return a network's options on a resolved configuration of these plans."""
    source, variant = f"{plans['plans_name']}.json", stored_variant(configuration)
    return network_options(stored_overrides(plans), trainer, architecture, source, variant)


def stored_options(plans: dict[str, Any], configuration: dict[str, Any], trainer: str) -> Any:
    """Return `planned_options` in a form that can be compared, without importing a trainer."""
    if trainer in BY_TRAINER:
        return planned_options(plans, configuration, trainer, BY_TRAINER[trainer])
    variant = stored_variant(configuration)
    return stored_overrides(plans).networks.get(trainer, {}) | (variant.options if variant else {})


def check_networks(overrides: Overrides, source: str) -> None:
    """Raise `InputError` for an unknown network, option or base in the overrides."""
    for name in overrides.networks:
        try:
            trainer, architecture = find_architecture(name)
        except InputError as error:
            raise InputError(f"{source}: networks: {error}") from error
        if name != trainer and trainer in overrides.networks:
            raise InputError(f"{source}: {name} and {trainer} are one network. Keep one table.")
        network_options(overrides, trainer, architecture, source)
    for name, variant in overrides.variants.items():
        where = f"{source}: [variants.{name}]"
        if name in ARCHITECTURES or name.startswith("nnUNetTrainer"):
            raise InputError(f"{where} has the name of a network. Rename the variant.")
        recipe = find_model(name, overrides, source).recipe
        if recipe.optimizer == "sgd" and (variant.adam_betas or variant.adam_epsilon):
            raise InputError(f'{where} has settings for AdamW. Add optimizer = "adamw".')


def geometry_of(configuration: dict[str, Any], input_channels: int, classes: int) -> "Geometry":
    """Read a network's geometry from a resolved configuration."""
    from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager

    from nnunet_organbench.networks.base import Geometry

    # This brings the plans of nnU-Net 2.2 and earlier up to date.
    topology = ConfigurationManager(dict(configuration)).network_arch_init_kwargs
    return Geometry.planned(input_channels, classes, configuration["patch_size"], topology)


def planned_network(
    plans: dict[str, Any],
    configuration: dict[str, Any],
    input_channels: int,
    classes: int,
    trainer: str,
    architecture: Architecture,
) -> "SegmentationNetwork":
    """Build a trainer's network with the options and precision that the plans give it."""
    overrides = stored_overrides(plans)
    return architecture.build(
        geometry_of(configuration, input_channels, classes),
        planned_options(plans, configuration, trainer, architecture),
        overrides.recipe.precision,
    )


def require_fit(plans: dict[str, Any], name: str, trainer: str, architecture: Architecture) -> None:
    """Raise `InputError` unless the trainer can run on the configuration `name`."""
    source = f"{plans['dataset_name']}/{plans['plans_name']}.json"
    stored_overrides(plans)  # says what to run if stock nnU-Net made them
    if name not in plans["configurations"]:
        raise InputError(
            f"{source}: {unknown_choice('configuration', name, plans['configurations'])} "
            f"{trainer} trains on {architecture.configuration}. organbench plan adds variants and "
            "seeds."
        )
    configuration = resolved(plans, name)
    variant = stored_variant(configuration)
    if variant and trainer != (
        own := getattr(ARCHITECTURES.get(variant.base), "trainer", variant.base)
    ):
        raise InputError(
            f"{source}: {name} is a variant of {variant.base}. Train it with -tr {own}."
        )
    options = planned_options(plans, configuration, trainer, architecture)
    spacing = configuration["spacing"]
    if architecture.configuration == ISOTROPIC and not np.allclose(spacing, spacing[0], rtol=0.01):
        raise InputError(
            f"{trainer} treats every axis alike and needs an isotropic grid, but {name} in "
            f"{source} has spacing {np.round(spacing, 3).tolist()} mm. Train it on {ISOTROPIC}."
        )
    try:
        architecture.check_patch(geometry_of(configuration, 1, 2), options)
    except InputError as error:
        raise InputError(f"{source}, {name}: {error}") from error


def unfit_architectures(plans: dict[str, Any]) -> list[str]:
    """Give the reason for each of the ten that cannot run on its configuration."""
    reasons = []
    for architecture in ARCHITECTURES.values():
        try:
            require_fit(plans, architecture.configuration, architecture.trainer, architecture)
        except InputError as error:
            reasons.append(str(error))
    return reasons
