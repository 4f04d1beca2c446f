"""nnU-Net's Dice and cross-entropy loss, and its validation counts, without one-hot volumes."""

from typing import Any

import torch
from nnunetv2.training.loss.compound_losses import DC_and_CE_loss
from nnunetv2.utilities.ddp_allgather import AllGatherGrad
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

# Sums by label are gathered in this many bins each: one would lose float32's digits, and a GPU's
# threads would queue for it.
_BINS = 4096


class DiceCrossEntropy(nn.Module):
    """Has the value and the gradients of `stock`, from which it takes its settings."""

    def __init__(self, stock: DC_and_CE_loss) -> None:
        super().__init__()
        self.dc, self.ignore_label = stock.dc, stock.ignore_label
        self.weight_dice, self.weight_ce = stock.weight_dice, stock.weight_ce
        self.class_weights = stock.ce.weight

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        """`logits` is `(N, classes, ...)` in either memory layout, and `target` `(N, 1, ...)`."""
        labels, counted = _counted(target, self.ignore_label)
        weights = self.class_weights
        weighted = counted if weights is None else counted * weights[labels]
        entropy, overlap, predicted = _SoftSums.apply(logits.flatten(2), labels, counted, weighted)
        present = _sums_by_label(counted, labels, logits.shape[1])
        sums = torch.stack([overlap, predicted + present])[..., int(not self.dc.do_bg) :]
        if self.dc.batch_dice:
            sums = sums.sum(1)
            if self.dc.ddp:
                sums = AllGatherGrad.apply(sums).sum(0)
        dice = (2 * sums[0] + self.dc.smooth) / (sums[1] + self.dc.smooth).clamp_min(1e-8)
        if weights is not None:
            present, dice = present * weights, dice * (weights[1:] / weights[1:].mean())
        entropy = entropy / present.sum().clamp_min(1e-8)
        return self.weight_ce * entropy - self.weight_dice * dice.mean()


def confusion(logits: Tensor, target: Tensor, ignore_label: int | None) -> Tensor:
    """Count each class's true positives, false positives and false negatives: `(3, classes)`."""
    labels, counted = _counted(target, ignore_label)
    chosen = logits.flatten(2).max(1, keepdim=True).indices
    hits, predicted, present = (
        _sums_by_label(values, by, logits.shape[1]).sum(0, dtype=torch.float64)
        for values, by in (
            (counted * (chosen == labels), labels),
            (counted, chosen),
            (counted, labels),
        )
    )
    return torch.stack([hits, predicted - hits, present - hits]).float()


class _SoftSums(torch.autograd.Function):
    """The summed cross-entropy, and each class's probability summed in that class and overall.

    The logits are `(N, classes, voxels)`. The probabilities are the only such volume kept.
    `weighted` is each voxel's weight in the cross-entropy.
    """

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, labels: Tensor, counted: Tensor, weighted: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        if logits.stride(1) == 1:  # channels last: along the middle axis torch would transpose
            logs = logits.mT.log_softmax(2, dtype=torch.float32).mT
        else:
            logs = logits.log_softmax(1, dtype=torch.float32)
        entropy = -(logs.gather(1, labels) * weighted).sum()
        probabilities = logs.exp_().mul_(counted)
        own = probabilities.gather(1, labels)
        ctx.save_for_backward(probabilities, own, labels, weighted)
        ctx.dtype = logits.dtype
        return entropy, _sums_by_label(own, labels, logits.shape[1]), probabilities.sum(2)

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, by_entropy: Tensor, by_overlap: Tensor, by_predicted: Tensor
    ) -> tuple[Tensor, None, None, None]:
        probabilities, own, labels, weighted = ctx.saved_tensors
        # First by the log-probabilities, whose own label's entry has two terms more.
        gradient = probabilities * by_predicted[..., None]
        extra = own * by_overlap[:, None].gather(2, labels) - by_entropy * weighted
        gradient.scatter_add_(1, labels, extra)
        gradient.addcmul_(probabilities, gradient.sum(1, keepdim=True), value=-1)
        return gradient.to(ctx.dtype), None, None, None


def _counted(target: Tensor, ignore_label: int | None) -> tuple[Tensor, Tensor]:
    """Return `(N, 1, voxels)` labels, and weights that are 0 at the ignore label and else 1."""
    labels = target.flatten(2).long()
    if ignore_label is None:
        return labels, labels.new_ones((), dtype=torch.float32).expand(labels.shape)
    counted = labels != ignore_label
    return labels * counted, counted.float()


def _sums_by_label(values: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Sum `(N, 1, voxels)` values by their labels, into `(N, classes)`."""
    if spare := -values.shape[2] % _BINS:
        values, labels = functional.pad(values, (0, spare)), functional.pad(labels, (0, spare))
    shape = (len(values), -1, _BINS)
    bins = values.new_zeros(len(values), classes, _BINS)
    return bins.scatter_add_(1, labels.view(shape), values.view(shape)).sum(2)
