"""Normalisation, a residual sum and a leaky ReLU as one operator, on channels-last features.

The code here is the plain twin of `norm_triton` and `norm_cpu`. None of them sums squares in
float32, which loses every digit on a patch of uniform air.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from nnunet_organbench.compiled import kernel
from nnunet_organbench.kernels import norm_cpu
from nnunet_organbench.kernels.backend import uses_triton


def _precise(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


@kernel
def _accumulate(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    samples, voxels, channels = a.shape
    sums = np.zeros((2, samples, 1, channels))
    for sample in range(samples):
        plain, weighted = sums[0, sample, 0], sums[1, sample, 0]
        for voxel in range(voxels):
            for channel in range(channels):
                value = np.float64(a[sample, voxel, channel])
                plain[channel] += value
                weighted[channel] += value * b[sample, voxel, channel]
    return sums


def _sums(a: Tensor, b: Tensor) -> Tensor:
    """Sum `a` and `a * b` over the voxels, in float64. On the CPU torch would copy both first."""
    if not a.is_cpu:
        return torch.stack([t.sum(1, keepdim=True) for t in (a.double(), a.double() * b)])
    return torch.from_numpy(_accumulate(*(t.to(_precise(t)).numpy(force=True) for t in (a, b))))


def _has_loops(x: Tensor) -> bool:
    return x.is_cpu and x.dtype in (torch.float32, torch.bfloat16)


def _moments(x: Tensor) -> Tensor:
    mean, square = (norm_cpu.sums(x) if _has_loops(x) else _sums(x, x)) / x.shape[1]
    return torch.stack((mean, (square - mean * mean).clamp_min(0))).to(_precise(x))


@torch.library.custom_op("organbench::norm_act", mutates_args=())
def norm_act(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    residual: Tensor | None,
    fixed: Tensor | None,
    eps: float,
    slope: float,
) -> tuple[Tensor, Tensor]:
    """Return `leaky_relu(weight (x - mean) / sqrt(variance + eps) + bias + residual)`.

    Args:
        x: Contiguous `(samples, voxels, channels)`. The result has its dtype.
        weight, bias: `(channels,)`.
        residual: Like `x`.
        fixed: Moments to use instead of each sample's own. With them there is no backward pass.
        slope: 0 is a ReLU, and 1 no activation.

    Returns:
        The result, and the moments `(2, samples, 1, channels)`: means, then biased variances.
    """
    if uses_triton(x):
        from nnunet_organbench.kernels import norm_triton

        with torch.cuda.device_of(x):
            moments = norm_triton.moments(x) if fixed is None else fixed.clone()
            return norm_triton.forward(x, moments, weight, bias, residual, eps, slope), moments
    moments = _moments(x) if fixed is None else fixed.clone()
    scale = weight * torch.rsqrt(moments[1] + eps)
    if _has_loops(x):
        return norm_cpu.forward(x, moments[0], scale, bias, residual, slope), moments
    y = x - moments[0]
    torch.addcmul(bias, y, scale, out=y)
    if residual is not None:
        y += residual
    if slope != 1:
        F.leaky_relu_(y, slope)
    return y.to(x.dtype), moments


@torch.library.custom_op("organbench::norm_act_backward", mutates_args=())
def _backward(
    dy: Tensor,
    x: Tensor,
    moments: Tensor,
    weight: Tensor,
    bias: Tensor,
    y: Tensor | None,
    eps: float,
    slope: float,
) -> list[Tensor]:
    """Return the gradients of bias and weight for each sample, of `x`, and of a residual.

    `y` is given if there was a residual. Otherwise its sign follows from `x`.
    """
    if uses_triton(x):
        from nnunet_organbench.kernels import norm_triton

        return norm_triton.backward(dy, x, moments, weight, bias, y, eps, slope)
    mean, variance = moments
    rstd, centred = torch.rsqrt(variance + eps), x - mean
    sign = torch.addcmul(bias, centred, weight * rstd) if y is None else y.to(centred.dtype)
    inner = torch.ops.aten.leaky_relu_backward(dy.to(centred.dtype), sign, slope, False)
    sums = _sums(inner, centred).to(moments.dtype)
    sums[1] *= rstd
    level, tilt = sums / x.shape[1]
    dx = torch.addcmul(inner, centred, -tilt * rstd, out=centred).sub_(level).mul_(weight * rstd)
    return [sums, dx.to(x.dtype)] + ([] if y is None else [inner.to(x.dtype)])


@norm_act.register_fake
def _allocate_outputs(x: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return torch.empty_like(x), x.new_empty(2, len(x), 1, x.shape[2], dtype=_precise(x))


@_backward.register_fake
def _allocate_gradients(
    dy: Tensor, x: Tensor, moments: Tensor, weight: Tensor, bias: Tensor, y: Tensor | None, *_: Any
) -> list[Tensor]:
    return [torch.empty_like(like) for like in (moments, x, y) if like is not None]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, weight, bias, residual, fixed, *ctx.constants = inputs
    if fixed is not None:
        raise NotImplementedError("norm_act has no backward pass with fixed moments.")
    y, moments = output
    ctx.mark_non_differentiable(moments)
    ctx.save_for_backward(x, moments, weight, bias, None if residual is None else y)


def _differentiate(ctx: Any, dy: Tensor, _dmoments: Tensor) -> tuple[Tensor | None, ...]:
    sums, dx, *dresidual = _backward(dy.contiguous(), *ctx.saved_tensors, *ctx.constants)
    dbias, dweight = sums.sum((1, 2))
    return dx, dweight, dbias, next(iter(dresidual), None), None, None, None


norm_act.register_autograd(_differentiate, setup_context=_save)
