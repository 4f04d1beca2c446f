"""Writing a Segmentation, as BINARY: the kind that most viewers open, and that may overlap."""

import math
import struct
from collections.abc import Callable, Sequence

import numpy as np
from pydicom import Dataset
from pydicom.tag import Tag
from pydicom.uid import SegmentationStorage, generate_uid

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.dicom.series import Series, Slice
from nnunet_organbench.io.dicom.writing.document import (
    PRODUCT,
    Part,
    hue,
    item,
    new_document,
    reference_to,
    short_text,
    steps_mm,
)
from nnunet_organbench.io.dicom.writing.encoding import (
    add_sequence,
    decimals,
    element,
    sequence,
    text,
)

_MAX_BYTES = 2**32 - 2  # of one DICOM element
# What orders the frames, and the sequence that holds it.
_DIMENSIONS = {
    "ReferencedSegmentNumber": "SegmentIdentificationSequence",
    "ImagePositionPatient": "PlanePositionSequence",
}


class _Frames:
    """The frames so far. Their bits run on from one to the next, with no padding."""

    def __init__(self, series: Series) -> None:
        self.places: list[tuple[int, int]] = []
        self._name, self._shape = series.name, series.grid.shape[1::-1]
        self._packed: list[bytes] = []
        self._rest = np.zeros(0, bool)

    def add(self, number: int, at: int, mask: np.ndarray, corner: Sequence[int]) -> None:
        self.places.append((number, at))
        if len(self.places) * math.prod(self._shape) > 8 * _MAX_BYTES:
            raise InputError(
                f"The SEG of {self._name} would pass DICOM's limit of 4 GB. Write an RTSTRUCT, or "
                "fewer structures."
            )
        bits = np.zeros(len(self._rest) + math.prod(self._shape), bool)
        bits[: len(self._rest)] = self._rest
        frame = bits[len(self._rest) :].reshape(self._shape)
        frame[corner[1] :, corner[0] :][: mask.shape[0], : mask.shape[1]] = mask
        whole = len(bits) // 8 * 8
        self._packed.append(np.packbits(bits[:whole], bitorder="little").tobytes())
        self._rest = bits[whole:]

    def pixel_data(self) -> bytes:
        packed = [*self._packed, np.packbits(self._rest, bitorder="little").tobytes()]
        return b"".join([*packed, b"\0" * (sum(map(len, packed)) % 2)])


def segmentation(
    series: Series, names: Sequence[str], part_of: Callable[[str], Part], model: str
) -> Dataset:
    """Store a frame for each slice of each structure. An empty one is listed with no frames."""
    document = new_document(series, SegmentationStorage, "SEG", names, model)
    frames = _Frames(series)
    for number, part in enumerate(map(part_of, names), 1):
        for at, mask in part.slices():
            frames.add(number, at, mask, part.corner)
    if not frames.places:  # DICOM wants at least one
        frames.add(1, 0, np.zeros((0, 0), bool), (0, 0))
    document.update(
        item(
            ImageType=["DERIVED", "PRIMARY"],
            ContentDate=document.SeriesDate,
            ContentTime=document.SeriesTime,
            ContentLabel="ORGANBENCH",
            ContentDescription=document.SeriesDescription,
            ContentCreatorName=None,
            DeviceSerialNumber="0",
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            NumberOfFrames=len(frames.places),
            Columns=series.grid.shape[0],
            Rows=series.grid.shape[1],
            BitsAllocated=1,
            BitsStored=1,
            HighBit=0,
            PixelRepresentation=0,
            SegmentationType="BINARY",
            SegmentSequence=[_segment(n, name, model) for n, name in enumerate(names, 1)],
        )
    )
    document.LossyImageCompression = "00"
    document.add_new("PixelData", "OW", frames.pixel_data())
    _add_geometry(document, series, frames.places)
    return document


def _segment(number: int, name: str, model: str) -> Dataset:
    tissue = item(CodeValue="85756007", CodingSchemeDesignator="SCT", CodeMeaning="Tissue")
    angle = 2 * math.pi * hue(number)
    a, b = (round((128 + 45 * part) * 257) for part in (math.cos(angle), math.sin(angle)))
    return item(
        SegmentNumber=number,
        SegmentLabel=name,
        SegmentAlgorithmType="AUTOMATIC",
        SegmentAlgorithmName=short_text(model) or PRODUCT,
        SegmentedPropertyCategoryCodeSequence=[tissue],
        SegmentedPropertyTypeCodeSequence=[tissue],
        RecommendedDisplayCIELabValue=[45000, a, b],
    )


def _add_geometry(document: Dataset, series: Series, places: Sequence[tuple[int, int]]) -> None:
    """Say where each frame lies, and which image it was made from."""
    order = generate_uid(None)
    document.DimensionOrganizationSequence = [item(DimensionOrganizationUID=order)]
    document.DimensionIndexSequence = [
        item(
            DimensionOrganizationUID=order,
            DimensionIndexPointer=Tag(keyword),
            FunctionalGroupPointer=Tag(group),
            DimensionDescriptionLabel=keyword,
        )
        for keyword, group in _DIMENSIONS.items()
    ]
    steps = steps_mm(series)
    sizes = np.linalg.norm(steps, axis=1)
    directions = text("ImageOrientationPatient", decimals((steps / sizes[:, None])[:2], 10))
    measures = (
        text("SliceThickness", decimals(sizes[2], 8))
        + text("SpacingBetweenSlices", decimals(sizes[2], 8))
        + text("PixelSpacing", decimals(sizes[1::-1], 10))
    )
    shared = sequence("PlaneOrientationSequence", directions)
    shared += sequence("PixelMeasuresSequence", measures)
    add_sequence(document, "SharedFunctionalGroupsSequence", [shared])

    # An index counts the values that are in use, from 1.
    segments, slices = ({v: n for n, v in enumerate(sorted({*each}), 1)} for each in zip(*places))  # noqa: B905
    add_sequence(
        document,
        "PerFrameFunctionalGroupsSequence",
        (_frame(series.slices[at], n, (segments[n], slices[at])) for n, at in places),
    )
    instances = {each.uid: reference_to(each, whole_file=True) for each in series.slices}
    images = sequence("ReferencedInstanceSequence", *instances.values())
    add_sequence(
        document, "ReferencedSeriesSequence", [images + text("SeriesInstanceUID", series.uid)]
    )


def _frame(image: Slice, number: int, indices: tuple[int, int]) -> bytes:
    source = reference_to(image) + text("SpatialLocationsPreserved", "YES") + _PURPOSE
    groups = {
        "DerivationImageSequence": sequence("SourceImageSequence", source) + _DERIVATION,
        "FrameContentSequence": element("DimensionIndexValues", struct.pack("<2I", *indices)),
        "PlanePositionSequence": text("ImagePositionPatient", decimals(image.position, 8)),
        "SegmentIdentificationSequence": element(
            "ReferencedSegmentNumber", struct.pack("<H", number)
        ),
    }
    return b"".join(sequence(*group) for group in groups.items())


def _code(keyword: str, value: str, meaning: str) -> bytes:
    scheme = text("CodingSchemeDesignator", "DCM")
    return sequence(keyword, text("CodeValue", value) + scheme + text("CodeMeaning", meaning))


_PURPOSE = _code(
    "PurposeOfReferenceCodeSequence", "121322", "Source image for image processing operation"
)
_DERIVATION = _code("DerivationCodeSequence", "113076", "Segmentation")
