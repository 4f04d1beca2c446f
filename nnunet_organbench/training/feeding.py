"""Choosing the data path, sizing it to the cores, and timing how long training waits for it."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from nnunetv2.utilities.default_n_proc_DA import get_allowed_n_proc_DA

from nnunet_organbench.augmentation.loader import DeviceLoader
from nnunet_organbench.augmentation.pipeline import NotCoveredError
from nnunet_organbench.engine import DATA
from nnunet_organbench.processes import environment, usable_cores
from nnunet_organbench.training.checkpoints import ResumableTrainer
from nnunet_organbench.training.conditions import why_stock
from nnunet_organbench.wording import count

_WORKERS = "nnUNet_n_proc_DA"


class FeedingTrainer(ResumableTrainer):
    """Augments on the training device, unless that is switched off or would change the batches.

    Attributes:
        waited_s: How long this epoch's steps have had to wait for their batches.
    """

    waited_s = 0.0
    _idle_since = 0.0

    def share_cores(self) -> None:
        """Size the workers and torch's threads by the cores we were given, not by the host's."""
        self._cores = max(1, usable_cores() // (dist.get_world_size() if self.is_ddp else 1))
        on_cpu = self.device.type == "cpu"  # then the network needs most of the cores itself
        workers = min(get_allowed_n_proc_DA(), self._cores // 4 if on_cpu else self._cores)
        self._workers = int(os.environ.get(_WORKERS, workers))
        if on_cpu:
            torch.set_num_threads(self._cores)

    def on_train_start(self) -> None:
        with environment({_WORKERS: str(self._workers)}):
            super().on_train_start()

    def get_dataloaders(self) -> tuple[Any, Any]:
        reason = why_stock(self, DATA, ["get_dataloaders"])
        if reason is None:
            try:
                return self._device_loaders()
            except NotCoveredError as error:
                reason = str(error)
        workers = count(self._workers, "worker")
        self.print_to_log_file(f"Data path: nnU-Net's own, with {workers}, as {reason}.")
        if self.device.type == "cpu":
            torch.set_num_threads(max(1, self._cores - self._workers))
        return super().get_dataloaders()

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        self.waited_s, self._idle_since = 0.0, time.perf_counter()

    def on_validation_epoch_start(self) -> None:
        super().on_validation_epoch_start()
        self._idle_since = time.perf_counter()

    def train_step(self, batch: dict) -> dict:
        with self._stepping():
            return super().train_step(batch)

    def validation_step(self, batch: dict) -> dict:
        with self._stepping():
            return super().validation_step(batch)

    def _device_loaders(self) -> tuple[DeviceLoader, DeviceLoader]:
        """Let nnU-Net set up its loaders, without workers, and take over from them."""
        with environment({_WORKERS: "0"}):
            train, val = super().get_dataloaders()
        loaders = (
            DeviceLoader(train.data_loader, self.device, self._workers),
            DeviceLoader(val.data_loader, self.device, self._workers),
        )
        threads = count(self._workers, "thread")
        self.print_to_log_file(f"Data path: fast, on {self.device}, reading ahead in {threads}.")
        return loaders

    @contextmanager
    def _stepping(self) -> Iterator[None]:
        """Between two steps nnU-Net's loop does nothing but ask for the next batch."""
        self.waited_s += time.perf_counter() - self._idle_since
        yield
        self._idle_since = time.perf_counter()
