"""nnFormer (Zhou et al., 2023) as built for Synapse, with its checkpoints' parameter names.

Between the stem and the heads, features are channels-last: `(batch, z, y, x, channels)`.
"""

from collections import OrderedDict
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.nn import functional as F

from nnunet_organbench.networks.base import Geometry, SegmentationNetwork, halving_scales
from nnunet_organbench.networks.convolutions import PRODUCTS
from nnunet_organbench.networks.fast import offer
from nnunet_organbench.networks.layer_norm import FastLayerNorm
from nnunet_organbench.networks.options import NNFormerOptions
from nnunet_organbench.networks.window_attention import Block, cubes
from nnunet_organbench.networks.windows import FastWindows

EMBED_STRIDE = (2, 4, 4)
WINDOW_EDGES = (4, 4, 8, 4)
LEVELS = len(WINDOW_EDGES)


def _convolve(conv: nn.Module, x: Tensor) -> Tensor:
    """Apply a convolution to channels-last features."""
    return conv(x.movedim(-1, 1)).movedim(1, -1)


def _blocks(
    geometry: Geometry, options: NNFormerOptions, level: int, *, decoder: bool
) -> nn.ModuleList:
    """A level's two blocks. Drop path rises evenly along the encoder, and along the decoder."""
    width, heads = options.embed_dim << level, options.num_heads[level]
    edges = zip(geometry.patch_size, EMBED_STRIDE, strict=True)
    grid = tuple(edge // (stride << level) for edge, stride in edges)
    rates = np.linspace(0, options.drop_path_rate, 2 * (LEVELS - decoder)).reshape(-1, 2)
    first, second = (rates[::-1] if decoder else rates)[level].tolist()
    plain, shifted = (cubes(grid, WINDOW_EDGES[level], shifted=s) for s in (False, True))
    return nn.ModuleList(
        [Block(width, heads, plain, first, skip=decoder), Block(width, heads, shifted, second)]
    )


class Projection(nn.Module):
    """Half of the stem: two convolutions. The last half leaves its output raw."""

    def __init__(
        self, inputs: int, width: int, stride: tuple[int, int, int], *, last: bool
    ) -> None:
        super().__init__()
        self.conv1 = nn.Conv3d(inputs, width, 3, stride, padding=1)
        self.conv2 = nn.Conv3d(width, width, 3, padding=1)
        self.norm1 = nn.LayerNorm(width)
        self.norm2 = None if last else nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        x = _convolve(self.conv2, self.norm1(F.gelu(_convolve(self.conv1, x))))
        return x if self.norm2 is None else self.norm2(F.gelu(x))


class Downsample(nn.Module):
    """Halves the grid and doubles the width."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.reduction = nn.Conv3d(width, 2 * width, 3, stride=2, padding=1)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        return _convolve(self.reduction, self.norm(F.gelu(x)))


class Upsample(nn.Module):
    """Doubles the grid and halves the width, to `width`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(2 * width)
        self.up = nn.ConvTranspose3d(2 * width, width, 2, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        return _convolve(self.up, self.norm(x))


class Encoder(nn.Module):
    """The stem and four levels. Returns each level's normalised skip, finest first."""

    def __init__(self, geometry: Geometry, options: NNFormerOptions) -> None:
        super().__init__()
        width = options.embed_dim
        stem = OrderedDict[str, nn.Module](
            proj1=Projection(geometry.input_channels, width // 2, (2, 2, 2), last=False),
            proj2=Projection(width // 2, width, (1, 2, 2), last=True),
            norm=nn.LayerNorm(width),
        )
        self.patch_embed = nn.Sequential(stem)
        self.layers: Any = nn.ModuleList()
        for level in range(LEVELS):
            blocks = _blocks(geometry, options, level, decoder=False)
            down = Downsample(width << level) if level < LEVELS - 1 else nn.Identity()
            self.layers.append(nn.ModuleDict({"blocks": blocks, "downsample": down}))
            self.add_module(f"norm{level}", nn.LayerNorm(width << level))

    def forward(self, x: Tensor) -> list[Tensor]:
        x = self.patch_embed(x.movedim(1, -1))
        skips = []
        for level, layer in enumerate(self.layers):
            for block in layer.blocks:
                x = block(x)
            skips.append(getattr(self, f"norm{level}")(x))
            x = layer.downsample(x)
        return skips


class Decoder(nn.Module):
    """Three levels, each attending to its skip first. Returns their features, finest first."""

    def __init__(self, geometry: Geometry, options: NNFormerOptions) -> None:
        super().__init__()
        self.layers: Any = nn.ModuleList()
        for level in range(LEVELS - 1):
            blocks = _blocks(geometry, options, level, decoder=True)
            up = Upsample(options.embed_dim << level)
            self.layers.append(nn.ModuleDict({"blocks": blocks, "Upsample": up}))

    def forward(self, skips: list[Tensor]) -> list[Tensor]:
        x = skips[-1]
        features = []
        for level in reversed(range(LEVELS - 1)):
            layer = self.layers[level]
            x = layer.blocks[1](layer.blocks[0](layer.Upsample(x), skips[level]))
            features.append(x)
        return features[::-1]


class Head(nn.Module):
    """Expands a level's features by the stem's stride, into channels-first logits."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.up = nn.ConvTranspose3d(width, classes, EMBED_STRIDE, EMBED_STRIDE)

    def forward(self, x: Tensor) -> Tensor:
        return self.up(x.movedim(-1, 1))


class NNFormer(SegmentationNetwork):
    """nnFormer. Its windows and masks tie it to the patch size."""

    block_types = (Projection, Block)

    def __init__(self, geometry: Geometry, options: NNFormerOptions) -> None:
        super().__init__()
        self.model_down = Encoder(geometry, options)
        self.decoder = Decoder(geometry, options)
        self.final = nn.ModuleList(
            Head(options.embed_dim << level, geometry.classes) for level in range(LEVELS - 1)
        )
        self.output_scales = halving_scales(len(self.final))
        offer(self, *PRODUCTS, FastWindows)
        for part in self.modules():  # The other norms feed the residual stream, in float32.
            if isinstance(part, Projection | Block | Downsample | Upsample):
                offer(part, FastLayerNorm)

    def outputs(self, x: Tensor) -> list[Tensor]:
        features = self.decoder(self.model_down(x))
        wanted = features if self.deep_supervision else features[:1]
        return [self.final[level](feature) for level, feature in enumerate(wanted)]
