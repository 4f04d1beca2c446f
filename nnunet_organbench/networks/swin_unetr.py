"""Swin UNETR, from MONAI."""

from typing import Any

from monai.networks import nets
from monai.networks.blocks import UnetResBlock
from monai.networks.nets.swin_unetr import BasicLayer, get_window_size
from torch import Tensor

from nnunet_organbench.networks.base import Geometry, SegmentationNetwork
from nnunet_organbench.networks.fast import Fast, offer
from nnunet_organbench.networks.layer_norm import FastLayerNorm
from nnunet_organbench.networks.options import SwinUNETROptions
from nnunet_organbench.networks.unetr_blocks import UNETR_LAYERS
from nnunet_organbench.networks.windows import FastWindows, Windows


class FastStage(Fast, BasicLayer):
    """Fuses attention in training too, and builds no mask. Its blocks need their `windows`."""

    blocks: Any
    downsample: Any

    def fast(self, x: Tensor) -> Tensor:
        if x.shape[2:] != self.blocks[0].windows.grid:  # not the planned patch
            return BasicLayer.forward(self, x)
        x = x.movedim(1, -1).contiguous()
        for block in self.blocks:
            attention, windows = block.attn, block.windows
            _, tokens = windows.shape
            rows = attention.relative_position_index[:tokens, :tokens]
            parts = attention.qkv(windows.split(block.norm1(x))).chunk(3, dim=-1)
            mixed = windows.attend(*parts, attention.relative_position_bias_table[rows])
            x = x + attention.proj(mixed)
            x = x + block.forward_part2(x)
        return self.downsample(x).movedim(-1, 1)


class SwinUNETR(SegmentationNetwork, nets.SwinUNETR):
    """Swin UNETR (Hatamizadeh et al., 2022)."""

    block_types = (UnetResBlock, BasicLayer)

    def __init__(self, geometry: Geometry, options: SwinUNETROptions) -> None:
        super().__init__(
            in_channels=geometry.input_channels,
            out_channels=geometry.classes,
            **options.model_dump(),
        )
        stages: list[Any] = [each for each in self.modules() if isinstance(each, BasicLayer)]
        for halvings, stage in enumerate(stages, 1):
            grid = [edge >> halvings for edge in geometry.patch_size]
            for block in stage.blocks:
                tiling = get_window_size(grid, block.window_size, block.shift_size)
                block.windows = Windows(grid, *tiling)
        offer(self, *UNETR_LAYERS, FastStage, FastWindows, FastLayerNorm)

    def outputs(self, x: Tensor) -> list[Tensor]:
        return [nets.SwinUNETR.forward(self, x)]
