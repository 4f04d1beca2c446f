"""A volume's voxels as arrays, for the work that needs more than runs."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from nibabel.orientations import apply_orientation

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.cases import find_masks
from nnunet_organbench.io.grids import Grid
from nnunet_organbench.io.ids import label_ids
from nnunet_organbench.io.labels import LabelSet, load_label_set
from nnunet_organbench.io.readers.formats import open_file, open_volume
from nnunet_organbench.io.readers.volume import Volume

if TYPE_CHECKING:
    from nnunet_organbench.metrics.runs import Runs

# An image has more distinct values than this, and most differ from their neighbour's.
_FEW_VALUES = 16


@dataclass(frozen=True, eq=False)
class LabelMap:
    """Label ids, indexed as nibabel does, and the affine from indices to RAS millimetres."""

    labels: np.ndarray
    affine: np.ndarray


def read_label_map(path: Path) -> LabelMap:
    """Read a label map in any of the formats that we know."""
    volume = open_volume(path)
    slabs = [label_ids(volume.scaled(slab), path, slope=volume.slope) for slab in volume.slabs()]
    return LabelMap(np.concatenate(slabs).reshape(volume.grid.shape, order="F"), volume.grid.affine)


def as_mask(runs: "Runs", grid: Grid) -> np.ndarray:
    """Return the voxels of a structure as booleans on its whole grid."""
    from nnunet_organbench.metrics.frame import Frame
    from nnunet_organbench.metrics.masks import paint  # loads the compiler

    frame = Frame(grid.shape, grid.spacing_mm, (2, 1, 0))
    box, inside = paint([runs], frame).crop(frame)
    mask = np.zeros(grid.shape, bool, order="F")
    mask[box] = inside
    return mask


def read_values(volume: Volume, positions: np.ndarray) -> np.ndarray:
    """Read an image's intensities at positions in the file's order."""
    order = np.argsort(positions, axis=None, kind="stable")
    wanted, values = positions.ravel()[order], np.empty(positions.size, np.float32)
    offset = done = 0
    for slab in volume.slabs():
        end = int(np.searchsorted(wanted, offset + len(slab)))
        values[order[done:end]] = volume.scaled(slab[wanted[done:end] - offset])
        offset, done = offset + len(slab), end
    return values.reshape(positions.shape)


def is_image(path: Path) -> bool:
    """Say whether a file's values are intensities. An image shows that in its first slabs."""
    with suppress(InputError):  # whoever reads it for its labels will say what is wrong
        volume = open_file(path)
        if not isinstance(volume, Volume) or any("Segment" in key for key in volume.fields):
            return False
        has_background = False
        for slab in map(volume.scaled, volume.slabs()):
            if _has_intensities(slab, volume):
                return True
            has_background = has_background or not slab.all()
        return volume.channels == 1 and not has_background
    return False


def _has_intensities(values: np.ndarray, volume: Volume) -> bool:
    if volume.channels > 1:
        return not 0 <= values.min() <= values.max() <= 1.01
    changed = values[1:][values[1:] != values[:-1]]
    try:
        ids = label_ids(np.append(changed, values[0]), volume.path, slope=volume.slope)
    except InputError:
        return True
    return 2 * len(changed) > int(np.count_nonzero(values)) and len(np.unique(ids)) > _FEW_VALUES


def read_mask_folder(folder: Path, labels: LabelSet, source: LabelSet | None = None) -> LabelMap:
    """Read a case's masks as one map in the ids of `labels`. Where masks overlap, the later wins.

    Args:
        folder: The case's folder, with the masks in it or in its `segmentations` folder.
        labels: The ids of the result. An organ that `source` lacks stays empty.
        source: The structures that the folder must hold; by default TotalSegmentator v2's.
    """
    source = source or load_label_set("totalsegmentator-v2")
    targets = {
        member: ids[0]
        for organ, ids in labels.organs.items()
        for member in source.members(organ, labels)
    }
    masks = {m: open_volume(path) for m, path in find_masks(folder, source, [*targets]).items()}
    first = next(iter(masks.values()))
    merged = np.zeros(first.grid.shape, np.min_scalar_type(max(labels.ids)), order="F")
    for member, mask in masks.items():
        inside = apply_orientation(read_label_map(mask.path).labels, mask.turn_to(first)) != 0
        merged[inside] = targets[member]
    return LabelMap(merged, first.grid.affine)
