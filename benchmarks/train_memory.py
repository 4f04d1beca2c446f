"""Count each network's peak training memory at the published sizes, on the fast engine.

Nothing is run, and no GPU is needed: tensors have shapes but no values. Without a GPU they lie on
the CPU, and take the way that a GPU's would: float16, the Triton kernels, and fused attention.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from nnunet_organbench.engine.parts import Engine, Part
from nnunet_organbench.inference.workloads import Workload, workloads
from nnunet_organbench.kernels import backend
from nnunet_organbench.networks.fast import set_engine
from nnunet_organbench.networks.memory import GIB, step_bytes
from nnunet_organbench.networks.recompute import Recompute


class FusedAttention(TorchFunctionMode):
    """The CPU cannot fuse attention whose bias is learned, and would hold all its scores."""

    def __torch_function__(self, func: Callable, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not F.scaled_dot_product_attention or len(args) < 4 or args[3] is None:
            return func(*args, **kwargs or {})
        query, key, value, bias = (each.half() for each in args)
        bias = bias.expand(len(query), *bias.shape[1:])
        fused = torch.ops.aten._scaled_dot_product_efficient_attention
        return fused(query, key, value, bias, True)[0]


def counts(workload: Workload) -> list[float]:
    """Return GiB for each level of recomputing."""
    geometry = workload.geometry
    network = workload.architecture.build(geometry, workload.options)
    set_engine(network, Engine.of(Part.LAYERS, Part.SCAN))
    shape = workload.recipe.batch_size, geometry.input_channels, *geometry.patch_size
    if torch.cuda.is_available():
        return [step_bytes(network, shape, torch.device("cuda"), x) / GIB for x in Recompute]
    with torch.autocast("cpu", torch.float16), FusedAttention():
        return [step_bytes(network, shape, torch.device("cpu"), x) / GIB for x in Recompute]


def main() -> None:
    """Run the benchmark."""
    backend.INTERPRETING = True
    print("GiB when recomputing", *Recompute, sep=" | ")
    for workload in workloads(None, None, ""):
        print(workload.architecture.label, *(f"{x:.1f}" for x in counts(workload)), sep=" | ")


if __name__ == "__main__":
    main()
