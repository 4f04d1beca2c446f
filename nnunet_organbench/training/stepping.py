"""nnU-Net's training and validation steps on the fast engine: the host never waits in them."""

import os
from typing import Any

import torch
from nnunetv2.training.loss.compound_losses import DC_and_CE_loss
from nnunetv2.training.loss.deep_supervision import DeepSupervisionWrapper
from torch import Tensor, nn

from nnunet_organbench.engine import ENGINE, is_fast
from nnunet_organbench.networks.table import ARCHITECTURES
from nnunet_organbench.training.conditions import why_stock
from nnunet_organbench.training.loss import DiceCrossEntropy, confusion
from nnunet_organbench.training.optimizer import fused
from nnunet_organbench.training.recipe import RecipeTrainer
from nnunet_organbench.training.unawaited import Fetched, Unawaited, arrived

# A subclass that replaces one of these expects nnU-Net's loss, optimiser and arrays there.
_STEP_METHODS = (
    "_build_loss",
    "configure_optimizers",
    "initialize",
    "on_train_epoch_end",
    "on_validation_epoch_end",
    "run_training",
    "train_step",
    "validation_step",
)


class SteppingTrainer(RecipeTrainer):
    """Takes the same steps as nnU-Net, with less work and without waiting for their results."""

    fast_steps = False

    def initialize(self) -> None:
        reason = why_stock(self, ENGINE, _STEP_METHODS)
        self.fast_steps = reason is None
        self.print_to_log_file(f"Steps: nnU-Net's own, as {reason}." if reason else "Steps: fast.")
        super().initialize()

    def train_step(self, batch: dict) -> dict:
        if not (self.fast_steps and self._is_recipes_step()):
            return super().train_step(batch)
        with fused(self.optimizer), self.loss.register_forward_hook(_unawaited):
            return super().train_step(batch)

    def on_train_epoch_end(self, train_outputs: list[dict]) -> None:
        super().on_train_epoch_end(arrived(train_outputs))

    def validation_step(self, batch: dict) -> dict:
        if not self.fast_steps or self.label_manager.has_regions:
            return super().validation_step(batch)
        supervised = self.enable_deep_supervision
        targets = batch["target"] if supervised else [batch["target"]]
        targets = [target.to(self.device, non_blocking=True) for target in targets]
        with torch.autocast(self.device.type, enabled=self.device.type == "cuda"):
            output = self.network(batch["data"].to(self.device, non_blocking=True))
            loss = self.loss(output, targets if supervised else targets[0])
        logits = output[0] if supervised else output
        tp, fp, fn = confusion(logits, targets[0], self.label_manager.ignore_label)[:, 1:]
        results = {"loss": loss.detach(), "tp_hard": tp, "fp_hard": fp, "fn_hard": fn}
        return {name: Fetched(value) for name, value in results.items()}

    def on_validation_epoch_end(self, val_outputs: list[dict]) -> None:
        super().on_validation_epoch_end(arrived(val_outputs))

    def _build_loss(self) -> nn.Module:
        loss = super()._build_loss()
        if not self.fast_steps:
            return loss
        if isinstance(loss, DeepSupervisionWrapper):
            return DeepSupervisionWrapper(_without_one_hot(loss.loss), loss.weight_factors)
        return _without_one_hot(loss)

    def _do_i_compile(self) -> bool:
        """The ten bring their own kernels to the fast engine, so are compiled only on request."""
        has_kernels = is_fast(self.device.type) and self.architecture in ARCHITECTURES.values()
        return (not has_kernels or "nnUNet_compile" in os.environ) and super()._do_i_compile()

    def _is_recipes_step(self) -> bool:
        """Tell whether the loss and the optimiser are still of the kinds that were built."""
        return isinstance(self.loss, nn.Module) and type(self.optimizer) is torch.optim.SGD


def _without_one_hot(loss: nn.Module) -> nn.Module:
    return DiceCrossEntropy(loss) if isinstance(loss, DC_and_CE_loss) else loss


def _unawaited(_: nn.Module, __: Any, loss: Tensor) -> Tensor:
    return loss.as_subclass(Unawaited)
