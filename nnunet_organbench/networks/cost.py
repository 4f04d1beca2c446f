"""A network's size and arithmetic, counted without running it."""

from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils.flop_counter import FlopCounterMode

from nnunet_organbench.networks.base import Geometry, SegmentationNetwork
from nnunet_organbench.networks.table import Architecture
from nnunet_organbench.settings import Settings


def count_parameters(network: nn.Module) -> int:
    """Weights, frozen ones included. A shared tensor counts once and buffers not at all."""
    return sum(parameter.numel() for parameter in network.parameters())


def build_weightless(
    architecture: Architecture, geometry: Geometry, options: Settings
) -> SegmentationNetwork:
    """The network on the meta device, where its weights have shapes but take no memory."""

    def to_meta(module: nn.Module, name: str, weight: nn.Parameter) -> Any:
        return weight if weight.is_meta else nn.Parameter(weight.to("meta"), weight.requires_grad)

    # Under `torch.device("meta")` a constructor could not read its own tensors, as Swin's does.
    with register_module_parameter_registration_hook(to_meta):
        return architecture.build(geometry, options).to("meta")


def gflops(
    weightless: SegmentationNetwork, geometry: Geometry, deep_supervision: bool = False
) -> float:
    """Billions of operations (2 × multiply-accumulates) in one forward pass of one patch.

    Convolutions, matrix products and attention count, as in torch's `FlopCounterMode`. Mamba's
    scan and its causal 1-D convolution do not.
    """
    weightless.eval().deep_supervision = deep_supervision
    patch = torch.empty(1, geometry.input_channels, *geometry.patch_size, device="meta")
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        weightless(patch)
    return counter.get_total_flops() / 1e9
