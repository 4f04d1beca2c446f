"""Label maps that are not one id a voxel on the image's grid: one-hot, softmax and 3D Slicer's."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.readers.formats import Volume, in_slabs, open_channels
from nnunet_organbench.io.readers.slicer import segment_names, uncropped

_SUM_SLACK = 0.05  # probabilities may have been stored in 8 bits


def open_labels(path: Path) -> Volume:
    """Open a label map. It keeps several channels only if they are layers of named segments."""
    volume = uncropped(open_channels(path))
    if volume.channels == 1 or segment_names(volume):
        return volume
    return Volume(path, volume.grid, partial(_likeliest, volume))


def _likeliest(volume: Volume) -> Iterator[np.ndarray]:
    """Yield each voxel's largest channel, if the channels are the classes from background on."""
    ids = np.zeros(volume.grid.size, np.min_scalar_type(volume.channels))
    largest, total = np.zeros((2, len(ids)), np.float32)
    for channel, slabs in enumerate(volume.by_channel()):
        start = 0
        for slab in slabs:
            here, values = slice(start, start + len(slab)), volume.scaled(slab)
            start = here.stop
            if values.any():
                ids[here][values > largest[here]] = channel
                np.maximum(largest[here], values, out=largest[here])
                total[here] += np.abs(values)
    if not 1 - _SUM_SLACK <= total.min() <= total.max() <= 1 + _SUM_SLACK:
        raise InputError(
            f"{volume.path} has {volume.channels} values a voxel that do not add up to 1, so which "
            "label each stands for is unclear. Save one label id a voxel, or one-hot masks or "
            "probabilities with the background first."
        )
    return in_slabs(ids)
