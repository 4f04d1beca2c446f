"""Counting the memory of a training step on a GPU, on a machine that may have none."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.autograd.graph import get_gradient_edge
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from nnunet_organbench.kernels import backend
from nnunet_organbench.networks.memory import step_bytes
from nnunet_organbench.networks.recompute import Recompute


class _FusedAttention(TorchFunctionMode):
    """The CPU cannot fuse attention whose bias is learned, and would hold all its scores."""

    def __torch_function__(self, func: Callable, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.backward:
            # Blocks that are computed again need this mode too. An edge is not sent back here.
            with self:
                return torch.autograd.backward(get_gradient_edge(args[0]), torch.ones_like(args[0]))
        if func is not F.scaled_dot_product_attention or len(args) < 4 or args[3] is None:
            return func(*args, **kwargs or {})
        query, key, value, bias = (each.half() for each in args)
        bias = bias.expand(len(query), *bias.shape[1:])
        fused = torch.ops.aten._scaled_dot_product_efficient_attention
        return fused(query, key, value, bias, True)[0]


def gpu_step_bytes(
    network: nn.Module, batch_shape: Sequence[int], level: Recompute, moments: int = 1
) -> int:
    """Count as `step_bytes` does on CUDA.

    Without a GPU the tensors lie on the CPU, and take the way that a GPU's would: float16, the
    Triton kernels, and fused attention.
    """
    if torch.cuda.is_available():
        return step_bytes(network, batch_shape, torch.device("cuda"), level, moments=moments)
    before, backend.INTERPRETING = backend.INTERPRETING, True
    try:
        with torch.autocast("cpu", torch.float16), _FusedAttention():
            return step_bytes(network, batch_shape, torch.device("cpu"), level, moments=moments)
    finally:
        backend.INTERPRETING = before
