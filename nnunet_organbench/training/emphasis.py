"""A variant's `loss_weights`: how much each organ counts, in Dice and in cross-entropy."""

from typing import Any

import numpy as np
import torch
from nnunetv2.training.loss.compound_losses import DC_and_CE_loss
from nnunetv2.training.loss.dice import MemoryEfficientSoftDiceLoss
from torch import Tensor, nn

from nnunet_organbench.planning.organs import learnt_organs
from nnunet_organbench.processes import for_each


def inverse_volumes(dataset: Any, description: dict[str, Any], workers: int) -> dict[str, float]:
    """Weigh each organ by 1 / its mean volume in the cases of `dataset` that have it.

    The weights have a mean of 1, which is also the weight of an organ that no case has.
    """
    organs = learnt_organs(description)

    def voxels(case: str) -> list[int]:
        labels = np.asarray(dataset.load_case(case)[1][:])
        counts = np.bincount(labels[labels > 0], minlength=1 + max(map(max, organs.values())))
        return [counts[ids].sum() for ids in organs.values()]

    sizes = np.array(for_each(voxels, dataset.identifiers, "Measuring organs", workers=workers))
    inverse = np.count_nonzero(sizes, axis=0) / sizes.sum(axis=0).clip(1)
    present = inverse > 0
    weights = np.ones(len(organs))
    if present.any():
        weights[present] = inverse[present] / inverse[present].mean()
    return dict(zip(organs, weights.tolist(), strict=True))


def emphasise(loss: Any, weights: Tensor) -> None:
    """Give the organs these weights in one of nnU-Net's two losses. The background keeps 1."""
    if isinstance(loss, DC_and_CE_loss):
        loss.ce.weight = torch.cat([weights.new_ones(1), weights])
    else:
        loss.ce.weight = weights.view(-1, 1, 1, 1)
    loss.dc = WeightedDice(loss.dc, weights)


class WeightedDice(nn.Module):
    """The weighted mean of nnU-Net's Dice loss for each organ. It has the settings of `stock`."""

    def __init__(self, stock: MemoryEfficientSoftDiceLoss, weights: Tensor) -> None:
        super().__init__()
        self.nonlinearity, self.do_bg = stock.apply_nonlin, stock.do_bg
        self.batch_dice, self.smooth, self.ddp = stock.batch_dice, stock.smooth, stock.ddp
        self.one = MemoryEfficientSoftDiceLoss(None, self.batch_dice, True, self.smooth, self.ddp)
        self.shares = weights / weights.sum()

    def forward(self, logits: Tensor, target: Tensor, loss_mask: Tensor | None = None) -> Tensor:
        """With `do_bg` the target has a channel for each region, and otherwise ids."""
        channels = self.nonlinearity(logits).split(1, dim=1)[int(not self.do_bg) :]
        ids = range(1, len(channels) + 1)
        truths = target.split(1, dim=1) if self.do_bg else (target == label for label in ids)
        losses = [self.one(*pair, loss_mask) for pair in zip(channels, truths, strict=True)]
        return (torch.stack(losses) * self.shares).sum()
