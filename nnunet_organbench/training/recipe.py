"""The shared recipe, which is nnU-Net's own but for a few lines, computed on a given engine."""

from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from nnunetv2.training.loss.compound_losses import DC_and_CE_loss
from nnunetv2.training.loss.deep_supervision import DeepSupervisionWrapper
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager
from torch import nn

from nnunet_organbench.augmentation.pipeline import NotCoveredError
from nnunet_organbench.engine.parts import STOCK, Engine, Part
from nnunet_organbench.engine.trials import Job
from nnunet_organbench.inference.choosing import ChoosingForward
from nnunet_organbench.networks.base import SegmentationNetwork
from nnunet_organbench.networks.compiling import configure_compiling
from nnunet_organbench.networks.fast import set_engine
from nnunet_organbench.networks.recompute import Recompute, set_recomputing
from nnunet_organbench.networks.table import Architecture
from nnunet_organbench.planning.architectures import network_options, planned_network
from nnunet_organbench.planning.overrides import stored_overrides
from nnunet_organbench.training import steps
from nnunet_organbench.training.feeding import Feed, Loaders
from nnunet_organbench.training.fetched import arrived
from nnunet_organbench.training.loss import DiceCrossEntropy
from nnunet_organbench.wording import count


class RecipeTrainer(nnUNetTrainer):
    """Builds `architecture` from the plans, and trains it for as long as the plans say.

    Attributes:
        engine, recompute: Set before `initialize`. Neither changes the results beyond rounding.
        prediction_engine: For the final validation.
    """

    architecture: ClassVar[Architecture]
    enable_deep_supervision: bool
    engine: Engine = STOCK
    prediction_engine: Engine = STOCK
    recompute = Recompute.NOTHING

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
        self.feed = Feed(self.device)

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
        if network.blueprint is not None and not enable_deep_supervision:
            job_on = partial(cls.prediction_job, plans_manager, configuration_manager, *sizes[1:])
            network.forward = ChoosingForward(network, job_on)  # type: ignore[method-assign]
        return network

    @classmethod
    def prediction_job(
        cls,
        plans: PlansManager,
        grid: ConfigurationManager,
        channels: int,
        classes: int,
        device: torch.device,
    ) -> Job:
        """Describe a prediction with this trainer's network to the self-check."""
        overrides = stored_overrides(plans.plans)
        options = network_options(overrides, cls.__name__, cls.architecture, plans.plans_name)
        blueprint = cls.architecture.blueprint(options, overrides.recipe.precision)
        return Job.to_predict(device, blueprint, grid.configuration, channels, classes)

    def initialize(self) -> None:
        if Part.COMPILE in self.engine:
            configure_compiling(self.feed.cores)
        super().initialize()
        network = self.bare_network
        vars(network).pop("forward", None)  # which is for nnU-Net's predictor
        set_engine(network, self.engine)
        voxels = int(np.prod(self.configuration_manager.patch_size))
        set_recomputing(network, self.recompute, voxels)

    def get_dataloaders(self) -> Loaders:
        if Part.DATA in self.engine:
            try:
                loaders = self.feed.fast_loaders(super().get_dataloaders)
            except NotCoveredError as error:
                self.engine = self.engine.without([Part.DATA], str(error))
            else:
                threads = count(self.feed.workers, "thread")
                self.print_to_log_file(f"Data path: fast, reading ahead in {threads}.")
                return loaders
        workers, note = count(self.feed.workers, "worker"), self.engine.notes.get(Part.DATA)
        why = f" ({note})" if note else ""
        self.print_to_log_file(f"Data path: nnU-Net's own, with {workers}{why}.")
        return self.feed.stock_loaders(super().get_dataloaders)

    def train_step(self, batch: dict) -> dict:
        if Part.STEPS in self.engine and type(self.optimizer) is torch.optim.SGD:
            return steps.train_step(self, batch)
        return super().train_step(batch)

    def validation_step(self, batch: dict) -> dict:
        if Part.STEPS in self.engine and not self.label_manager.has_regions:
            return steps.validation_step(self, batch)
        return super().validation_step(batch)

    def on_train_epoch_end(self, train_outputs: list[dict]) -> None:
        super().on_train_epoch_end(arrived(train_outputs))

    def on_validation_epoch_end(self, val_outputs: list[dict]) -> None:
        super().on_validation_epoch_end(arrived(val_outputs))

    def nnunet_would_compile(self) -> bool:
        return super()._do_i_compile()

    def _do_i_compile(self) -> bool:
        return Part.COMPILE in self.engine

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
        with np.errstate(invalid="ignore"):  # it divides a lone output's zero by itself
            loss = super()._build_loss()
        loss = loss.loss if isinstance(loss, DeepSupervisionWrapper) else loss
        if Part.STEPS in self.engine and isinstance(loss, DC_and_CE_loss):
            loss = DiceCrossEntropy(loss)
        if not self.enable_deep_supervision:
            return loss
        weights = 0.5 ** np.arange(len(self.bare_network.output_scales))
        return DeepSupervisionWrapper(loss, weights / weights.sum())
