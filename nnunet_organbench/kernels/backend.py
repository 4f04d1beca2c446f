"""Choosing between a Triton kernel and its plain torch twin, and the precision of either."""

import os
from importlib.util import find_spec

import torch
from torch import Tensor

from nnunet_organbench.engine import is_fast

_HAS_TRITON = find_spec("triton") is not None  # torch brings it on Linux only


def uses_triton(x: Tensor) -> bool:
    """Tell whether Triton serves `x`: on CUDA, and on the CPU under Triton's interpreter."""
    reachable = x.is_cuda or os.environ.get("TRITON_INTERPRET") == "1"
    return _HAS_TRITON and reachable and is_fast(x.device.type)


def product_dtype(x: Tensor) -> torch.dtype:
    """Return the dtype in which a convolution or a matrix product would take `x`."""
    kind = x.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype
