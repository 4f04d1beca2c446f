"""The shared recipe, which is nnU-Net's own but for a few lines, computed on a given engine."""

from functools import partial
from itertools import count as count_from
from typing import Any, ClassVar

import numpy as np
import torch
from nnunetv2.training.loss.compound_losses import DC_and_CE_loss
from nnunetv2.training.loss.deep_supervision import DeepSupervisionWrapper
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager
from torch import nn

from nnunet_organbench.augmentation.pipeline import NotCoveredError
from nnunet_organbench.augmentation.seeding import Key, reseed
from nnunet_organbench.engine.parts import STOCK, Engine, Part
from nnunet_organbench.engine.trials import Job
from nnunet_organbench.inference.choosing import ChoosingForward
from nnunet_organbench.networks.base import SegmentationNetwork
from nnunet_organbench.networks.compiling import configure_compiling
from nnunet_organbench.networks.fast import set_engine
from nnunet_organbench.networks.recompute import Recompute, set_recomputing
from nnunet_organbench.networks.table import Architecture
from nnunet_organbench.planning.architectures import planned_network, planned_options
from nnunet_organbench.planning.organs import organ_weights
from nnunet_organbench.planning.overrides import stored_overrides
from nnunet_organbench.planning.variants import SEED_KEY, stored_recipe, stored_variant
from nnunet_organbench.training import steps
from nnunet_organbench.training.emphasis import emphasise, inverse_volumes
from nnunet_organbench.training.feeding import Feed, Keys, Loaders
from nnunet_organbench.training.fetched import arrived
from nnunet_organbench.training.loss import DiceCrossEntropy
from nnunet_organbench.training.optimizer import FUSABLE, WarmPolyScheduler
from nnunet_organbench.wording import count


class RecipeTrainer(nnUNetTrainer):
    """Builds `architecture` from the plans, and trains it for as long as the plans say.

    Attributes:
        engine, recompute: Set before `initialize`. Neither changes the results beyond rounding.
        prediction_engine: For the final validation.
        organ_weights: Each organ's weight in the loss, if a variant sets any.
    """

    architecture: ClassVar[Architecture]
    enable_deep_supervision: bool
    engine: Engine = STOCK
    prediction_engine: Engine = STOCK
    recompute = Recompute.NOTHING
    organ_weights: dict[str, float] | None = None
    _steps_into_epoch = 0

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
        grid = self.configuration_manager.configuration
        self.recipe, self.variant = stored_recipe(plans, grid), stored_variant(grid)
        self.seed: int | None = grid.get(SEED_KEY)
        if self.variant:
            self.initial_lr, self.weight_decay = self.recipe.learning_rate, self.recipe.weight_decay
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
        options = planned_options(plans.plans, grid.configuration, cls.__name__, cls.architecture)
        precision = stored_overrides(plans.plans).recipe.precision
        blueprint = cls.architecture.blueprint(options, precision)
        return Job.to_predict(device, blueprint, grid.configuration, channels, classes)

    def initialize(self) -> None:
        if Part.COMPILE in self.engine:
            configure_compiling(self.feed.cores)
        if self.seed is not None:
            reseed(self._key(0, 0))
        super().initialize()
        network = self.bare_network
        vars(network).pop("forward", None)  # which is for nnU-Net's predictor
        set_engine(network, self.engine)
        voxels = int(np.prod(self.configuration_manager.patch_size))
        set_recomputing(network, self.recompute, voxels)

    def configure_optimizers(self) -> tuple[torch.optim.Optimizer, Any]:
        optimizer, schedule = super().configure_optimizers()
        recipe, rate = self.recipe, self.initial_lr
        if recipe.optimizer == "adamw":
            optimizer = torch.optim.AdamW(
                self.network.parameters(),
                rate,
                recipe.adam_betas,
                recipe.adam_epsilon,
                self.weight_decay,
            )
        if recipe.optimizer == "adamw" or recipe.warmup_epochs:
            schedule = WarmPolyScheduler(optimizer, rate, self.num_epochs, recipe.warmup_epochs)
        return optimizer, schedule

    def get_dataloaders(self) -> Loaders:
        if Part.DATA in self.engine:
            try:
                loaders = self.feed.fast_loaders(super().get_dataloaders, self._keys())
            except NotCoveredError as error:
                self.engine = self.engine.without([Part.DATA], str(error))
            else:
                threads = count(self.feed.workers, "thread")
                self.print_to_log_file(f"Data path: fast, reading ahead in {threads}.")
                return loaders
        workers, note = count(self.feed.workers, "worker"), self.engine.notes.get(Part.DATA)
        why = f" ({note})" if note else ""
        self.print_to_log_file(f"Data path: nnU-Net's own, with {workers}{why}.")
        return self.feed.stock_loaders(super().get_dataloaders, self._keys())

    def _keys(self) -> Keys | None:
        """Number the batches from the start of training, so that a resumed run draws the same."""
        if self.seed is None:
            return None
        trained = self.current_epoch * self.num_iterations_per_epoch + self._steps_into_epoch
        validated = self.current_epoch * self.num_val_iterations_per_epoch
        return (
            (self._key(1, step) for step in count_from(trained)),
            (self._key(2, step) for step in count_from(validated)),
        )

    def _key(self, purpose: int, step: int) -> Key:
        fold = 0 if self.fold == "all" else int(self.fold) + 1
        return self.seed or 0, fold, self.local_rank, purpose, step

    def train_step(self, batch: dict) -> dict:
        if Part.STEPS in self.engine and type(self.optimizer) in FUSABLE:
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
        if self.recipe.loss_weights:
            self.organ_weights = self._weigh_organs(self.recipe.loss_weights)
            emphasise(loss, torch.tensor([*self.organ_weights.values()], device=self.device))
        if Part.STEPS in self.engine and isinstance(loss, DC_and_CE_loss):
            loss = DiceCrossEntropy(loss)
        if not self.enable_deep_supervision:
            return loss
        weights = 0.5 ** np.arange(len(self.bare_network.output_scales))
        return DeepSupervisionWrapper(loss, weights / weights.sum())

    def _weigh_organs(self, given: str | dict[str, float]) -> dict[str, float]:
        if isinstance(given, dict):
            weights = organ_weights(given, self.dataset_json, self.configuration_name)
        else:
            training = self.get_tr_and_val_datasets()[0]
            weights = inverse_volumes(training, self.dataset_json, self.feed.cores)
        shown = ", ".join(f"{organ} {weight:.3g}" for organ, weight in weights.items())
        self.print_to_log_file(f"Loss weights: {shown}.")
        return weights
