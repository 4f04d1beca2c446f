"""Results on the axes of the image's own file, whichever way nnU-Net's reader turned it.

nnU-Net turns only label maps back. Its ensembling adds up probabilities voxel by voxel, so ours
are turned back too: they then match those of plans whose reader turns nothing.
"""

from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.orientations import axcodes2ornt, inv_ornt_aff, io_orientation, ornt_transform
from nnunetv2.imageio.reader_writer_registry import recursive_find_reader_writer_by_name

from nnunet_organbench.io.grids import undone
from nnunet_organbench.io.plain_headers import PLACEMENT_KEY, PLAIN_READERS, itk_affine, itk_parts

# Where a case's properties hold the turn that we gave it, for a reader that gives none.
TURN_KEY = "organbench_turn"


def plain_reader(reader: str) -> str:
    """Name nnU-Net's reader of the same library that turns nothing."""
    return PLAIN_READERS.get(reader, reader)


class FileAxes:
    """Undoes the turn that `reader` gave a case, by the properties that it noted."""

    def __init__(self, reader: str, properties: dict[str, Any], shape: tuple[int, ...]) -> None:
        """`shape` is `(Z, Y, X)` as the reader gave it."""
        self._reader, self._properties = plain_reader(reader), dict(properties)
        self._placement = self._properties.pop(PLACEMENT_KEY, None)
        self._turn = ras = axcodes2ornt("RAS")
        if reader == self._reader:
            self._turn = undone(self._properties.pop(TURN_KEY, ras))
            return
        if nibabel := properties.get("nibabel_stuff"):
            self._turn = ornt_transform(ras, io_orientation(nibabel["original_affine"]))
        else:
            itk = properties["sitk_stuff"]
            self._turn = ornt_transform(ras, axcodes2ornt(itk["original_orientation"]))
            affine = itk_affine(itk["spacing"], itk["origin"], itk["direction"])
            spacing = np.take(itk["spacing"], self._turn[:, 0].argsort()).tolist()
            stored = itk_parts(affine @ inv_ornt_aff(self._turn, shape[::-1]), spacing)
            self._properties["sitk_stuff"] = itk | stored

    def apply(self, array: np.ndarray) -> np.ndarray:
        """Return a view of `(..., Z, Y, X)` on the file's axes, slowest first."""
        return nib.apply_orientation(array.T, self._turn).T

    def undo(self, array: np.ndarray) -> np.ndarray:
        """Return a view of `(..., Z, Y, X)` on the reader's axes."""
        return nib.apply_orientation(array.T, undone(self._turn)).T

    def save_map(self, labels: np.ndarray, path: Path) -> None:
        """Write a label map. nnU-Net's turning writer for ITK would cut ids down to a byte."""
        if self._placement is None or self._reader not in PLAIN_READERS:
            writer = recursive_find_reader_writer_by_name(self._reader)()
            writer.write_seg(self.apply(labels), str(path), self._properties)
            return
        image = nib.Nifti1Image(self.apply(labels).T, None)
        for name, value in self._placement.items():
            image.header[name] = value
        nib.save(image, path)

    def properties_for(self, writer: str) -> dict[str, Any]:
        """Return the properties with which nnU-Net's `writer` saves the file's axes as they are."""
        nibabel = self._properties.get("nibabel_stuff")
        if not nibabel or writer == self._reader:
            return self._properties
        # It turns from RAS to the axes of the original affine, so that must be RAS.
        stored = nibabel["original_affine"]
        swapped = {"original_affine": nibabel["reoriented_affine"], "reoriented_affine": stored}
        return self._properties | {"nibabel_stuff": swapped}
