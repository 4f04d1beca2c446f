"""The selective scan with Mamba's softplus, skip and gate, which Triton fuses into its passes."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from nnunet_organbench.kernels import scan_cpu
from nnunet_organbench.kernels.backend import predicts_on_cpu, uses_triton
from nnunet_organbench.kernels.scan import selective_scan

# Chunks × channels to aim for: 32 warps of 32 channels for each of 128 multiprocessors.
LANES = 2**17
MIN_CHUNK_TOKENS = 30


def gated_scan(
    u: Tensor, step: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Tensor, gate: Tensor
) -> Tensor:
    """Return `(selective_scan(u, softplus(step), a, b, c) + d u) silu(gate)`.

    Args:
        step, gate: Shaped like `u`, which is `(batch, tokens, channels)`.
        d: `(channels,)`.
    """
    if uses_triton(u) and u.dtype == torch.float32:
        chunk = max(MIN_CHUNK_TOKENS, (u.numel() + LANES - 1) // LANES)
        return _forward([u, step, a, b, c, d, gate], chunk)[0]
    if predicts_on_cpu(u) and u.dtype == torch.float32:
        return scan_cpu.gated_scan(u, step, a, b, c, d, gate)
    return plain_gated_scan(u, step, a, b, c, d, gate)


def plain_gated_scan(
    u: Tensor, step: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Tensor, gate: Tensor
) -> Tensor:
    """`gated_scan` in plain torch."""
    return torch.addcmul(selective_scan(u, F.softplus(step), a, b, c), u, d) * F.silu(gate)


@torch.library.custom_op("organbench::gated_scan", mutates_args=())
def _forward(inputs: list[Tensor], chunk: int) -> tuple[Tensor, Tensor]:
    from nnunet_organbench.kernels import scan_triton

    with torch.cuda.device_of(inputs[0]):  # Triton launches on the current GPU.
        return scan_triton.forward(inputs, chunk)


@torch.library.custom_op("organbench::gated_scan_backward", mutates_args=())
def _backward(inputs: list[Tensor], entries: Tensor, dy: Tensor, chunk: int) -> list[Tensor]:
    from nnunet_organbench.kernels import scan_triton

    return scan_triton.backward(inputs, entries, dy, chunk)


@_forward.register_fake
def _allocate_outputs(inputs: list[Tensor], chunk: int) -> tuple[Tensor, Tensor]:
    u, _, a, *_ = inputs
    batch, tokens, channels = u.shape
    return u.new_empty(u.shape), u.new_empty(
        batch, (tokens + chunk - 1) // chunk, a.shape[1], channels
    )


@_backward.register_fake
def _allocate_gradients(inputs: list[Tensor], *_: Any) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in inputs]


def _save(ctx: Any, inputs: tuple[list[Tensor], int], output: tuple[Tensor, Tensor]) -> None:
    tensors, ctx.chunk = inputs
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(*tensors, output[1])


def _differentiate(ctx: Any, dy: Tensor, _dentries: Tensor) -> tuple[list[Tensor], None]:
    *inputs, entries = ctx.saved_tensors
    return _backward(inputs, entries, dy, ctx.chunk), None


_forward.register_autograd(_differentiate, setup_context=_save)
