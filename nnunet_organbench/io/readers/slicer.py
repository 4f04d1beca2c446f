"""3D Slicer's segmentations: NRRD files of named segments, in layers, often cropped to fit them."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.grids import Grid
from nnunet_organbench.io.limits import require_supported_size
from nnunet_organbench.io.readers.formats import Volume, in_slabs

# The image that was segmented: a 4 × 4 matrix from indices to RAS, then each axis's two ends.
_GEOMETRY = re.compile(r"Reference image geometry\|((?:[-+.\deE]+;){22})")
_UNNAMED = re.compile(r"(segment|label)?[ _]?\d*", re.IGNORECASE)


def segment_names(volume: Volume) -> dict[tuple[int, int], str]:
    """Return each segment's name by its layer and value, unless none was given a name.

    The values follow the order in which segments were made, so only names hold across files.
    """
    fields, names = volume.fields, {}
    for key, name in fields.items():
        if match := re.fullmatch(r"(Segment(\d+)_)Name", key):
            # Before Slicer 4.11, each segment had a layer to itself.
            layer = fields.get(f"{match[1]}Layer", match[2])
            value = fields.get(f"{match[1]}LabelValue", "1")
            if not (layer.isdecimal() and value.isdecimal()):
                raise InputError(f"{volume.path} gives {name} no layer or value. Save it again.")
            names[int(layer), int(value)] = name
    return {} if all(map(_UNNAMED.fullmatch, names.values())) else names


def uncropped(volume: Volume) -> Volume:
    """Put a segmentation back on the grid of its image, if it is a box cut from that grid."""
    match = _GEOMETRY.search(volume.fields.get("Segmentation_ConversionParameters", ""))
    if not match:
        return volume
    numbers = np.array(match[1].split(";")[:-1], float)
    affine, (first, last) = numbers[:16].reshape(4, 4), numbers[16:].astype(int).reshape(3, 2).T
    affine[:3, 3] += affine[:3, :3] @ first
    shape, stored = tuple((last - first + 1).tolist()), volume.grid
    if stored.size == 1:  # how Slicer saves a segmentation with nothing in it
        spacing_mm = tuple(np.linalg.norm(affine[:3, :3], axis=0).tolist())
        stored = Grid(stored.shape, spacing_mm, affine)
    whole = Grid(shape, stored.spacing_mm, affine)
    box = stored.box_in(whole)
    if box is None or stored.shape == shape:
        return volume
    require_supported_size(shape, str(volume.path))

    def slabs() -> Iterator[np.ndarray]:
        for layer in volume.by_channel():
            values = np.concatenate(list(layer))
            padded = np.zeros(shape, values.dtype, order="F")
            padded[box] = values.reshape(stored.shape, order="F")
            yield from in_slabs(padded.ravel("F"))

    return replace(volume, grid=whole, read_slabs=slabs)
