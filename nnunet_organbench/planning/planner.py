"""nnU-Net's planner, with the benchmark's patches and its isotropic configuration."""

from copy import deepcopy
from typing import Any

import numpy as np
from nnunetv2.experiment_planning.experiment_planners.default_experiment_planner import (
    ExperimentPlanner,
)
from nnunetv2.experiment_planning.experiment_planners.network_topology import (
    get_pool_and_conv_props,
)
from nnunetv2.imageio.reader_writer_registry import recursive_find_reader_writer_by_name
from nnunetv2.preprocessing.resampling.resample_torch import resample_torch_fornnunet
from nnunetv2.utilities.json_export import recursive_fix_for_json_export
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_organbench.errors import InputError
from nnunet_organbench.planning.existing import has_spacing
from nnunet_organbench.planning.overrides import ANISOTROPIC, ISOTROPIC, Overrides
from nnunet_organbench.planning.raw import RawDataset

PATCH_VOXELS = 128**3
# Swin UNETR and Attention U-Net halve every axis five times, whatever the data.
ISOTROPIC_MULTIPLE = 32


class BenchmarkPlanner(ExperimentPlanner):
    """Makes the plans without writing them, so that they can be checked first."""

    def __init__(
        self, raw: RawDataset, fingerprint: dict[str, Any], overrides: Overrides, source: str
    ) -> None:
        super().__init__(raw.name, plans_name=overrides.name)
        self.raw, self.overrides, self.source = raw, overrides, source
        if fingerprint:  # Otherwise it is stock nnU-Net's, which the base class has read.
            self.dataset_fingerprint = fingerprint
        self.dataset_name = raw.scratch_name  # where the base class drops its copy of dataset.json

    def determine_reader_writer(self) -> type:
        return recursive_find_reader_writer_by_name(self.raw.reader)

    def determine_segmentation_softmax_export_fn(self) -> tuple[Any, dict[str, Any]]:
        return resample_torch_fornnunet, {"is_seg": False, "force_separate_z": None}

    def determine_transpose(self) -> tuple[list[int], list[int]]:
        # Overrides are in the transposed order, so the data alone must decide it.
        self.overwrite_target_spacing = None
        forward, backward = super().determine_transpose()
        if spacing := self.overrides.configurations.anisotropic.spacing:
            self.overwrite_target_spacing = [spacing[axis] for axis in backward]
        return forward, backward

    def static_estimate_VRAM_usage(self, *_: Any) -> int:
        """Let every patch fit: ten networks share it, so no one network's memory decides."""
        return 1

    def get_plans_for_configuration(self, spacing: Any, median_shape: Any, *rest: Any) -> dict:
        patch = self._anisotropic_patch(spacing, median_shape) if len(spacing) == 3 else None
        configuration = super().get_plans_for_configuration(spacing, median_shape, *rest)
        return configuration if patch is None else self._with_patch(configuration, patch)

    def save_plans(self, plans: dict[str, Any]) -> None:
        """Write nothing."""

    def plan_experiment(self) -> dict[str, Any]:
        plans = super().plan_experiment()
        if ANISOTROPIC not in plans["configurations"]:
            raise InputError(f"{self.raw.folder} holds 2-D images, and the networks are 3-D.")
        anisotropic = plans["configurations"][ANISOTROPIC]
        return self._finish(
            plans, anisotropic, self.overrides.configurations.anisotropic.patch_size
        )

    def extend(self, stock: dict[str, Any]) -> dict[str, Any]:
        """Plan on the reader, the normalisation and, if the spacing allows, the data of `stock`.

        Under the name of `stock`, its `3d_fullres` stays as it is.
        """
        theirs = PlansManager(stock).get_configuration(ANISOTROPIC).configuration
        theirs.pop("inherits_from", None)
        grid, name = self.overrides.configurations.anisotropic, self.overrides.name
        is_shared = has_spacing(theirs, grid.spacing)
        spacing = np.array(theirs["spacing"] if is_shared else grid.spacing)
        shape = np.multiply(theirs["median_image_size_in_voxels"], theirs["spacing"] / spacing)
        data = theirs["data_identifier"] if is_shared else f"{name}_{ANISOTROPIC}"
        own = self.get_plans_for_configuration(spacing, shape.round(), data, 1.0, {})
        keys = "data_identifier", "spacing", "median_image_size_in_voxels", "architecture"
        anisotropic = theirs | {key: own[key] for key in keys}
        plans = deepcopy(stock) | {"plans_name": name}
        if stock["plans_name"] != name:
            anisotropic["patch_size"] = own["patch_size"]
            return self._finish(plans, anisotropic, grid.patch_size)
        plans = self._finish(plans, anisotropic, theirs["patch_size"])
        plans["configurations"][ANISOTROPIC] = stock["configurations"][ANISOTROPIC]
        return plans

    def _finish(self, plans: dict, anisotropic: dict[str, Any], set_patch: Any) -> dict[str, Any]:
        """Give the plans our two configurations. The isotropic patch follows a `set_patch`."""
        anisotropic["batch_size"] = self.overrides.recipe.batch_size
        grids = self.overrides.configurations
        plans["dataset_name"] = self.raw.name
        plans["configurations"] = {
            ANISOTROPIC: anisotropic,
            ISOTROPIC: self._isotropic(anisotropic, set_patch),
        }
        for name, grid in ((ANISOTROPIC, grids.anisotropic), (ISOTROPIC, grids.isotropic)):
            padded = [int(edge) for edge in plans["configurations"][name]["patch_size"]]
            if grid.patch_size and list(grid.patch_size) != padded:
                raise InputError(
                    f"{self.source}: the patch {list(grid.patch_size)} of {name} cannot be halved "
                    f"as often as the networks halve it. Use patch_size = {padded}."
                )
        recursive_fix_for_json_export(plans)
        return plans

    def _anisotropic_patch(self, spacing: Any, median_shape: Any) -> Any:
        grids = self.overrides.configurations
        if grids.anisotropic.patch_size:
            return grids.anisotropic.patch_size
        voxels: float = PATCH_VOXELS
        if grids.isotropic.patch_size:
            voxel_mm3 = np.prod(grids.isotropic.spacing or spacing)
            voxels = np.prod(grids.isotropic.patch_size) * voxel_mm3 / np.prod(spacing)
        edges = np.cbrt(voxels * np.prod(spacing)) / np.asarray(spacing)
        return np.minimum(edges.round(), median_shape)

    def _isotropic(self, anisotropic: dict[str, Any], set_patch: Any) -> dict[str, Any]:
        grids = self.overrides.configurations
        voxel_mm3 = np.prod(anisotropic["spacing"])
        spacing = np.array(grids.isotropic.spacing or [round(np.cbrt(voxel_mm3), 6)] * 3)
        if np.ptp(spacing) > 0:
            raise InputError(
                f"{self.source}: {ISOTROPIC} needs the same spacing on every axis, not "
                f"{spacing.tolist()}. Give three equal values, or leave it out."
            )
        shape = (
            anisotropic["median_image_size_in_voxels"] * anisotropic["spacing"] / spacing
        ).round()
        voxels: float = PATCH_VOXELS
        if set_patch:
            voxels = np.prod(set_patch) * voxel_mm3 / np.prod(spacing)
        steps = np.minimum(
            max(1, round(np.cbrt(voxels) / ISOTROPIC_MULTIPLE)), np.ceil(shape / ISOTROPIC_MULTIPLE)
        )
        if steps.max() == 1:  # norms cannot take a bottleneck of one voxel
            steps[shape.argmax()] = 2
        configuration = anisotropic | {
            "data_identifier": self.generate_data_identifier(ISOTROPIC),
            "spacing": spacing,
            "median_image_size_in_voxels": shape,
        }
        return self._with_patch(
            configuration, grids.isotropic.patch_size or steps * ISOTROPIC_MULTIPLE
        )

    def _with_patch(self, configuration: dict[str, Any], patch: Any) -> dict[str, Any]:
        """Give a configuration this patch, padded, and the U-Net topology that follows from it."""
        _, strides, kernels, padded, _ = get_pool_and_conv_props(
            configuration["spacing"], patch, self.UNet_featuremap_min_edge_length, 999999
        )
        stages = len(strides)
        widths = self.UNet_base_num_features * 2 ** np.arange(stages)
        configuration = deepcopy(configuration) | {"patch_size": padded}
        configuration["architecture"]["arch_kwargs"].update(
            n_stages=stages,
            strides=strides,
            kernel_sizes=kernels,
            features_per_stage=np.minimum(widths, self.UNet_max_features_3d),
            n_conv_per_stage=self.UNet_blocks_per_stage_encoder[:stages],
            n_conv_per_stage_decoder=self.UNet_blocks_per_stage_decoder[: stages - 1],
        )
        return configuration
