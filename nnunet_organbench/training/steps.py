"""Training and validation steps with nnU-Net's results, in which the host never waits."""

from typing import Any

import torch
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from nnunet_organbench.training.fetched import Fetched
from nnunet_organbench.training.loss import confusion
from nnunet_organbench.training.optimizer import fused

# A subclass that replaces one of these expects nnU-Net's loss, optimiser and arrays there.
STEP_METHODS = (
    "_build_loss",
    "configure_optimizers",
    "initialize",
    "on_train_epoch_end",
    "on_validation_epoch_end",
    "run_training",
    "train_step",
    "validation_step",
)
LARGEST_GRADIENT_NORM = 12  # nnU-Net's. The self-check holds these steps equal to its own.


def train_step(trainer: nnUNetTrainer, batch: dict) -> dict[str, Fetched]:
    """Take one step with the trainer's network, loss and optimiser, which must be `FUSABLE`."""
    optimizer = trainer.optimizer
    scaler = trainer.grad_scaler or torch.amp.GradScaler(enabled=False)
    optimizer.zero_grad()
    loss, _, _ = _forward(trainer, batch)
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    torch.nn.utils.clip_grad_norm_(trainer.network.parameters(), LARGEST_GRADIENT_NORM)
    with fused(optimizer):
        scaler.step(optimizer)
    scaler.update()
    return {"loss": Fetched(loss.detach())}


def validation_step(trainer: nnUNetTrainer, batch: dict) -> dict[str, Fetched]:
    """Return the loss and each organ's counts. The labels must not be regions."""
    loss, logits, target = _forward(trainer, batch)
    tp, fp, fn = confusion(logits, target, trainer.label_manager.ignore_label)[:, 1:]
    results = {"loss": loss.detach(), "tp_hard": tp, "fp_hard": fp, "fn_hard": fn}
    return {name: Fetched(value) for name, value in results.items()}


def _forward(trainer: Any, batch: dict) -> tuple[Tensor, Tensor, Tensor]:
    """Return the loss, and the logits and the target at full resolution."""
    device = trainer.device
    image, target = tree_map(
        lambda tensor: tensor.to(device, non_blocking=True), (batch["data"], batch["target"])
    )
    with torch.autocast(device.type, enabled=device.type == "cuda"):
        output = trainer.network(image)
        return trainer.loss(output, target), tree_leaves(output)[0], tree_leaves(target)[0]
