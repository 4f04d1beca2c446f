"""What an RTSTRUCT and a SEG have in common: their structures, and the images they belong to."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset, config, dcmread
from pydicom.uid import UID, ImplicitVRLittleEndian, generate_uid

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.dicom.elements import parsing
from nnunet_organbench.io.dicom.series import Series, Slice
from nnunet_organbench.io.dicom.writing.encoding import text

PRODUCT = "nnunet-organbench"
MAX_NAME_BYTES = 64
_VALIDATION = Lock()
# Copied from the images. DICOM wants the first group even if it is empty.
_ALWAYS = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyInstanceUID"),
    *("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName"),
    *("FrameOfReferenceUID", "PositionReferenceIndicator"),
)
_IF_PRESENT = (
    *("SpecificCharacterSet", "IssuerOfPatientID", "StudyDescription"),
    *("PatientIdentityRemoved", "DeidentificationMethod", "DeidentificationMethodCodeSequence"),
)


@dataclass(frozen=True, eq=False)
class Part:
    """The voxels of one structure.

    Attributes:
        voxels: A box of booleans by column, row and slice.
        corner: The box's first index on the series' grid.
    """

    voxels: np.ndarray
    corner: tuple[int, ...] = (0, 0, 0)

    def slices(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the number of each slice that is not empty, and its box by row and column."""
        for offset, mask in enumerate(self.voxels.T):
            if mask.any():
                yield self.corner[2] + offset, mask


def new_document(
    series: Series, sop_class: UID, modality: str, names: Iterable[str], model: str
) -> Dataset:
    """Start a file in a new series, with the images' patient, study and frame of reference."""
    image = _copied(path := series.files[0])
    for keyword in ("StudyInstanceUID", "FrameOfReferenceUID"):
        if not image.get(keyword):
            raise InputError(
                f"{path} has no {keyword}, so no {modality} can refer to it. Export the images "
                "again, and keep that field if they are anonymised."
            )
    now, release = datetime.now().astimezone(), version(PRODUCT)
    document = item(
        **dict.fromkeys(_ALWAYS),
        SOPClassUID=sop_class,
        SOPInstanceUID=generate_uid(None),
        SeriesInstanceUID=generate_uid(None),
        Modality=modality,
        SeriesNumber=900,
        InstanceNumber=1,
        SeriesDescription=short_text(f"organbench {model}"),
        SeriesDate=f"{now:%Y%m%d}",
        SeriesTime=f"{now:%H%M%S}",
        Manufacturer=PRODUCT,
        ManufacturerModelName=PRODUCT,
        SoftwareVersions=release,
    )
    document.update(image)
    if not all(map(str.isascii, (*names, model))):
        document.SpecificCharacterSet = "ISO_IR 192"
    document.file_meta = FileMetaDataset()
    document.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    return document


def _copied(path: Path) -> Dataset:
    """Take the values as they are, even invalid ones, or the file would join another study."""
    # pydicom's warnings would quote them. Its switch holds for all threads.
    with _VALIDATION, config.disable_value_validation(), parsing(path):
        image = dcmread(
            path, stop_before_pixels=True, force=True, specific_tags=[*_ALWAYS, *_IF_PRESENT]
        )
        return Dataset({each.tag: each for each in image if not each.is_empty})


def item(**values: Any) -> Dataset:
    """Make a data set from keywords."""
    dataset = Dataset()
    for keyword, value in values.items():
        setattr(dataset, keyword, value)
    return dataset


def reference_to(image: Slice, *, whole_file: bool = False) -> bytes:
    """Encode the elements that point at a slice, or at the file that holds it."""
    whole = text("ReferencedSOPClassUID", image.sop_class)
    whole += text("ReferencedSOPInstanceUID", image.uid)
    is_frame = image.number and not whole_file
    return whole + (text("ReferencedFrameNumber", image.number) if is_frame else b"")


def steps_mm(series: Series) -> np.ndarray:
    """Return the steps to the next column, row and slice, towards left, posterior and superior."""
    return np.asarray(series.grid.affine[:3, :3].T * (-1, -1, 1))


def hue(number: int) -> float:
    """Give each structure a hue from 0 to 1, far from those of its neighbours in the list."""
    return (number - 1) * (3 - 5**0.5) / 2 % 1


def short_text(words: str) -> str:
    """Make text fit DICOM's long string: 64 bytes, with no backslash or control character."""
    plain = "".join(char if char.isprintable() and char != "\\" else " " for char in words)
    return plain.encode()[:MAX_NAME_BYTES].decode(errors="ignore").strip()
