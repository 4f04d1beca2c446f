"""From slabs of logits to a label map on the image's own grid.

The logits are resampled on the device that they lie on, so a GPU sends back only the labels.
"""

import pickle
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_json
from nnunet_organbench.inference.file_axes import FileAxes
from nnunet_organbench.inference.model import TrainedModel
from nnunet_organbench.inference.outputs import PLANS
from nnunet_organbench.inference.window import NOT_FINITE, SLAB_VALUES
from nnunet_organbench.io.predictions import Output
from nnunet_organbench.io.written import Save
from nnunet_organbench.resampling.resampler import planned_resampler
from nnunet_organbench.resampling.taps import Taps, nearest_taps


class Case(NamedTuple):
    """A preprocessed image `(C, Z, Y, X)`, nnU-Net's properties for it, and where its map goes."""

    image: np.ndarray
    properties: dict[str, Any]
    output: Output


class Resampling(ABC):
    """Takes one model's logits for one case to the image's grid, within nnU-Net's crop."""

    def __init__(self, case: Case, model: TrainedModel) -> None:
        self._plans, self._configuration = model.plans, model.configuration
        self._properties, self._shape = case.properties, case.image.shape[1:]
        self._manager = model.labels
        self.cropped_shape = tuple(case.properties["shape_after_cropping_and_before_resampling"])

    @cached_property
    def axes(self) -> FileAxes:
        whole = np.take(self._properties["shape_before_cropping"], self._plans.transpose_backward)
        return FileAxes(self._plans.plans["image_reader_writer"], self._properties, tuple(whole))

    def to_file_axes(self, array: np.ndarray) -> np.ndarray:
        """Return a view of `(..., Z, Y, X)` from the network's axes on the file's."""
        order = np.subtract(self._plans.transpose_backward, 3)
        return self.axes.apply(np.moveaxis(array, order, (-3, -2, -1)))

    def from_file_axes(self, array: np.ndarray) -> np.ndarray:
        """Undo `to_file_axes`."""
        order = np.subtract(self._plans.transpose_backward, 3)
        return np.moveaxis(self.axes.undo(array), (-3, -2, -1), order)

    @abstractmethod
    def take(self, new: slice, logits: Tensor) -> None:
        """Use the logits `(classes, z, Y, X)` of some slices of the crop."""

    def fill(self, slabs: Iterable[Tensor], defer: Callable[[Callable[[], None]], object]) -> None:
        """Resample slabs `(classes, z, Y, X)` as they come.

        Args:
            defer: Is given the work on slabs that lie in RAM, and may do it in any order.
        """
        new_shape = self.cropped_shape
        spacing = [self._properties["spacing"][axis] for axis in self._plans.transpose_forward]
        grids = new_shape, self._configuration.spacing, spacing
        resampler = planned_resampler(self._configuration.configuration, "probabilities")
        if resampler and resampler.order <= 1 and not resampler.is_seg:
            along_z, *in_plane = resampler.taps(self._shape, *grids)
        else:
            whole = torch.cat([slab.cpu() for slab in slabs], dim=1).contiguous()
            resampled = self._configuration.resampling_fn_probabilities(whole, *grids)
            slabs = [torch.as_tensor(resampled)]
            along_z, *in_plane = map(nearest_taps, new_shape, new_shape)
        slice_values = new_shape[1] * new_shape[2] * self._manager.num_segmentation_heads
        depth = max(1, SLAB_VALUES // slice_values)

        held: list[Tensor] = []  # the slices `(1, classes, Y, X)` from `offset` on, still needed
        offset = done = 0
        for slab in slabs:
            held.extend(slab.movedim(1, 0).split(1))
            ready = int(np.searchsorted(along_z.ends, offset + len(held), side="right"))
            for start in range(done, ready, depth):
                new = slice(start, min(start + depth, ready))
                first, end = along_z.first[start], along_z.ends[new.stop - 1]
                taps = [along_z.part(new, first), *in_plane]
                step = partial(self._fill, new, held[first - offset : end - offset], taps)
                if slab.is_cpu:
                    defer(step)
                else:  # a backlog would keep its slabs on the GPU
                    step()
            done = ready
            spent = min([len(held), *along_z.first[done : done + 1] - offset])
            held, offset = held[spent:], offset + spent

    @torch.inference_mode()
    def _fill(self, new: slice, slices: list[Tensor], taps: list[Taps]) -> None:
        logits = _resize(slices, *taps).movedim(1, 0)
        if not logits.sum().isfinite():
            raise InputError(NOT_FINITE)
        self.take(new, logits)


class Export(Resampling):
    """One case's results, filled in slab by slab and then written."""

    def __init__(self, case: Case, model: TrainedModel, *, probabilities: bool) -> None:
        manager, whole = model.labels, case.properties["shape_before_cropping"]
        highest = max(*manager.all_labels, *manager.regions_class_order or [0])
        self.labels = np.zeros(whole, np.min_scalar_type(highest))
        self.probabilities = None
        if probabilities:
            self.probabilities = np.zeros((manager.num_segmentation_heads, *whole), np.float32)
            self.probabilities[0] = not manager.has_regions  # what was cropped is background
        self._box = tuple(slice(*ends) for ends in case.properties["bbox_used_for_cropping"])
        self._output = case.output
        super().__init__(case, model)

    def take(self, new: slice, logits: Tensor) -> None:
        if self._manager.has_regions:
            labels = self._manager.convert_logits_to_segmentation(logits)
        else:  # nnU-Net's argmax goes through NumPy
            labels = logits.movedim(0, -1).max(-1).indices.short()
        probabilities = None
        if self.probabilities is not None:
            probabilities = self._manager.apply_inference_nonlin(logits).cpu().numpy()
        self.put(new, labels.cpu().numpy(), probabilities)

    def put(self, new: slice, labels: np.ndarray, probabilities: np.ndarray | None) -> None:
        """Fill in some slices of the crop."""
        self.labels[self._box][new] = labels
        if self.probabilities is not None:
            self.probabilities[:, *self._box][:, new] = probabilities

    def write(self) -> None:
        """Write the files, each whole or not at all, and the label map last."""
        axes, reader = self.axes, self._plans.plans["image_reader_writer"]
        labels = self.labels.transpose(self._plans.transpose_backward)
        savers: list[Save] = [partial(axes.save_map, labels)]
        if self.probabilities is not None:
            probabilities = self.to_file_axes(self.probabilities)
            # An ensemble is written as the plans beside the maps say, or else as the model's do.
            beside = self._output.predictions.folder / PLANS
            writer = read_json(beside)["image_reader_writer"] if beside.is_file() else reader
            properties = pickle.dumps(axes.properties_for(writer))
            savers += [
                partial(_save_probabilities, probabilities),
                lambda path: path.write_bytes(properties),
            ]
        self._output.write(*savers)


def _resize(slices: list[Tensor], along_z: Taps, *in_plane: Taps) -> Tensor:
    """Resize to `(z, classes, Y, X)` in float32, by taps that are nearest or linear."""
    planes = [
        slices[at].float().lerp(slices[at + 1].float(), weights[1])
        if len(weights) > 1
        else slices[at]
        for at, weights in zip(along_z.first.tolist(), along_z.weights.tolist(), strict=True)
    ]
    logits = (torch.cat(planes) if len(planes) > 1 else planes[0]).float()
    for axis, taps in enumerate(in_plane, start=2):
        if taps.weights.shape[1] == 1 and len(taps.first) != logits.shape[axis]:
            logits = logits.index_select(axis, torch.from_numpy(taps.first).to(logits.device))
    size = [len(taps.first) for taps in in_plane]
    return torch.nn.functional.interpolate(logits, size, mode="bilinear")


def _save_probabilities(probabilities: np.ndarray, path: Path) -> None:
    """Write what `np.savez_compressed` does, at zlib's fastest level."""
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("probabilities.npy", "w", force_zip64=True) as member,
    ):
        np.lib.format.write_array(member, probabilities)
