"""Settings for a whole process that predicts. Commands make them; library calls do not."""

import ctypes
import gc
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import user_path
from nnunet_organbench.processes import usable_cores

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@contextmanager
def importing() -> Iterator[None]:
    """Keep the garbage collector from searching the libraries' million objects again and again."""
    if "torch" in sys.modules:  # it is not this process's first work, and there may be garbage
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def checksum_ahead(models: Sequence[str], out: str, folds: Any, checkpoint: str | None) -> None:
    """Have a thread read the checkpoints' checksums while torch is imported. They are cached."""
    from nnunet_organbench.inference.manifest import origin_of, read_manifest
    from nnunet_organbench.io.written import Written

    def read() -> None:
        checksums = Written(user_path(out)).checksums
        for model in models:
            with suppress(InputError, OSError, TypeError):  # the prediction will report it
                manifest = read_manifest(user_path(model).absolute())
                origin_of(manifest.using(folds, checkpoint), checksums)

    threading.Thread(target=read, daemon=True).start()


def start_torch() -> None:
    """Import and set up torch. Call this before anything makes a tensor."""
    # Without huge pages, mapping each layer's output takes a quarter of a forward pass on the CPU.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if sys.platform == "linux":
        # By default glibc keeps blocks of up to 32 MB on its heap, where slices of logits that one
        # thread makes and another frees leave gigabytes of holes.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 8 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)

    import torch

    torch.set_num_threads(usable_cores())  # under a study or Slurm, fewer than the host's
