"""Which code serves a tensor once a fast layer has been chosen, and in what precision."""

import os
from importlib.util import find_spec

import torch
from torch import Tensor

_HAS_TRITON = find_spec("triton") is not None  # torch brings it on Linux only
INTERPRETING = os.environ.get("TRITON_INTERPRET") == "1"


def uses_triton(x: Tensor) -> bool:
    """Tell whether Triton serves `x`: on CUDA, and on the CPU under Triton's interpreter."""
    return _HAS_TRITON and (x.is_cuda or INTERPRETING)


def predicts_on_cpu(x: Tensor) -> bool:
    """Tell whether the CPU's code without a backward pass serves `x`."""
    plain = type(x) is Tensor and not torch.compiler.is_compiling()  # it needs real memory
    wanted = x.is_cpu and x.dtype in (torch.float32, torch.bfloat16) and not uses_triton(x)
    return plain and wanted and not torch.is_grad_enabled()


def product_dtype(x: Tensor) -> torch.dtype:
    """Return the dtype in which a convolution or a matrix product would take `x`."""
    kind = x.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype
