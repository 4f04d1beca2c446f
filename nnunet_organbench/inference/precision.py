"""Predicting in bfloat16 on the CPU, for as long as this model's labels on this scan allow it.

The self-check can show that bfloat16 is fast and near to float32, but not how many labels it will
change: that depends on the trained weights and on the organs' sizes. So some patches are computed
both ways while the scan is predicted.
"""

import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from nnunet_organbench.networks.base import SegmentationNetwork, autocast_for

LEAST_AGREEMENT = 0.995
LARGEST_DICE_SHIFT = 0.001
_PRODUCTS = (nn.Conv3d, nn.ConvTranspose3d, nn.Linear)


def lowered(network: nn.Module, classes: int) -> nn.Module:
    """Return a copy that multiplies in bfloat16. Its Mamba layers and heads keep float32."""
    from nnunet_organbench.networks.mamba import MambaLayer  # it loads torch's compiler

    network = copy.deepcopy(network)

    def visit(layer: Any) -> None:
        if getattr(layer, "out_channels", 0) == classes and isinstance(layer, _PRODUCTS):
            vars(layer)["forward"] = partial(_in_float32, layer)  # rounded logits would tie
        elif isinstance(layer, _PRODUCTS):
            layer.bfloat16()
        elif not isinstance(layer, MambaLayer):
            for child in layer.children():
                visit(child)

    visit(network)
    if isinstance(network, SegmentationNetwork):
        network.precision = "mixed"  # U-Mamba's float32 is a guard against float16's small range
    network.forward = partial(_in_bfloat16, network)
    return network


def _in_float32(layer: nn.Module, x: Tensor) -> Tensor:
    with autocast_for("fp32", x):
        return type(layer).forward(layer, x.float())


def _in_bfloat16(network: nn.Module, x: Tensor) -> Tensor:
    with autocast_for("bf16", x):
        return type(network).forward(network, x).float()


class Audited:
    """Runs a network in bfloat16 while its audits show that the labels hardly change.

    A batch is audited if it is the scan's first, or if it shows more than twice as much of an
    organ as any audit before. Each organ is judged by its largest audited view.

    Args:
        regions: Whether each output is a mask of its own. Otherwise the first is the background.
    """

    def __init__(self, network: nn.Module, classes: int, *, regions: bool) -> None:
        self._exact, self._lowered = network, lowered(network, classes)
        self._classes, self._regions = classes, regions
        self.start_scan()

    def start_scan(self) -> None:
        """Forget the audits, so that no scan's labels depend on the scans before it."""
        self._sizes = torch.full((self._classes - (not self._regions),), -1.0)
        self._changed = torch.zeros_like(self._sizes)

    @property
    def is_close(self) -> bool:
        """Tell whether the audits allow bfloat16.

        A changed voxel moves an organ's Dice by about 1 / (2 size), up or down by chance.
        """
        sizes = self._sizes.clamp_min(1)
        shifts = self._changed.sqrt() / (2 * sizes)
        agrees = self._changed.sum() <= (1 - LEAST_AGREEMENT) * sizes.sum()
        return bool(agrees and shifts.max() <= LARGEST_DICE_SHIFT)

    def __call__(self, patches: Tensor) -> Tensor:
        is_close = self.is_close
        logits = (self._lowered if is_close else self._exact)(patches)
        labels = self._labels(logits)
        if (self._count(labels).amax(0) <= 2 * self._sizes).all():
            return logits
        others = (self._exact if is_close else self._lowered)(patches)
        self._audit(labels, self._labels(others))
        return others if is_close else logits

    def _audit(self, first: Tensor, second: Tensor) -> None:
        counts, same = (
            self._count(first) + self._count(second),
            self._count(first * (first == second)),
        )
        sizes, view = (counts - same).max(0)
        changed = (counts - 2 * same).gather(0, view[None])[0]
        larger = sizes > self._sizes
        self._sizes = torch.where(larger, sizes, self._sizes)
        self._changed = torch.where(larger, changed, self._changed)

    def _labels(self, logits: Tensor) -> Tensor:
        return logits > 0 if self._regions else logits.movedim(1, -1).max(-1).indices

    def _count(self, labels: Tensor) -> Tensor:
        """Count each sample's voxels of each organ."""
        if self._regions:
            return labels.flatten(2).sum(2).float()
        counts = [sample.flatten().bincount(minlength=self._classes) for sample in labels]
        return torch.stack(counts)[:, 1:].float()
