"""The way that the training images were stored, which matters if the reader does not turn them."""

from collections import Counter
from typing import Any

from nibabel.orientations import aff2axcodes

from nnunet_organbench.io.plain_headers import PLAIN_READERS
from nnunet_organbench.io.readers.formats import Volume, open_volume
from nnunet_organbench.planning.raw import RawDataset


def ignores_orientation(plans: dict[str, Any]) -> bool:
    """Tell whether the plans' reader takes the voxels in the order of the file."""
    return plans["image_reader_writer"] in PLAIN_READERS.values()


def orientation_of(volume: Volume) -> str | None:
    """Name the directions in which a file's axes run, such as LAS, if its header gives them."""
    if any("no orientation" in note for note in volume.notes):
        return None
    return "".join(aff2axcodes(volume.grid.affine))


def orientations(raw: RawDataset) -> Counter[str | None]:
    """Count the cases by the `orientation_of` their images."""
    return Counter(orientation_of(open_volume(case.images[0])) for case in raw.cases.values())
