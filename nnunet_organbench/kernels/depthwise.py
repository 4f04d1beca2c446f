"""MedNeXt's depthwise 3-D convolutions, on channels-last features.

A convolution and its transpose are each other's input gradient, and share one weight gradient. So
two operators serve all passes. They take `(batch, z, y, x, channels)` and taps
`(k, k, k, channels)`, and sum in float32.
"""

from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from nnunet_organbench.kernels.backend import product_dtype, uses_triton


def depthwise_conv3d(
    x: Tensor, weight: Tensor, bias: Tensor | None, *, stride: int, transposed: bool
) -> Tensor:
    """`plain_depthwise_conv3d`, faster and with a channels-last result.

    Under autocast, `x` and the result have the lower precision, and the weights keep theirs.

    Args:
        x: `(batch, channels, z, y, x)`, best in the channels-last layout.
        weight: `(channels, 1, k, k, k)`, with `k` odd.
        stride: 1 or 2.
    """
    k = weight.shape[2]
    if weight.shape != (x.shape[1], 1, k, k, k) or k % 2 == 0 or stride not in (1, 2):
        raise ValueError(
            f"A depthwise convolution of {x.shape} needs an odd, cubic kernel for each channel and "
            f"a stride of 1 or 2, not {weight.shape} and {stride}."
        )
    if x.dtype == torch.float64 or not (uses_triton(x) or x.is_cpu):
        y = plain_depthwise_conv3d(x, weight, bias, stride=stride, transposed=transposed)
        return y.contiguous(memory_format=torch.channels_last_3d)
    x = x.to(product_dtype(x))
    size = [(n - 1) * stride + 1 if transposed else (n - 1) // stride + 1 for n in x.shape[2:]]
    taps = weight[:, 0].movedim(0, -1).float().contiguous()
    bias = None if bias is None else bias.float()
    y = _convolve(x.movedim(1, -1).contiguous(), taps, bias, size, stride, transposed)
    return y.movedim(-1, 1)


def plain_depthwise_conv3d(
    x: Tensor, weight: Tensor, bias: Tensor | None, *, stride: int, transposed: bool
) -> Tensor:
    """Torch's convolution or its transpose, with a group for each channel and padding `k // 2`."""
    convolve = F.conv_transpose3d if transposed else F.conv3d
    return convolve(
        x, weight, bias, stride=stride, padding=weight.shape[2] // 2, groups=len(weight)
    )


def _kernels(x: Tensor) -> ModuleType:
    return import_module(f"{__name__}_{'triton' if uses_triton(x) else 'cpu'}")


@torch.library.custom_op("organbench::depthwise", mutates_args=())
def _convolve(
    x: Tensor, taps: Tensor, bias: Tensor | None, size: list[int], stride: int, transposed: bool
) -> Tensor:
    """The result, of `size` voxels: a stride leaves a transposed convolution a choice."""
    bias = taps.new_zeros(x.shape[4]) if bias is None else bias.contiguous()
    x, taps = x.contiguous(), taps.contiguous()
    with torch.cuda.device_of(x):
        return _kernels(x).convolve(x, taps, bias, size, stride, transposed)


@torch.library.custom_op("organbench::depthwise_taps_gradient", mutates_args=())
def _correlate(fine: Tensor, coarse: Tensor, k: int, stride: int) -> Tensor:
    """For each tap and channel, the sum of `coarse[v] fine[stride v + tap - k // 2]`."""
    return _kernels(fine).correlate(fine.contiguous(), coarse.contiguous(), k, stride)


@_convolve.register_fake
def _allocate_result(x: Tensor, taps: Tensor, bias: Any, size: list[int], *_: Any) -> Tensor:
    return x.new_empty(x.shape[0], *size, x.shape[4])


@_correlate.register_fake
def _allocate_taps(fine: Tensor, coarse: Tensor, k: int, stride: int) -> Tensor:
    return fine.new_empty(k, k, k, fine.shape[4], dtype=torch.float32)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, taps, _, _, ctx.stride, ctx.transposed = inputs
    ctx.save_for_backward(x, taps)


def _differentiate(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    x, taps = ctx.saved_tensors
    dy = dy.contiguous()
    dx = _convolve(dy, taps, None, x.shape[1:4], ctx.stride, not ctx.transposed)
    fine, coarse = (dy, x) if ctx.transposed else (x, dy)
    dtaps = _correlate(fine, coarse, len(taps), ctx.stride)
    dbias = dy.sum((0, 1, 2, 3), dtype=taps.dtype) if ctx.needs_input_grad[2] else None
    return dx, dtaps, dbias, None, None, None


_convolve.register_autograd(_differentiate, setup_context=_save)
