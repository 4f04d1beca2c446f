"""Seeded batches. Each step has a key of its own, from which all of its chance follows.

So a run does not depend on how many workers read ahead, or on where it was interrupted.
"""

import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from batchgenerators.dataloading.single_threaded_augmenter import SingleThreadedAugmenter
from batchgeneratorsv2.transforms.noise.gaussian_blur import GaussianBlurTransform
from torch.utils.data import DataLoader, Dataset

Key = tuple[int, ...]


def reseed(key: Key, *, for_step: bool = False) -> None:
    """Seed the global generators for drawing a batch, or for the step that then takes it."""
    first, second, third = np.random.SeedSequence([for_step, *key]).generate_state(3).tolist()
    np.random.seed(first)  # noqa: NPY002
    random.seed(second)
    torch.manual_seed(third)


class SeededLoader:
    """Yields the batches of nnU-Net's own data path, whose workers would deliver in any order."""

    def __init__(
        self,
        stock: SingleThreadedAugmenter,
        device: torch.device,
        workers: int,
        keys: Iterator[Key],
    ) -> None:
        for transform in getattr(stock.data_loader.transforms, "transforms", ()):
            if isinstance(blur := getattr(transform, "transform", None), GaussianBlurTransform):
                blur.benchmark = False  # It would choose between two roundings by their timings.
        loader = DataLoader(
            _Batches(stock),
            batch_size=None,
            sampler=keys,
            num_workers=workers,
            pin_memory=device.type == "cuda",
        )
        self._batches: Iterator[Any] = iter(loader)

    def __iter__(self) -> "SeededLoader":
        return self

    def __next__(self) -> dict[str, Any]:
        key, batch = next(self._batches)
        reseed(key, for_step=True)
        return batch

    def _finish(self) -> None:
        """End the workers now. torch would wait until no traceback holds their iterator."""
        if hasattr(self._batches, "_shutdown_workers"):
            self._batches._shutdown_workers()


class _Batches(Dataset):
    def __init__(self, stock: SingleThreadedAugmenter) -> None:
        self._stock = stock

    def __getitem__(self, key: Key) -> tuple[Key, dict[str, Any]]:
        reseed(key)
        return key, next(self._stock)
