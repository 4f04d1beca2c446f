"""UNETR, from MONAI."""

from typing import Any

from monai.networks import nets
from monai.networks.blocks import SABlock, TransformerBlock, UnetResBlock
from torch import Tensor

from nnunet_organbench.networks.base import Geometry, SegmentationNetwork
from nnunet_organbench.networks.fast import Fast, offer
from nnunet_organbench.networks.options import UNETROptions
from nnunet_organbench.networks.unetr_blocks import UNETR_LAYERS


class FastAttention(Fast, SABlock):
    """Turns on MONAI's own switch for torch's fused attention."""

    use_flash_attention: Any = property(lambda self: True)

    def fast(self, x: Tensor) -> Tensor:
        return SABlock.forward(self, x)


class UNETR(SegmentationNetwork, nets.UNETR):
    """UNETR (Hatamizadeh et al., 2022). Its position embedding ties it to the patch size."""

    block_types = (UnetResBlock, TransformerBlock)
    vit: Any

    def __init__(self, geometry: Geometry, options: UNETROptions) -> None:
        super().__init__(
            in_channels=geometry.input_channels,
            out_channels=geometry.classes,
            img_size=geometry.patch_size,
            **options.model_dump(),
        )
        # MONAI builds this norm and never runs it. Left trainable, it would stop a DDP run.
        for block in self.vit.blocks:
            block.norm_cross_attn.requires_grad_(False)
        offer(self, *UNETR_LAYERS, FastAttention)

    def outputs(self, x: Tensor) -> list[Tensor]:
        return [nets.UNETR.forward(self, x)]
