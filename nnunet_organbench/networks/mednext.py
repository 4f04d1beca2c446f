"""MedNeXt-B, from MONAI."""

from typing import Any

from monai.networks.blocks import MedNeXtBlock, MedNeXtDownBlock
from monai.networks.nets import MedNeXt
from torch import Tensor, nn

from nnunet_organbench.networks.base import Geometry, SegmentationNetwork, halving_scales
from nnunet_organbench.networks.convolutions import PRODUCTS
from nnunet_organbench.networks.fast import Fast, offer
from nnunet_organbench.networks.fusion import normalise
from nnunet_organbench.networks.options import MedNeXtOptions


class FastGroupNorm(Fast, nn.GroupNorm):
    @staticmethod
    def serves(layer: Any) -> bool:
        return layer.num_groups == layer.num_channels

    def fast(self, x: Tensor) -> Tensor:
        return normalise(self, x)


class MedNeXtB(SegmentationNetwork, MedNeXt):
    """MedNeXt-B (Roy et al., 2023), with the down blocks of its authors' code."""

    block_types = (MedNeXtBlock,)

    def __init__(self, geometry: Geometry, options: MedNeXtOptions) -> None:
        expansion, blocks = options.expansion, options.blocks_per_stage
        blocks = (blocks,) * len(expansion) if isinstance(blocks, int) else blocks
        super().__init__(
            in_channels=geometry.input_channels,
            out_channels=geometry.classes,
            init_filters=options.init_filters,
            kernel_size=options.kernel_size,
            encoder_expansion_ratio=expansion[:4],
            bottleneck_expansion_ratio=expansion[4],
            decoder_expansion_ratio=expansion[3::-1],
            blocks_down=blocks[:4],
            blocks_bottleneck=blocks[4],
            blocks_up=blocks[3::-1],
            use_residual_connection=True,
            deep_supervision=True,
        )
        # MONAI expands a down block like the stage it leaves, the authors like the one it enters.
        for stage in range(4):
            if expansion[stage] == expansion[stage + 1]:
                continue
            self.down_blocks[stage] = MedNeXtDownBlock(
                options.init_filters << stage,
                options.init_filters << (stage + 1),
                expansion_ratio=expansion[stage + 1],
                kernel_size=options.kernel_size,
                use_residual_connection=True,
            )
        self.output_scales = halving_scales(len(expansion))
        offer(self, *PRODUCTS, FastGroupNorm)

    def outputs(self, x: Tensor) -> list[Tensor]:
        # MONAI's forward returns the auxiliary heads only in training mode.
        x = self.stem(x)
        skips = []
        for stage, down in zip(self.enc_stages, self.down_blocks, strict=True):
            skips.append(stage(x))
            x = down(skips[-1])
        x = self.bottleneck(x)
        coarse = []
        for head, up, stage in zip(self.out_blocks, self.up_blocks, self.dec_stages, strict=True):
            if self.deep_supervision:
                coarse.append(head(x))
            x = stage(up(x) + skips.pop())
        return [self.out_0(x), *coarse[::-1]]
