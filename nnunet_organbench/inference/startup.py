"""Settings for a whole process that predicts. Commands make them; library calls do not."""

import os

from nnunet_organbench.processes import usable_cores


def start_torch() -> None:
    """Import and set up torch. Call this before anything makes a tensor."""
    # Without huge pages, mapping each layer's output takes a quarter of a forward pass on the CPU.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

    import torch

    torch.set_num_threads(usable_cores())  # under a study or Slurm, fewer than the host's
