"""Fast, channels-last convolutions and pooling."""

from typing import Any

import torch
from einops import rearrange, reduce
from torch import Tensor, nn
from torch.nn import functional as F

from nnunet_organbench.kernels.backend import product_dtype
from nnunet_organbench.kernels.depthwise import depthwise_conv3d
from nnunet_organbench.networks.fast import Fast, runs_fast

# cuDNN leaves the tensor cores idle on fewer input channels than this.
FEWEST_CHANNELS = {"cuda": 8}


def _edges(tile: tuple[int, ...]) -> dict[str, int]:
    return dict(zip("ijk", tile, strict=True))


def _divides(tile: tuple[int, ...], x: Tensor) -> bool:
    return all(length % edge == 0 for length, edge in zip(x.shape[2:], tile, strict=True))


class Convolution(nn.modules.conv._ConvNd):
    """Mixes in front of a 3-D convolution with zero padding, transposed or not."""

    def forward(self, x: Tensor, biased: bool = True) -> Tensor:
        """Convolve. On the fast engine, a caller may leave out a bias that a norm would undo."""
        if not runs_fast(x):
            return super().forward(x)
        bias = self.bias if biased else None
        if self.groups > 1:  # MedNeXt's depthwise ones are the only such
            stride = self.stride[0]
            return depthwise_conv3d(x, self.weight, bias, stride=stride, transposed=self.transposed)
        if self._is_tiled() and (self.transposed or _divides(self.stride, x)):
            return self._by_tiles(x, bias)
        return self._by_library(x, bias)

    def _is_tiled(self) -> bool:
        return self.kernel_size == self.stride and self.padding == self.output_padding == (0, 0, 0)

    def _by_tiles(self, x: Tensor, bias: Tensor | None) -> Tensor:
        """Kernels that neither overlap nor leave gaps make one matrix product, bias included."""
        edges = _edges(self.stride)
        if not self.transposed:
            tiles = rearrange(x, "n c (z i) (y j) (x k) -> n z y x (i j k c)", **edges)
            weight = rearrange(self.weight, "o c i j k -> o (i j k c)")
            return F.linear(tiles.contiguous(), weight, bias).movedim(-1, 1)
        weight = rearrange(self.weight, "c o i j k -> (i j k o) c")
        bias = None if bias is None else bias.repeat(len(weight) // len(bias))
        tiles = F.linear(x.movedim(1, -1).contiguous(), weight, bias)
        return rearrange(tiles, "n z y x (i j k o) -> n (z i) (y j) (x k) o", **edges).movedim(
            -1, 1
        )

    def _by_library(self, x: Tensor, bias: Tensor | None) -> Tensor:
        weight: Tensor = self.weight
        lacking = FEWEST_CHANNELS.get(x.device.type, 0) - self.in_channels
        if lacking > 0 and not self.transposed:
            x, weight = (
                F.pad(each.movedim(1, -1), (0, lacking)).movedim(-1, 1) for each in (x, weight)
            )
        dtype = product_dtype(x)  # One copy casts and reorders, where autocast would take two.
        x, weight = (each.to(dtype, memory_format=torch.channels_last_3d) for each in (x, weight))
        shape = self.stride, self.padding, self.dilation, self.transposed, self.output_padding
        bias = None if bias is None else bias.to(dtype)
        return torch.ops.aten.convolution.default(x, weight, bias, *shape, self.groups)


class FastConv3d(Convolution, nn.Conv3d):
    pass


class FastConvTranspose3d(Convolution, nn.ConvTranspose3d):  # type: ignore[misc]
    pass


class FastAvgPool3d(Fast, nn.AvgPool3d):
    """Means over tiles, in ResEnc's shortcuts. Torch's pooling returns to channels-first."""

    stride: Any

    def fast(self, x: Tensor) -> Tensor:
        pattern = "n (z i) (y j) (x k) c -> n z y x c"
        return reduce(x.movedim(1, -1), pattern, "mean", **_edges(self.stride)).movedim(-1, 1)


CONVOLUTIONS = FastConv3d, FastConvTranspose3d
