"""A network's size and arithmetic, counted without running it."""

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from nnunet_organbench.networks.base import Geometry
from nnunet_organbench.networks.table import Architecture
from nnunet_organbench.settings import Settings


def count_parameters(network: nn.Module) -> int:
    """Weights, frozen ones included. A shared tensor counts once and buffers not at all."""
    return sum(parameter.numel() for parameter in network.parameters())


def gflops(
    architecture: Architecture,
    geometry: Geometry,
    options: Settings,
    deep_supervision: bool = False,
) -> float:
    """Billions of operations (2 × multiply-accumulates) in one forward pass of one patch.

    Convolutions, matrix products and attention count, as in torch's `FlopCounterMode`. Mamba's
    scan and its causal 1-D convolution do not.
    """
    # Constructors may read values from tensors, which the meta device does not have.
    network = architecture.build(geometry, options).to("meta").eval()
    network.deep_supervision = deep_supervision
    patch = torch.empty(1, geometry.input_channels, *geometry.patch_size, device="meta")
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        network(patch)
    return counter.get_total_flops() / 1e9
