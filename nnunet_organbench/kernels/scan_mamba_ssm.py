"""The gated scan through mamba-ssm's CUDA kernel, an optional extra."""

import torch
from torch import Tensor


@torch.compiler.disable
def mamba_ssm_scan(
    u: Tensor, step: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Tensor, gate: Tensor
) -> Tensor:
    """`gated_scan` through mamba-ssm, which wants the tokens on the last axis."""
    from mamba_ssm.ops.selective_scan_interface import selective_scan_fn

    u, step, b, c, gate = (tensor.mT.contiguous() for tensor in (u, step, b, c, gate))
    return selective_scan_fn(u, step, a, b, c, d, gate, delta_softplus=True).mT
