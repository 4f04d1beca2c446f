"""Getting batches on either data path, sized to the cores, and timing the wait for them."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from nnunetv2.utilities.default_n_proc_DA import get_allowed_n_proc_DA

from nnunet_organbench.augmentation.loader import DeviceLoader
from nnunet_organbench.augmentation.seeding import Key, SeededLoader
from nnunet_organbench.processes import environment, usable_cores
from nnunet_organbench.training.ranks import rank_count

_WORKERS = "nnUNet_n_proc_DA"
Loaders = tuple[Any, Any]
# For a seeded run, the keys of the batches that are left: in training, and in validation.
Keys = tuple[Iterator[Key], Iterator[Key]]


class Feed:
    """Shares out the cores that this rank was given, which on a cluster are not all the host's.

    Attributes:
        workers: nnU-Net's processes, or our reading threads.
        waited_s: How long the steps have had to wait for their batches.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._on_cpu = device, device.type == "cpu"
        self.cores = max(1, usable_cores() // rank_count())
        # On the CPU, the network needs most of the cores itself.
        workers = min(get_allowed_n_proc_DA(), self.cores // 4 if self._on_cpu else self.cores)
        self.workers = int(os.environ.get(_WORKERS, workers))
        self.waited_s = self._idle_since = 0.0
        if self._on_cpu:
            torch.set_num_threads(self.cores)

    def stock_loaders(self, make: Callable[[], Loaders], keys: Keys | None = None) -> Loaders:
        """Return the loaders that nnU-Net's `get_dataloaders` makes."""
        if self._on_cpu:
            torch.set_num_threads(max(1, self.cores - self.workers))
        with environment({_WORKERS: str(0 if keys else self.workers)}), _forking():
            if not keys:
                return make()
            train, val = (
                SeededLoader(stock, self._device, workers, own)
                for stock, workers, own in zip(
                    make(), (self.workers, -(-self.workers // 2)), keys, strict=True
                )
            )
            return train, val

    def fast_loaders(self, make: Callable[[], Loaders], keys: Keys | None = None) -> Loaders:
        """Let nnU-Net set up its loaders, without workers, and take over from them.

        Raises:
            NotCoveredError: If they do anything that ours do not.
        """
        with environment({_WORKERS: "0"}):
            train, val = (
                DeviceLoader(stock.data_loader, self._device, self.workers, own)
                for stock, own in zip(make(), keys or (None, None), strict=True)
            )
        return train, val

    def start_waiting(self) -> None:
        self._idle_since = time.perf_counter()

    @contextmanager
    def stepping(self) -> Iterator[None]:
        """Between two steps nnU-Net's loop does nothing but ask for the next batch."""
        self.waited_s += time.perf_counter() - self._idle_since
        yield
        self.start_waiting()


def end_workers(*loaders: Any) -> None:
    """End the threads or processes of loaders of either kind."""
    for loader in loaders:
        if hasattr(loader, "_finish"):
            loader._finish()


@contextmanager
def _forking() -> Iterator[None]:
    """Fork workers in a rank too, as in a lone trainer, so that they outlive a stop signal."""
    before = multiprocessing.get_start_method(allow_none=True)
    if rank_count() > 1:
        multiprocessing.set_start_method("fork", force=True)
    try:
        yield
    finally:
        multiprocessing.set_start_method(before, force=True)
