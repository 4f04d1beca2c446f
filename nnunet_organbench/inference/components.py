"""nnU-Net's component filtering, without torch and in the organ's bounding box alone."""

from collections.abc import Iterable, Sequence

import cc3d
import numpy as np
from scipy.ndimage import find_objects


def keep_largest(labels: np.ndarray, groups: Iterable[Sequence[int]]) -> np.ndarray:
    """Return a copy of a label map in which each group of ids has only its largest component.

    The groups are taken in order. As in nnU-Net, voxels that share a corner are connected, and
    components that tie for the largest all stay.
    """
    labels = labels.copy()
    boxes = find_objects(labels)
    for ids in groups:
        if own := [boxes[n - 1] for n in ids if n <= len(boxes) and boxes[n - 1]]:
            part = labels[_around(own)]
            part[minor_components(np.isin(part, ids))] = 0
    return labels


def minor_components(mask: np.ndarray) -> np.ndarray:
    """Return the voxels of a mask that `keep_largest` removes."""
    numbered = cc3d.connected_components(mask.view(np.uint8), connectivity=26)
    sizes = np.bincount(numbered[mask], minlength=1)
    return mask & (sizes < sizes.max())[numbered]


def _around(boxes: Sequence[tuple[slice, ...]]) -> tuple[slice, ...]:
    axes = zip(*boxes, strict=True)
    return tuple(slice(min(s.start for s in axis), max(s.stop for s in axis)) for axis in axes)
