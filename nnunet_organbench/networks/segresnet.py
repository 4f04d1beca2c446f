"""SegResNet, from MONAI."""

from typing import Any

from monai.networks.nets import SegResNetDS
from monai.networks.nets.segresnet_ds import SegResBlock
from torch import Tensor

from nnunet_organbench.networks.base import Geometry, SegmentationNetwork, halving_scales
from nnunet_organbench.networks.convolutions import PRODUCTS
from nnunet_organbench.networks.fast import Fast, offer
from nnunet_organbench.networks.fusion import chain
from nnunet_organbench.networks.options import SegResNetOptions


class FastSegResBlock(Fast, SegResBlock):
    def fast(self, x: Tensor) -> Tensor:
        return chain(x, self.norm1, self.act1, self.conv1, self.norm2, self.act2, self.conv2, x)


class SegResNet(SegmentationNetwork, SegResNetDS):
    """SegResNet (Myronenko, 2019) with a head on every decoder level and no VAE branch."""

    block_types = (SegResBlock,)
    up_layers: Any

    def __init__(self, geometry: Geometry, options: SegResNetOptions) -> None:
        levels = len(options.blocks_down) - 1
        super().__init__(
            in_channels=geometry.input_channels,
            out_channels=geometry.classes,
            dsdepth=levels,
            **options.model_dump(),
        )
        self.output_scales = halving_scales(levels)
        offer(self, *PRODUCTS, FastSegResBlock)

    def outputs(self, x: Tensor) -> list[Tensor]:
        # MONAI's forward evaluates every head, and returns them only in training mode.
        skips = list(self.encoder(x))
        x, logits = skips.pop(), []
        for level in self.up_layers:
            x = level.blocks(level.upsample(x) + skips.pop())
            if self.deep_supervision or not skips:
                logits.append(level.head(x))
        return logits[::-1]
