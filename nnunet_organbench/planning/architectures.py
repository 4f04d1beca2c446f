"""Joins an architecture to the plans: its options, its geometry, and whether the two fit.

`organbench status` reads this, so what needs torch is imported where it is used.
"""

import contextlib
import io
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
from nnunetv2.utilities.find_objects import recursive_find_trainer_class_by_name

from nnunet_organbench.errors import InputError, unknown_choice
from nnunet_organbench.networks.table import ARCHITECTURES, Architecture
from nnunet_organbench.planning.overrides import ISOTROPIC, Overrides, stored_overrides
from nnunet_organbench.settings import Settings, check_settings

if TYPE_CHECKING:
    from nnunet_organbench.networks.base import Geometry, SegmentationNetwork

BY_TRAINER = {architecture.trainer: architecture for architecture in ARCHITECTURES.values()}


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


def network_options(
    overrides: Overrides, trainer: str, architecture: Architecture, source: str
) -> Settings:
    """Return the options under the trainer's name, or else under its architecture's key."""
    name = trainer if trainer in overrides.networks else architecture.key or trainer
    table = overrides.networks.get(name, {})
    return check_settings(architecture.options, table, f"{source}: [networks.{name}]")


def stored_options(plans: dict[str, Any], trainer: str) -> Any:
    """Return what the plans set for this trainer's network, in a form that can be compared."""
    overrides = stored_overrides(plans)
    if trainer in BY_TRAINER:
        return network_options(overrides, trainer, BY_TRAINER[trainer], plans["plans_name"])
    return overrides.networks.get(trainer, {})


def check_networks(overrides: Overrides, source: str) -> None:
    """Raise `InputError` for an unknown network or option in the overrides."""
    for name in overrides.networks:
        try:
            trainer, architecture = find_architecture(name)
        except InputError as error:
            raise InputError(f"{source}: networks: {error}") from error
        if name != trainer and trainer in overrides.networks:
            raise InputError(f"{source}: {name} and {trainer} are one network. Keep one table.")
        network_options(overrides, trainer, architecture, source)


def geometry_of(configuration: dict[str, Any], input_channels: int, classes: int) -> "Geometry":
    """Read a network's geometry from a resolved configuration."""
    from nnunet_organbench.networks.base import Geometry

    topology = configuration["architecture"]["arch_kwargs"]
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
        network_options(overrides, trainer, architecture, plans["plans_name"]),
        overrides.recipe.precision,
    )


def require_fit(plans: dict[str, Any], name: str, trainer: str, architecture: Architecture) -> None:
    """Raise `InputError` unless the trainer can run on the configuration `name`."""
    from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

    source = f"{plans['dataset_name']}/{plans['plans_name']}.json"
    options = network_options(stored_overrides(plans), trainer, architecture, source)
    if name not in plans["configurations"]:
        raise InputError(
            f"{source} has no configuration {name!r}. Train {trainer} on "
            f"{architecture.configuration}."
        )
    configuration = PlansManager(plans).get_configuration(name).configuration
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
