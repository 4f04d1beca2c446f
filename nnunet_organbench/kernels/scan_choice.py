"""Choosing between our selective scan and mamba-ssm's kernel.

The choice belongs to the machine, not to the model: it is read from the environment and stored
nowhere, so a checkpoint trained with either scan predicts with the other.
"""

import os
from collections.abc import Callable
from importlib import import_module

import torch
from torch import Tensor

from nnunet_organbench.errors import InputError, unknown_choice
from nnunet_organbench.kernels.scan_gated import gated_scan

VARIABLE = "ORGANBENCH_SCAN"
Scan = Callable[..., Tensor]


@torch.compiler.disable
def mamba_ssm_scan(
    u: Tensor, step: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Tensor, gate: Tensor
) -> Tensor:
    """`gated_scan` through mamba-ssm, which wants the tokens on the last axis."""
    from mamba_ssm.ops.selective_scan_interface import selective_scan_fn

    u, step, b, c, gate = (tensor.mT.contiguous() for tensor in (u, step, b, c, gate))
    return selective_scan_fn(u, step, a, b, c, d, gate, delta_softplus=True).mT


def _mamba_ssm_on_cuda(*inputs: Tensor) -> Tensor:
    return (mamba_ssm_scan if inputs[0].is_cuda else gated_scan)(*inputs)


def chosen_scan() -> Scan:
    """The scan that `ORGANBENCH_SCAN` names: `builtin` (the default) or `mamba-ssm`."""
    scans: dict[str, Scan] = {"builtin": gated_scan, "mamba-ssm": _mamba_ssm_on_cuda}
    name = os.environ.get(VARIABLE) or "builtin"
    if name not in scans:
        raise InputError(f"{VARIABLE}: {unknown_choice('scan', name, scans)}")
    if name == "mamba-ssm":
        try:
            import_module("mamba_ssm.ops.selective_scan_interface")
        except ImportError as error:
            raise InputError(
                f"{VARIABLE}=mamba-ssm, but its CUDA kernel does not load ({error}). Install the "
                "mamba extra with `pip install --no-build-isolation mamba-ssm`, or unset "
                f"{VARIABLE}: the built-in scan uses the same weights."
            ) from error
    return scans[name]
