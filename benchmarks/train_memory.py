"""Count each network's peak training memory at the published sizes, on the fast engine.

Nothing is run, and no GPU is needed: tensors have shapes but no values. Without a GPU they lie on
the CPU, and take the way that a GPU's would: float16, the Triton kernels, and fused attention.
"""

from nnunet_organbench.engine.parts import Engine, Part
from nnunet_organbench.inference.workloads import Workload, workloads
from nnunet_organbench.networks.as_on_gpu import gpu_step_bytes
from nnunet_organbench.networks.fast import set_engine
from nnunet_organbench.networks.memory import GIB
from nnunet_organbench.networks.recompute import Recompute


def counts(workload: Workload) -> list[float]:
    """Return GiB for each level of recomputing."""
    geometry = workload.geometry
    network = workload.architecture.build(geometry, workload.options)
    set_engine(network, Engine.of(Part.LAYERS, Part.SCAN))
    shape = workload.recipe.batch_size, geometry.input_channels, *geometry.patch_size
    return [gpu_step_bytes(network, shape, level) / GIB for level in Recompute]


def main() -> None:
    """Run the benchmark."""
    print("GiB when recomputing", *Recompute, sep=" | ")
    for workload in workloads(None, None, ""):
        print(workload.architecture.label, *(f"{x:.1f}" for x in counts(workload)), sep=" | ")


if __name__ == "__main__":
    main()
