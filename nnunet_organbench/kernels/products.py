"""Matrix products and convolutions. In prediction on the CPU, they go straight to oneDNN.

Left to choose, torch takes slower code for a lone small patch, and for float32 products a library
that runs at half speed on AMD's processors.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from nnunet_organbench.kernels.backend import predicts_on_cpu, product_dtype

_HAS_ONEDNN = torch.backends.mkldnn.is_available()


def _uses_onednn(x: Tensor) -> bool:
    """In bfloat16, torch takes oneDNN by itself wherever the processor allows it."""
    return _HAS_ONEDNN and predicts_on_cpu(x) and product_dtype(x) == x.dtype == torch.float32


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`."""
    if _uses_onednn(x):
        return torch.ops.mkldnn._linear_pointwise(x, weight.contiguous(), bias, "none", [], "")
    return F.linear(x, weight, bias)


def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
) -> Tensor:
    """A 3-D convolution with one group and no dilation."""
    if _uses_onednn(x) and not transposed:
        return torch.mkldnn_convolution(x, weight, bias, padding, stride, (1, 1, 1), 1)
    shape = stride, padding, (1, 1, 1), transposed, output_padding
    return torch.ops.aten.convolution.default(x, weight, bias, *shape, 1)
