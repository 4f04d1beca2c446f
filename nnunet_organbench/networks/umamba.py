"""U-Mamba Bot and Enc (Ma et al., 2024), with the parameter names of the authors' checkpoints."""

from collections.abc import Sequence
from math import ceil, prod
from typing import Any

import torch
from dynamic_network_architectures.building_blocks.residual import BasicBlockD
from dynamic_network_architectures.initialization.weight_init import InitWeights_He
from einops import repeat
from torch import Tensor, nn
from torch.nn import functional as F

from nnunet_organbench.networks.base import Geometry, SegmentationNetwork
from nnunet_organbench.networks.fast import Fast, offer
from nnunet_organbench.networks.fusion import chain
from nnunet_organbench.networks.mamba import MAMBA_LAYERS, MambaLayer
from nnunet_organbench.networks.options import UMambaOptions
from nnunet_organbench.networks.unet import BLOCK_STYLE
from nnunet_organbench.networks.unet_blocks import UNET_LAYERS

UNIT_STRIDE = (1, 1, 1)


class EntryBlock(nn.Module):
    """A residual block whose shortcut is always a 1×1×1 convolution, with no norm."""

    def __init__(self, inputs: int, width: int, kernel: Any, stride: Any) -> None:
        super().__init__()
        padding: Any = tuple(edge // 2 for edge in kernel)
        self.conv1 = nn.Conv3d(inputs, width, kernel, stride, padding)
        self.norm1 = nn.InstanceNorm3d(width, affine=True)
        self.conv2 = nn.Conv3d(width, width, kernel, 1, padding)
        self.norm2 = nn.InstanceNorm3d(width, affine=True)
        self.conv3 = nn.Conv3d(inputs, width, 1, stride)
        self.act = nn.LeakyReLU(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        main = self.norm2(self.conv2(self.act(self.norm1(self.conv1(x)))))
        return self.act(main + self.conv3(x))


class FastEntryBlock(Fast, EntryBlock):
    def fast(self, x: Tensor) -> Tensor:
        main = self.conv1, self.norm1, self.act, self.conv2, self.norm2
        return chain(x, *main, self.conv3(x), self.act)


def _group(
    inputs: int, width: int, kernel: Sequence[int], stride: Sequence[int], *, deep: bool
) -> nn.Sequential:
    """An entry block, and in a deep group a plain residual block after it."""
    group = nn.Sequential(EntryBlock(inputs, width, kernel, stride))
    if deep:
        shape = {"input_channels": width, "output_channels": width, "kernel_size": kernel}
        group.append(BasicBlockD(**shape, stride=1, **BLOCK_STYLE))
    return group


class Encoder(nn.Module):
    """A stem and one group for each stage, each followed by its Mamba layer if any are given."""

    def __init__(
        self, geometry: Geometry, widths: list[int], mamba_layers: Sequence[MambaLayer]
    ) -> None:
        super().__init__()
        kernels, strides = geometry.kernel_sizes, geometry.strides
        self.stem = _group(geometry.input_channels, widths[0], kernels[0], UNIT_STRIDE, deep=True)
        self.mamba_layers = nn.ModuleList(mamba_layers)
        self.stages = nn.ModuleList(
            _group(widths[max(s - 1, 0)], width, kernels[s], strides[s], deep=_is_deep(s, widths))
            for s, width in enumerate(widths)
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        x = self.stem(x)
        skips = []
        for index, stage in enumerate(self.stages):
            x = stage(x)
            if self.mamba_layers:
                x = self.mamba_layers[index](x)
            skips.append(x)
        return skips


def _is_deep(position: int, widths: list[int]) -> bool:
    """The first half of the encoder's groups are deep, and as many of the decoder's."""
    return position < ceil(len(widths) / 2)


class Upsample(nn.Module):
    """Nearest-neighbour upsampling and a 1×1×1 convolution."""

    def __init__(self, inputs: int, width: int, stride: Sequence[int]) -> None:
        super().__init__()
        self.stride = stride
        self.conv = nn.Conv3d(inputs, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(F.interpolate(x, scale_factor=tuple(map(float, self.stride))))


class FastUpsample(Fast, Upsample):
    def fast(self, x: Tensor) -> Tensor:
        i, j, k = self.stride  # The two commute, and this order convolves an eighth of the voxels.
        pattern = "n z y x c -> n (z i) (y j) (x k) c"
        return repeat(self.conv(x).movedim(1, -1), pattern, i=i, j=j, k=k).movedim(-1, 1)


class Decoder(nn.Module):
    """One upsampling, group and head for each stage but the deepest, from the coarsest up."""

    def __init__(self, geometry: Geometry, widths: list[int], encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder  # Never called here; the authors' checkpoints list it twice.
        self.stages = nn.ModuleList()
        self.upsample_layers = nn.ModuleList()
        self.seg_layers = nn.ModuleList()
        for step, s in enumerate(reversed(range(len(widths) - 1))):
            width, kernel, deep = widths[s], geometry.kernel_sizes[s], _is_deep(step, widths)
            self.stages.append(_group(2 * width, width, kernel, UNIT_STRIDE, deep=deep))
            self.upsample_layers.append(Upsample(widths[s + 1], width, geometry.strides[s + 1]))
            self.seg_layers.append(nn.Conv3d(width, geometry.classes, 1))

    def forward(self, skips: list[Tensor], deepest: Tensor, deep_supervision: bool) -> list[Tensor]:
        x, logits = deepest, []
        for up, stage, head in zip(self.upsample_layers, self.stages, self.seg_layers, strict=True):
            x = stage(torch.cat((up(x), skips.pop()), dim=1))
            if deep_supervision or not skips:
                logits.append(head(x))
        return logits[::-1]


class _UMamba(SegmentationNetwork):
    """The residual U-Net that both variants share."""

    block_types = (EntryBlock, BasicBlockD, MambaLayer)

    def __init__(
        self,
        geometry: Geometry,
        widths: list[int],
        *,
        after_stages: Sequence[MambaLayer] = (),
        bottleneck: MambaLayer | None = None,
    ) -> None:
        super().__init__()
        self.encoder = Encoder(geometry, widths, after_stages)
        self.mamba_layer = nn.Identity() if bottleneck is None else bottleneck
        self.decoder = Decoder(geometry, widths, self.encoder)
        self.apply(InitWeights_He(0.01))
        self.output_scales = geometry.decoder_scales
        offer(self, *UNET_LAYERS, *MAMBA_LAYERS, FastEntryBlock, FastUpsample)

    def outputs(self, x: Tensor) -> list[Tensor]:
        skips = self.encoder(x)
        deepest = self.mamba_layer(skips.pop())
        return self.decoder(skips, deepest, self.deep_supervision)


class UMambaBot(_UMamba):
    """One Mamba layer, on the bottleneck."""

    def __init__(self, geometry: Geometry, options: UMambaOptions) -> None:
        widths = options.features(len(geometry.strides))
        super().__init__(geometry, widths, bottleneck=MambaLayer(widths[-1], options.d_state))


class UMambaEnc(_UMamba):
    """A Mamba layer after every encoder stage.

    A stage with no more voxels than channels has one token for each channel, which ties the
    weights to the patch size.
    """

    def __init__(self, geometry: Geometry, options: UMambaOptions) -> None:
        widths = options.features(len(geometry.strides))
        layers = []
        for width, reduction in zip(widths, geometry.reductions, strict=True):
            voxels = prod(geometry.patch_size) // prod(reduction)
            layers.append(
                MambaLayer(min(voxels, width), options.d_state, channel_tokens=voxels <= width)
            )
        super().__init__(geometry, widths, after_stages=layers)
