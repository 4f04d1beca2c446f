"""The sizes at which `profile` and `check` run the networks: a data set's, or the published."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nnunetv2.experiment_planning.experiment_planners.network_topology import (
    get_pool_and_conv_props,
)
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_organbench.engine.trials import Job
from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_json
from nnunet_organbench.inference.model import channel_names
from nnunet_organbench.networks.base import Geometry
from nnunet_organbench.networks.table import ARCHITECTURES, Architecture
from nnunet_organbench.planning.architectures import find_architecture, geometry_of, network_options
from nnunet_organbench.planning.overrides import (
    ANISOTROPIC,
    CONFIGURATIONS,
    ISOTROPIC,
    Overrides,
    Recipe,
    read_overrides,
    stored_overrides,
)
from nnunet_organbench.settings import Settings
from nnunet_organbench.workspace import dataset_name, nnunet_folder

# The published study's median volumes, and its 15 organs with the background.
_AMOS_VOLUMES = {ANISOTROPIC: (104, 512, 512), ISOTROPIC: (213, 358, 358)}
_AMOS = {
    "channel_names": {"0": "CT"},
    "labels": {"background": 0} | {f"organ {label}": label for label in range(1, 16)},
}
# The overrides, their name in messages, dataset.json, and the resolved configurations.
_Setup = tuple[Overrides, str, dict[str, Any], dict[str, dict[str, Any]]]


@dataclass(frozen=True)
class Workload:
    """One architecture, with all that the plans say about it."""

    architecture: Architecture
    options: Settings
    recipe: Recipe
    geometry: Geometry
    configuration: dict[str, Any]
    dataset_json: dict[str, Any]

    @property
    def volume(self) -> tuple[int, ...]:
        """The median case's size in voxels."""
        return tuple(map(round, self.configuration["median_image_size_in_voxels"]))

    def job(self, device: object) -> Job:
        """Describe a prediction to the self-check."""
        blueprint = self.architecture.blueprint(self.options, self.recipe.precision)
        sizes = self.geometry.input_channels, self.geometry.classes
        return Job.to_predict(device, blueprint, self.configuration, *sizes)


def workloads(
    architectures: Sequence[str] | str | None,
    dataset: int | str | None,
    plans: str,
    patch: Sequence[int] | None = None,
) -> list[Workload]:
    """Return the workloads of these keys or trainers, by default of the ten.

    Args:
        patch: Without a data set, takes the place of the published patches.
    """
    setup = _published(patch) if dataset is None else _planned(dataset, plans)
    overrides, source, description, configurations = setup
    classes = PlansManager({"label_manager": "LabelManager"}).get_label_manager(description)
    sizes = len(channel_names(description)), classes.num_segmentation_heads
    names = [architectures] if isinstance(architectures, str) else architectures or ARCHITECTURES
    found: list[Workload] = []
    for trainer, architecture in dict(map(find_architecture, names)).items():
        if any(architecture.label == other.architecture.label for other in found):
            raise InputError(f"Two architectures are labelled {architecture.label}. Relabel one.")
        grid = configurations[architecture.configuration]
        options = network_options(overrides, trainer, architecture, source)
        geometry = geometry_of(grid, *sizes)
        architecture.check_patch(geometry, options)
        found.append(Workload(architecture, options, overrides.recipe, geometry, grid, description))
    return found


def _published(patch: Sequence[int] | None) -> _Setup:
    overrides, source = read_overrides("amos")
    grids, configurations = overrides.as_json()["configurations"], {}
    for name, volume in _AMOS_VOLUMES.items():
        size, spacing = list(patch or grids[name]["patch_size"]), grids[name]["spacing"] or [1] * 3
        _, strides, kernels, _, _ = get_pool_and_conv_props(spacing, size, 4, 999999)
        configurations[name] = {
            "patch_size": size,
            "architecture": {"arch_kwargs": {"strides": strides, "kernel_sizes": kernels}},
            "median_image_size_in_voxels": volume,
            "batch_size": overrides.recipe.batch_size,
            "batch_dice": True,
            "use_mask_for_norm": [False],
        }
    return overrides, source, _AMOS, configurations


def _planned(dataset: int | str, name: str) -> _Setup:
    file = nnunet_folder("preprocessed") / dataset_name(dataset) / f"{name}.json"
    if not file.is_file():
        raise InputError(f"{file} is missing. Run: organbench plan -d {dataset}")
    plans, description = PlansManager(read_json(file)), read_json(file.with_name("dataset.json"))
    overrides = stored_overrides(plans.plans)
    configurations = {key: plans.get_configuration(key).configuration for key in CONFIGURATIONS}
    return overrides, str(file), description, configurations
