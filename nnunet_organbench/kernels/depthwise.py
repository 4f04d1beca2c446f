"""MedNeXt's depthwise 3-D convolutions, on channels-last features."""

import torch
from torch import Tensor
from torch.nn import functional as F


def depthwise_conv3d(
    x: Tensor, weight: Tensor, bias: Tensor | None, *, stride: int, transposed: bool
) -> Tensor:
    """`F.conv3d` or `F.conv_transpose3d` with a group for each channel and padding `k // 2`."""
    convolve = F.conv_transpose3d if transposed else F.conv3d
    y = convolve(x, weight, bias, stride=stride, padding=weight.shape[2] // 2, groups=len(weight))
    return y.contiguous(memory_format=torch.channels_last_3d)
