"""Mamba's causal depthwise convolution and its SiLU, on tokens with their channels last."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from nnunet_organbench.kernels import scan_cpu
from nnunet_organbench.kernels.backend import predicts_on_cpu, uses_triton


def causal_conv_silu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Convolve each channel along the tokens, with zeros in front, and apply SiLU.

    Args:
        x: `(batch, tokens, channels)`.
        weight: `(channels, 1, length)`, as in `nn.Conv1d`.
        bias: `(channels,)`.
    """
    taps = weight[:, 0].T.contiguous()
    if uses_triton(x) and x.dtype == torch.float32:
        return _forward(x, taps, bias)
    if predicts_on_cpu(x) and x.dtype == torch.float32:
        return scan_cpu.causal_conv_silu(x, taps, bias)
    return plain_causal_conv_silu(x, weight, bias)


def plain_causal_conv_silu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`causal_conv_silu` in plain torch."""
    taps = weight[:, 0].T.contiguous()
    # A sum of delayed copies spares transposing the tokens twice for `conv1d`.
    padded, total = F.pad(x, (0, 0, len(taps) - 1, 0)), bias
    for offset, tap in enumerate(taps):
        total = torch.addcmul(total, padded.narrow(1, offset, x.shape[1]), tap)
    return F.silu(total)


@torch.library.custom_op("organbench::causal_conv_silu", mutates_args=())
def _forward(x: Tensor, taps: Tensor, bias: Tensor) -> Tensor:
    from nnunet_organbench.kernels import causal_conv_triton

    with torch.cuda.device_of(x):
        return causal_conv_triton.forward(x.contiguous(), taps.contiguous(), bias.contiguous())


@torch.library.custom_op("organbench::causal_conv_silu_backward", mutates_args=())
def _backward(x: Tensor, taps: Tensor, bias: Tensor, dy: Tensor) -> list[Tensor]:
    from nnunet_organbench.kernels import causal_conv_triton

    return causal_conv_triton.backward(*(each.contiguous() for each in (x, taps, bias, dy)))


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _differentiate(ctx: Any, dy: Tensor) -> tuple[Tensor, ...]:
    return tuple(_backward(*ctx.saved_tensors, dy))


_forward.register_fake(lambda x, taps, bias: x.new_empty(x.shape))
_backward.register_fake(lambda *inputs: [each.new_empty(each.shape) for each in inputs[:3]])
_forward.register_autograd(_differentiate, setup_context=_save)
