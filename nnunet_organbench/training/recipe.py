"""The shared recipe: nnU-Net's own, but for the few lines here."""

from typing import Any, ClassVar

import numpy as np
import torch
from nnunetv2.training.loss.deep_supervision import DeepSupervisionWrapper
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager
from torch import nn

from nnunet_organbench.networks.base import SegmentationNetwork
from nnunet_organbench.networks.table import Architecture
from nnunet_organbench.planning.architectures import planned_network
from nnunet_organbench.planning.overrides import stored_overrides


class RecipeTrainer(nnUNetTrainer):
    """Builds `architecture` from the plans, and trains it for as long as the plans say."""

    architecture: ClassVar[Architecture]
    enable_deep_supervision: bool

    # nnU-Net records these parameters by name, so a subclass may not add or rename any.
    def __init__(
        self,
        plans: dict,
        configuration: str,
        fold: int | str,
        dataset_json: dict,
        device: torch.device = torch.device("cuda"),  # noqa: B008
    ) -> None:
        super().__init__(plans, configuration, fold, dataset_json, device)
        self.recipe = stored_overrides(plans).recipe
        self.num_epochs = self.recipe.epochs
        self.num_iterations_per_epoch = self.recipe.iterations_per_epoch
        self.num_val_iterations_per_epoch = self.recipe.validation_iterations

    @classmethod
    def build_network_architecture(
        cls,
        plans_manager: PlansManager,
        configuration_manager: ConfigurationManager,
        num_input_channels: int,
        num_output_channels: int,
        enable_deep_supervision: bool = True,
    ) -> SegmentationNetwork:
        """Build the network. Prediction calls this on the class, with no trainer made."""
        sizes = configuration_manager.configuration, num_input_channels, num_output_channels
        network = planned_network(plans_manager.plans, *sizes, cls.__name__, cls.architecture)
        network.deep_supervision = enable_deep_supervision
        return network

    @property
    def bare_network(self) -> Any:
        """The network inside the wrappers of DDP and `torch.compile`, once it has been built."""
        modules = self.network.modules() if self.network is not None else ()
        return next((m for m in modules if isinstance(m, SegmentationNetwork)), None)

    def set_deep_supervision_enabled(self, enabled: bool) -> None:
        self.bare_network.deep_supervision = enabled

    def _get_deep_supervision_scales(self) -> list[list[float]] | None:
        if not self.enable_deep_supervision:
            return None
        return [list(scale) for scale in self.bare_network.output_scales]

    def _build_loss(self) -> nn.Module:
        """Weight every output, halving at each level. Stock nnU-Net gives the last none."""
        supervised, self.enable_deep_supervision = self.enable_deep_supervision, False
        loss = super()._build_loss()
        self.enable_deep_supervision = supervised
        if not supervised:
            return loss
        weights = 0.5 ** np.arange(len(self.bare_network.output_scales))
        return DeepSupervisionWrapper(loss, weights / weights.sum())
