"""Fast, channels-last convolutions, products and pooling."""

from typing import Any

import torch
from einops import rearrange, reduce
from torch import Tensor, nn
from torch.nn import functional as F

from nnunet_organbench.kernels.backend import product_dtype
from nnunet_organbench.kernels.depthwise import depthwise_conv3d
from nnunet_organbench.kernels.products import convolution, linear
from nnunet_organbench.networks.fast import Fast

# cuDNN leaves the tensor cores idle on fewer input channels than this.
FEWEST_CHANNELS = {"cuda": 8}
_NONE, _ONES = (0, 0, 0), (1, 1, 1)


def _edges(tile: tuple[int, ...]) -> dict[str, int]:
    return dict(zip("ijk", tile, strict=True))


def _divides(tile: tuple[int, ...], x: Tensor) -> bool:
    return all(length % edge == 0 for length, edge in zip(x.shape[2:], tile, strict=True))


def _is_depthwise(layer: Any) -> bool:
    """Tell whether our depthwise kernel computes this layer."""
    edge = layer.kernel_size[0]
    return (
        layer.groups == layer.in_channels == layer.out_channels
        and edge % 2 == 1
        and (layer.kernel_size, layer.padding) == ((edge,) * 3, (edge // 2,) * 3)
        and layer.stride in (_ONES, (2, 2, 2))
        and layer.output_padding == _NONE
    )


class Convolution(Fast, nn.modules.conv._ConvNd):
    """Mixes in front of a 3-D convolution, transposed or not."""

    @staticmethod
    def serves(layer: Any) -> bool:
        zero_padded = layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
        usual = zero_padded and layer.dilation == _ONES
        return usual and (layer.groups == 1 or _is_depthwise(layer))

    def fast(self, x: Tensor) -> Tensor:
        return self.convolve(x, self.bias) if x.ndim == 5 else self.fast(x[None])[0]

    def convolve(self, x: Tensor, bias: Tensor | None) -> Tensor:
        """Convolve. A caller may leave out a bias that a norm would undo."""
        if self.groups > 1:
            stride = self.stride[0]
            return depthwise_conv3d(x, self.weight, bias, stride=stride, transposed=self.transposed)
        if self._is_tiled() and (self.transposed or _divides(self.stride, x)):
            return self._by_tiles(x, bias)
        if self.transposed and (self.kernel_size, self.padding) == (_ONES, _NONE):
            return self._spread(x, bias)
        return self._by_library(x, bias)

    def _is_tiled(self) -> bool:
        return self.kernel_size == self.stride and self.padding == self.output_padding == _NONE

    def _by_tiles(self, x: Tensor, bias: Tensor | None) -> Tensor:
        """Kernels that neither overlap nor leave gaps make one matrix product, bias included."""
        edges = _edges(self.stride)
        if not self.transposed:
            tiles = rearrange(x, "n c (z i) (y j) (x k) -> n z y x (i j k c)", **edges)
            weight = rearrange(self.weight, "o c i j k -> o (i j k c)")
            return linear(tiles.contiguous(), weight, bias).movedim(-1, 1)
        weight = rearrange(self.weight, "c o i j k -> (i j k o) c")
        bias = None if bias is None else bias.repeat(len(weight) // len(bias))
        tiles = linear(x.movedim(1, -1).contiguous(), weight, bias)
        return rearrange(tiles, "n z y x (i j k o) -> n (z i) (y j) (x k) o", **edges).movedim(
            -1, 1
        )

    def _spread(self, x: Tensor, bias: Tensor | None) -> Tensor:
        """A transposed kernel of one voxel leaves only the bias between its strides."""
        points = linear(x.movedim(1, -1).contiguous(), self.weight[..., 0, 0, 0].T, bias)
        axes = zip(x.shape[2:], self.stride, self.output_padding, strict=True)
        size = [(length - 1) * stride + 1 + extra for length, stride, extra in axes]
        y = points.new_zeros(len(x), *size, self.out_channels)
        if bias is not None:
            y += bias
        y[:, :: self.stride[0], :: self.stride[1], :: self.stride[2]] = points
        return y.movedim(-1, 1)

    def _by_library(self, x: Tensor, bias: Tensor | None) -> Tensor:
        weight: Tensor = self.weight
        lacking = FEWEST_CHANNELS.get(x.device.type, 0) - self.in_channels
        if lacking > 0 and not self.transposed:
            x, weight = (
                F.pad(each.movedim(1, -1), (0, lacking)).movedim(-1, 1) for each in (x, weight)
            )
        dtype = product_dtype(x)  # One copy casts and reorders, where autocast would take two.
        x, weight = (each.to(dtype, memory_format=torch.channels_last_3d) for each in (x, weight))
        bias = None if bias is None else bias.to(dtype)
        shape: Any = self.stride, self.padding, self.transposed, self.output_padding
        return convolution(x, weight, bias, *shape)


class FastConv3d(Convolution, nn.Conv3d):
    pass


class FastConvTranspose3d(Convolution, nn.ConvTranspose3d):
    pass


class FastLinear(Fast, nn.Linear):
    def fast(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class FastAvgPool3d(Fast, nn.AvgPool3d):
    """Means over tiles, in ResEnc's shortcuts. Torch's pooling returns to channels-first."""

    stride: Any

    @staticmethod
    def serves(layer: Any) -> bool:
        tiled = isinstance(layer.stride, list | tuple) and layer.kernel_size == layer.stride
        return tiled and layer.padding == 0 and layer.divisor_override is None

    def fast(self, x: Tensor) -> Tensor:
        if not _divides(self.stride, x):
            return nn.AvgPool3d.forward(self, x)
        pattern = "n (z i) (y j) (x k) c -> n z y x c"
        return reduce(x.movedim(1, -1), pattern, "mean", **_edges(self.stride)).movedim(-1, 1)


PRODUCTS = FastConv3d, FastConvTranspose3d, FastLinear
