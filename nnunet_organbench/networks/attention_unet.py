"""Attention U-Net, from MONAI."""

from monai.networks.blocks import Convolution
from monai.networks.nets import AttentionUnet
from monai.networks.nets.attentionunet import ConvBlock
from torch import Tensor, nn

from nnunet_organbench.networks.base import Geometry, SegmentationNetwork
from nnunet_organbench.networks.convolutions import PRODUCTS
from nnunet_organbench.networks.fast import Fast, offer
from nnunet_organbench.networks.fusion import chain
from nnunet_organbench.networks.options import AttentionUNetOptions


class FastSequential(Fast, nn.Sequential):
    def fast(self, x: Tensor) -> Tensor:
        return chain(x, self)


class FastConvolution(FastSequential, Convolution):
    """MONAI's sequence of a convolution, a norm and an activation."""


class AttentionUNet(SegmentationNetwork, AttentionUnet):  # type: ignore[misc]
    """MONAI's reading of Oktay et al. (2018): strided convolutions, and a gate on every skip."""

    block_types = (ConvBlock, Convolution)

    def __init__(self, geometry: Geometry, options: AttentionUNetOptions) -> None:
        super().__init__(
            spatial_dims=3,
            in_channels=geometry.input_channels,
            out_channels=geometry.classes,
            channels=options.features(options.stages),
            strides=(2,) * (options.stages - 1),
        )
        offer(self, *PRODUCTS, FastSequential, FastConvolution)

    def outputs(self, x: Tensor) -> list[Tensor]:
        return [AttentionUnet.forward(self, x)]
