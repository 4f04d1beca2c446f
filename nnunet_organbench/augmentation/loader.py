"""The batches of one of nnU-Net's loaders: read ahead in threads, and augmented on the device."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from nnunetv2.training.dataloading.data_loader import nnUNetDataLoader
from nnunetv2.training.dataloading.nnunet_dataset import nnUNetDatasetBlosc2

from nnunet_organbench.augmentation.pipeline import NotCoveredError, Pipeline, Sample, Step
from nnunet_organbench.augmentation.seeding import Key, reseed
from nnunet_organbench.augmentation.spatial import Cut
from nnunet_organbench.augmentation.transfer import sent, staged


class _Read(NamedTuple):
    """A sample with all its parameters drawn: first with its files, then with its voxels."""

    image: Any
    labels: Any
    cut: Cut
    steps: list[Step]


_Batch = tuple[np.ndarray, list[_Read]]


class DeviceLoader:
    """Yields what `stock` would, but on `device`. `stock` still chooses the cases and the crops.

    Args:
        threads: Batches being read at any time. With none, each is read when it is asked for.
        keys: For a seeded run, each batch's key.

    Raises:
        NotCoveredError: If `stock` does anything that is not done here too.
    """

    def __init__(
        self,
        stock: nnUNetDataLoader,
        device: torch.device,
        threads: int,
        keys: Iterator[Key] | None = None,
    ) -> None:
        if type(stock._data) is not nnUNetDatasetBlosc2:
            raise NotCoveredError(f"the cases are read by {type(stock._data).__name__}")
        if stock.patch_size_was_2d or stock._data.folder_with_segs_from_previous_stage:
            raise NotCoveredError("the configuration is 2-D or a cascade")
        self._stock, self._device, self.threads = stock, device, threads
        self._crop_size = np.array(stock.patch_size)
        self._pipeline = Pipeline(stock.transforms, self._crop_size, device)
        # Blosc2 releases the GIL, so threads do, and nothing is copied between processes.
        self._pool = ThreadPoolExecutor(max(1, threads), "reader")
        self._ahead: deque[tuple[Key | None, Future[_Batch]]] = deque()
        self._keys = keys

    def __iter__(self) -> "DeviceLoader":
        return self

    def __next__(self) -> dict[str, Any]:
        while len(self._ahead) <= self.threads:
            self._read_ahead()
        key, batch = self._ahead.popleft()
        cases, reads = batch.result()
        if key:
            reseed(key, for_step=True)
        samples = [self._augment(read) for read in reads]
        targets = [sample["segmentation"] for sample in samples]
        return {
            "data": torch.stack([sample["image"] for sample in samples]),
            "target": (
                [torch.stack(scale) for scale in zip(*targets, strict=True)]
                if isinstance(targets[0], list)
                else torch.stack(targets)
            ),
            "keys": cases,
        }

    def _finish(self) -> None:
        """End the threads. nnU-Net's own loaders give this method its name."""
        self._pool.shutdown(cancel_futures=True)
        self._ahead.clear()

    def _read_ahead(self) -> None:
        key, drawn = None, None
        if self._keys:  # The generators are global, so only this thread may draw from them.
            reseed(key := next(self._keys))
            drawn = self._draw_batch()
        self._ahead.append((key, self._pool.submit(self._read_batch, drawn)))

    def _read_batch(self, drawn: _Batch | None) -> _Batch:
        cases, samples = drawn or self._draw_batch()
        return cases, [*map(self._read, samples)]

    def _draw_batch(self) -> _Batch:
        cases = self._stock.get_indices()
        return cases, [self._draw(case, place) for place, case in enumerate(cases)]

    def _draw(self, case: str, place: int) -> _Read:
        foreground = self._stock.get_do_oversample(place)
        image, labels, _, properties = self._stock._data.load_case(case)
        channels, *shape = image.shape
        crop_start, _ = self._stock.get_bbox(shape, foreground, properties["class_locations"])
        cut = Cut(
            np.array(shape),
            np.array(crop_start, int),
            self._crop_size,
            self._pipeline.patch_size,
            self._pipeline.draw_affine(),
        )
        return _Read(image, labels, cut, self._pipeline.draw_steps(channels))

    def _read(self, drawn: _Read) -> _Read:
        box = (slice(None), *drawn.cut.box)
        image, labels = (
            staged(torch.from_numpy(file[box].astype(dtype, copy=False)), self._device)
            for file, dtype in ((drawn.image, np.float32), (drawn.labels, np.int16))
        )
        return drawn._replace(image=image, labels=labels)

    def _augment(self, read: _Read) -> Sample:
        image, labels = read.cut(sent(read.image, self._device), sent(read.labels, self._device))
        sample = {"image": image, "segmentation": labels}
        for step in read.steps:
            sample = step(sample)
        return sample
