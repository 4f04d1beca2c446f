"""From slabs of logits to a label map on the image's own grid."""

import pickle
import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager

from nnunet_organbench.files import replacing, write_bytes
from nnunet_organbench.inference.window import SLAB_VALUES
from nnunet_organbench.resampling.resampler import planned_resampler, resize
from nnunet_organbench.resampling.taps import Taps, nearest_taps


class Case(NamedTuple):
    """A preprocessed image `(C, Z, Y, X)`, nnU-Net's properties for it, and where its map goes.

    `output` has no file ending.
    """

    image: Any
    properties: dict[str, Any]
    output: Path | str


def output_files(output: Path | str, ending: str, *, probabilities: bool) -> list[Path]:
    """List a case's files. The label map is first."""
    endings = [ending, ".npz", ".pkl"] if probabilities else [ending]
    return [Path(f"{output}{each}") for each in endings]


class Export:
    """One case's results, filled in slab by slab and then written."""

    def __init__(
        self,
        case: Case,
        plans: PlansManager,
        configuration: ConfigurationManager,
        dataset_json: dict[str, Any],
        *,
        probabilities: bool,
    ) -> None:
        self._plans, self._configuration, self._properties = plans, configuration, case.properties
        self._shape = case.image.shape[1:]
        self._manager = manager = plans.get_label_manager(dataset_json)
        ending = dataset_json["file_ending"]
        self._files = output_files(case.output, ending, probabilities=probabilities)
        whole = case.properties["shape_before_cropping"]
        self._box = tuple(slice(*ends) for ends in case.properties["bbox_used_for_cropping"])
        highest = max(*manager.all_labels, *manager.regions_class_order or [0])
        self.labels = np.zeros(whole, np.min_scalar_type(highest))
        self.probabilities = None
        if probabilities:
            self.probabilities = np.zeros((manager.num_segmentation_heads, *whole), np.float32)
            self.probabilities[0] = not manager.has_regions  # what was cropped is background

    def steps(self, slabs: Iterable[np.ndarray]) -> Iterator[Callable[[], None]]:
        """Yield the work that the slabs so far make possible. Steps may run in any order."""
        new_shape = self._properties["shape_after_cropping_and_before_resampling"]
        spacing = [self._properties["spacing"][axis] for axis in self._plans.transpose_forward]
        grids = new_shape, self._configuration.spacing, spacing
        resampler = planned_resampler(self._configuration.configuration, "probabilities")
        if resampler and resampler.order <= 1 and not resampler.is_seg:
            along_z, *in_plane = resampler.taps(self._shape, *grids)
        else:
            whole = np.moveaxis(np.concatenate(list(slabs)), -1, 0)
            slabs = [
                np.moveaxis(self._configuration.resampling_fn_probabilities(whole, *grids), 0, -1)
            ]
            along_z, *in_plane = map(nearest_taps, new_shape, new_shape)
        slice_values = new_shape[1] * new_shape[2] * self._manager.num_segmentation_heads
        depth = max(1, SLAB_VALUES // slice_values)

        held: list[np.ndarray] = []  # the slices from `offset` on, which are still needed
        offset = done = 0
        for slab in slabs:
            held.extend(slab)
            ready = int(np.searchsorted(along_z.ends, offset + len(held), side="right"))
            for start in range(done, ready, depth):
                new = slice(start, min(start + depth, ready))
                first, end = along_z.first[start], along_z.ends[new.stop - 1]
                taps = [along_z.part(new, first), *in_plane]
                yield partial(self._fill, new, held[first - offset : end - offset], taps)
            done = ready
            spent = min([len(held), *along_z.first[done : done + 1] - offset])
            held, offset = held[spent:], offset + spent

    def _fill(self, new: slice, slices: list[np.ndarray], taps: list[Taps]) -> None:
        logits = np.moveaxis(resize(np.stack(slices), taps), -1, 0)
        self.labels[self._box][new] = self._manager.convert_logits_to_segmentation(logits)
        if self.probabilities is not None:
            probabilities = self._manager.apply_inference_nonlin(logits).numpy()
            self.probabilities[:, *self._box][:, new] = probabilities

    def write(self) -> Path:
        """Write the files, each whole or not at all, and the label map last."""
        label_map, *others = self._files
        axes = self._plans.transpose_backward
        if self.probabilities is not None:
            probabilities = self.probabilities.transpose(0, *(axis + 1 for axis in axes))
            with replacing(others[0]) as path:
                _save_probabilities(probabilities, path)
            write_bytes(others[1], pickle.dumps(self._properties))
        with replacing(label_map) as path:
            writer = self._plans.image_reader_writer_class()
            writer.write_seg(self.labels.transpose(axes), str(path), self._properties)
        return label_map


def _save_probabilities(probabilities: np.ndarray, path: Path) -> None:
    """Write what `np.savez_compressed` does, at zlib's fastest level."""
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("probabilities.npy", "w", force_zip64=True) as member,
    ):
        np.lib.format.write_array(member, probabilities)
