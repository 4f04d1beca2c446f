"""Choosing between a Triton kernel and its plain torch twin."""

import os
from importlib.util import find_spec

from torch import Tensor

from nnunet_organbench.engine import is_fast

_HAS_TRITON = find_spec("triton") is not None  # torch brings it on Linux only


def uses_triton(x: Tensor) -> bool:
    """Tell whether Triton serves `x`: on CUDA, and on the CPU under Triton's interpreter."""
    reachable = x.is_cuda or os.environ.get("TRITON_INTERPRET") == "1"
    return _HAS_TRITON and reachable and is_fast(x.device.type)
