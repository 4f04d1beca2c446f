"""Opening one DICOM file of structures."""

from pathlib import Path

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.dicom.elements import File, parsing
from nnunet_organbench.io.dicom.rtstruct import open_rtstruct
from nnunet_organbench.io.dicom.seg import open_seg
from nnunet_organbench.io.dicom.set_headers import RTSTRUCT, set_modality
from nnunet_organbench.io.readers.segmentation import Segmentation


def open_dicom(path: Path) -> Segmentation:
    """Read and check the header of an RTSTRUCT or a SEG."""
    with parsing(path):
        if not (modality := set_modality(File(path))):
            raise InputError(f"{path} is DICOM, but holds no structures. Give an RTSTRUCT or SEG.")
        return open_rtstruct(path) if modality == RTSTRUCT else open_seg(path)
