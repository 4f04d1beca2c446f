"""The weighted mean of several models' probabilities, on the scan's own grid.

The models take turns, so one is in memory at a time. Large sums wait in a temporary file.
"""

import math
import mmap
import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
from torch import Tensor

from nnunet_organbench.errors import InputError, unknown_choice
from nnunet_organbench.inference.export import Case, Export, Resampling
from nnunet_organbench.inference.manifest import Manifest, organs_of
from nnunet_organbench.inference.model import TrainedModel, channel_names
from nnunet_organbench.inference.window import SLAB_VALUES
from nnunet_organbench.io.grids import Grid

BYTES_IN_RAM = 2**31


def organ_weights(manifest: Manifest, models: Sequence[TrainedModel]) -> np.ndarray:
    """Return each member's weight for each organ, once the members are shown to fit together."""
    first, organs = models[0], organs_of(models[0].dataset_json)
    for model in models[1:]:
        if _outputs(model) != _outputs(first):
            raise InputError(
                f"{model.name} and {first.name} have different labels or channels in their "
                "dataset.json, so they cannot form an ensemble. Predict with each alone."
            )
    for name in {name for member in manifest.members for name in member.weights or ()} - {*organs}:
        raise InputError(f"{manifest.name}: weights: {unknown_choice('organ', name, organs)}")
    given = [dict.fromkeys(organs, 1) if m.weights is None else m.weights for m in manifest.members]
    weights = np.array([[each.get(name, 0) for name in organs] for each in given], np.float32)
    for name, total in zip(organs, weights.sum(0), strict=True):
        if not total:
            raise InputError(f"{manifest.name} gives no member a weight for {name}. Give one.")
    return weights


def _outputs(model: TrainedModel) -> tuple:
    organs, order = organs_of(model.dataset_json), model.labels.regions_class_order
    in_order = [*organs.items()] if model.labels.has_regions else organs
    return in_order, order, len(channel_names(model.dataset_json))


class Mean:
    """One case's sums, within the box to which nnU-Net crops it."""

    def __init__(
        self,
        export: Export,
        models: Sequence[TrainedModel],
        weights: np.ndarray,
        grid: Grid,
        scratch: Path,
    ) -> None:
        """Make room for the sums.

        Args:
            export: The first model's, which gets the result.
            weights: From `organ_weights`.
            scratch: A folder for the temporary file.
        """
        self.export, self._labels = export, models[0].labels
        self._is_even = bool((weights == weights[:, :1]).all())
        if not self._labels.has_regions:  # the outputs are in the order of their ids
            ids = [own[0] for own in organs_of(models[0].dataset_json).values()]
            weights = weights[:, np.r_[0, np.unique(ids, return_index=True)[1]]]
        self.weights = weights[..., None, None, None]
        # Slabs that cut across the fastest axis would each touch every page of the file.
        is_across = models[0].axes_of(grid)[2] in {model.axes_of(grid)[0] for model in models}
        order = (1, 0, 3, 2) if is_across else (1, 0, 2, 3)
        shape = np.take((weights.shape[1], *export.cropped_shape), order).tolist()
        self._file: mmap.mmap | None = None
        if (size := 4 * math.prod(shape)) > BYTES_IN_RAM:
            if size > shutil.disk_usage(scratch).free:
                raise InputError(
                    f"its sums need {size / 1e9:.1f} GB in {scratch} while it is predicted. Free "
                    "that much, or give a folder on a larger disk with -o."
                )
            with TemporaryFile(dir=scratch) as file:
                file.truncate(size)
                self._file = mmap.mmap(file.fileno(), size)
        sums = np.frombuffer(self._file, np.float32) if self._file else np.zeros(shape, np.float32)
        self.sums = sums.reshape(shape).transpose(order)

    def finish(self) -> None:
        """Hand the mean to the export. Where organs weigh differently, the rest is background."""
        depth = max(1, SLAB_VALUES // self.sums[:, 0].size)
        for start in range(0, self.sums.shape[1], depth):
            new = slice(start, start + depth)
            mean = self.sums[:, new] / self.weights.sum(0)
            if not (self._is_even or self._labels.has_regions):
                mean[0] = np.maximum(1 - mean[1:].sum(0), 0)
                mean /= mean.sum(0)
            self.export.put(new, self._labels.convert_probabilities_to_segmentation(mean), mean)
            self.release()

    def release(self) -> None:
        """Leave the file's pages to the system, which writes them out when it needs the RAM."""
        if self._file:
            self._file.madvise(mmap.MADV_DONTNEED)


class Share(Resampling):
    """Adds one member's weighted probabilities to the sums."""

    def __init__(self, case: Case, model: TrainedModel, mean: Mean, member: int) -> None:
        super().__init__(case, model)
        self._mean, self._weights = mean, mean.weights[member]
        self._sums = self.from_file_axes(mean.export.to_file_axes(mean.sums))
        if self._sums.shape[1:] != self.cropped_shape:
            raise InputError(f"{model.name} crops it otherwise than the ensemble's first model.")

    def take(self, new: slice, logits: Tensor) -> None:
        weighted = self._manager.apply_inference_nonlin(logits).cpu().numpy() * self._weights
        sums = self._sums[:, new]
        slowest = int(np.argmax(np.abs(sums.strides)))  # so that few pages are held at a time
        for part, more in zip(*(a.swapaxes(0, slowest) for a in (sums, weighted)), strict=True):
            part += more
            self._mean.release()
