"""The fast forms of nnU-Net's blocks, from dynamic-network-architectures."""

from typing import Any

from dynamic_network_architectures.architectures.unet import PlainConvUNet, ResidualEncoderUNet
from dynamic_network_architectures.building_blocks.residual import BasicBlockD
from dynamic_network_architectures.building_blocks.simple_conv_blocks import ConvDropoutNormReLU
from torch import Tensor, nn

from nnunet_organbench.networks.convolutions import PRODUCTS, FastAvgPool3d
from nnunet_organbench.networks.fast import Fast, offer
from nnunet_organbench.networks.fusion import chain


class FastConvBlock(Fast, ConvDropoutNormReLU):
    def fast(self, x: Tensor) -> Tensor:
        return chain(x, self.all_modules)


class FastBasicBlock(Fast, BasicBlockD):
    conv1: Any
    conv2: Any
    skip: Any

    def fast(self, x: Tensor) -> Tensor:
        if self.apply_stochastic_depth or self.apply_se:
            return BasicBlockD.forward(self, x)
        return chain(x, self.conv1.all_modules, self.conv2.all_modules, self.skip(x), self.nonlin2)


STOCK_UNETS = PlainConvUNet, ResidualEncoderUNet
UNET_LAYERS = *PRODUCTS, FastAvgPool3d, FastConvBlock, FastBasicBlock


def offer_to_stock(network: nn.Module) -> None:
    """Offer one of stock nnU-Net's two U-Nets the fast layers, and leave any other network alone.

    That might `view` a tensor in a way that only channels-first allows.
    """
    if type(network) in STOCK_UNETS:
        offer(network, *UNET_LAYERS)
