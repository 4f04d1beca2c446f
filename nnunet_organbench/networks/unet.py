"""nnU-Net's own two networks, from dynamic-network-architectures."""

from typing import Any

from dynamic_network_architectures.architectures.unet import PlainConvUNet, ResidualEncoderUNet
from dynamic_network_architectures.building_blocks.residual import BasicBlockD
from dynamic_network_architectures.building_blocks.simple_conv_blocks import StackedConvBlocks
from torch import Tensor, nn

from nnunet_organbench.networks.base import Geometry, SegmentationNetwork
from nnunet_organbench.networks.fast import offer
from nnunet_organbench.networks.options import ResEncOptions, WidthOptions
from nnunet_organbench.networks.unet_blocks import UNET_LAYERS

# nnU-Net's convolution, norm and activation, as the library's blocks take them.
BLOCK_STYLE: dict[str, Any] = {
    "conv_op": nn.Conv3d,
    "conv_bias": True,
    "norm_op": nn.InstanceNorm3d,
    "norm_op_kwargs": {"eps": 1e-5, "affine": True},
    "nonlin": nn.LeakyReLU,
    "nonlin_kwargs": {"inplace": True},
}


class _PlannedUNet(SegmentationNetwork):
    """Mixes in front of one of the library's U-Nets and gives it the planned topology."""

    block_types = (StackedConvBlocks, BasicBlockD)
    encoder: nn.Module
    decoder: Any
    initialize: Any

    def __init__(self, geometry: Geometry, options: WidthOptions, **depths: Any) -> None:
        stages = len(geometry.strides)
        super().__init__(
            input_channels=geometry.input_channels,
            num_classes=geometry.classes,
            n_stages=stages,
            features_per_stage=options.features(stages),
            kernel_sizes=geometry.kernel_sizes,
            strides=geometry.strides,
            **depths,
            **BLOCK_STYLE,
        )
        self.apply(self.initialize)
        self.output_scales = geometry.decoder_scales
        offer(self, *UNET_LAYERS)

    def outputs(self, x: Tensor) -> list[Tensor]:
        self.decoder.deep_supervision = self.deep_supervision
        logits = self.decoder(self.encoder(x))
        return logits if self.deep_supervision else [logits]


class PlainUNet(_PlannedUNet, PlainConvUNet):
    """The default nnU-Net (Isensee et al., 2021)."""

    def __init__(self, geometry: Geometry, options: WidthOptions) -> None:
        super().__init__(geometry, options, n_conv_per_stage=2, n_conv_per_stage_decoder=2)


class ResEncUNet(_PlannedUNet, ResidualEncoderUNet):
    """nnU-Net with a residual encoder (Isensee et al., 2024)."""

    def __init__(self, geometry: Geometry, options: ResEncOptions) -> None:
        blocks = options.blocks(len(geometry.strides))
        super().__init__(geometry, options, n_blocks_per_stage=blocks, n_conv_per_stage_decoder=1)
