"""The way that the training images were stored, which matters if the reader does not turn them."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from nibabel.orientations import aff2axcodes

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.plain_headers import PLAIN_READERS
from nnunet_organbench.io.readers.formats import list_volumes, open_volume
from nnunet_organbench.planning.overrides import PLANS_KEY
from nnunet_organbench.workspace import nnunet_folder


def ignores_orientation(plans: dict[str, Any]) -> bool:
    """Tell whether the plans' reader takes the voxels in the order of the file."""
    return plans["image_reader_writer"] in PLAIN_READERS.values()


def orientations(files: Iterable[Path]) -> Counter[str]:
    """Count the files by the directions in which their axes point, such as "LPS"."""
    return Counter("".join(aff2axcodes(open_volume(file).grid.affine)) for file in files)


def training_orientation(plans: dict[str, Any]) -> str | None:
    """Return the training images' commonest orientation, if the reader ignores it and it is known.

    Stock nnU-Net records none. Its data set's label maps or images then tell, if they are here.
    """
    if not ignores_orientation(plans):
        return None
    if recorded := plans.get(PLANS_KEY, {}).get("orientation"):
        return recorded
    for kind, name in (("preprocessed", "gt_segmentations"), ("raw", "imagesTr")):
        with suppress(InputError, OSError):
            folder = nnunet_folder(kind) / plans["dataset_name"] / name  # type: ignore[arg-type]
            if found := orientations(list_volumes(folder).values()):
                return found.most_common(1)[0][0]
    return None
