"""Layer normalisation of tokens.

Torch's CUDA kernel gives each token a block of 128 threads, and U-Mamba Enc has millions of tokens
with 32 values. Under autocast it also copies them to float32 and back. Triton takes many tokens in
one block, and copies none.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from nnunet_organbench.kernels.backend import product_dtype, uses_triton

WIDEST = 2048


def token_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    """`F.layer_norm` over the last axis. Under autocast, Triton rounds to the lower precision."""
    if uses_triton(x) and x.dtype != torch.float64 and x.shape[-1] <= WIDEST:
        return _forward(x, weight, bias, eps, product_dtype(x))
    return F.layer_norm(x, weight.shape, weight, bias, eps)


@torch.library.custom_op("organbench::token_norm", mutates_args=())
def _forward(x: Tensor, weight: Tensor, bias: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    from nnunet_organbench.kernels import token_norm_triton

    with torch.cuda.device_of(x):
        return token_norm_triton.forward(
            x.contiguous(), weight.contiguous(), bias.contiguous(), eps, dtype
        )


@torch.library.custom_op("organbench::token_norm_backward", mutates_args=())
def _backward(x: Tensor, weight: Tensor, dy: Tensor, eps: float) -> list[Tensor]:
    from nnunet_organbench.kernels import token_norm_triton

    return token_norm_triton.backward(x.contiguous(), weight.contiguous(), dy.contiguous(), eps)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, _, ctx.eps, _ = inputs
    ctx.save_for_backward(x, weight)


def _differentiate(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    return *_backward(*ctx.saved_tensors, dy, ctx.eps), None, None


_forward.register_fake(lambda x, weight, bias, eps, dtype: x.new_empty(x.shape, dtype=dtype))
_backward.register_fake(lambda x, weight, *_: [t.new_empty(t.shape) for t in (x, weight, weight)])
_forward.register_autograd(_differentiate, setup_context=_save)
