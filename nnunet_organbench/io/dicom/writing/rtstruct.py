"""Writing an RT Structure Set."""

import colorsys
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from pydicom import Dataset
from pydicom.uid import RTStructureSetStorage

from nnunet_organbench.io.dicom.series import Series
from nnunet_organbench.io.dicom.writing.document import (
    Part,
    hue,
    item,
    new_document,
    reference_to,
    short_text,
    steps_mm,
)
from nnunet_organbench.io.dicom.writing.encoding import add_sequence, decimals, sequence, text
from nnunet_organbench.io.dicom.writing.outlines import trace
from nnunet_organbench.io.labels import is_bundled_organ

_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"


def structure_set(
    series: Series, names: Sequence[str], part_of: Callable[[str], Part], model: str
) -> Dataset:
    """Outline each structure. An empty one is listed with no contours."""
    document = new_document(series, RTStructureSetStorage, "RTSTRUCT", names, model)
    numbered = [*enumerate(names, 1)]
    document.update(
        item(
            OperatorsName=None,
            StructureSetLabel="organbench",
            StructureSetName=document.SeriesDescription,
            StructureSetDate=document.SeriesDate,
            StructureSetTime=document.SeriesTime,
            ApprovalStatus="UNAPPROVED",
        )
    )
    document.StructureSetROISequence = [
        item(
            ROINumber=number,
            ReferencedFrameOfReferenceUID=document.FrameOfReferenceUID,
            ROIName=name,
            ROIGenerationAlgorithm="AUTOMATIC",
            **({"ROIGenerationDescription": short_text(model)} if model else {}),
        )
        for number, name in numbered
    ]
    document.RTROIObservationsSequence = [
        item(
            ObservationNumber=number,
            ReferencedROINumber=number,
            RTROIInterpretedType="ORGAN" if is_bundled_organ(name) else None,
            ROIInterpreter=None,
        )
        for number, name in numbered
    ]
    images = [*map(reference_to, series.slices)]
    add_sequence(document, "ReferencedFrameOfReferenceSequence", [_frame(document, series, images)])
    add_sequence(
        document,
        "ROIContourSequence",
        (_roi(number, [*_contours(series, images, part_of(name))]) for number, name in numbered),
    )
    return document


def _frame(document: Dataset, series: Series, images: Sequence[bytes]) -> bytes:
    of_series = text("SeriesInstanceUID", series.uid) + sequence("ContourImageSequence", *images)
    of_study = (
        text("ReferencedSOPClassUID", _STUDY_CLASS)
        + text("ReferencedSOPInstanceUID", document.StudyInstanceUID)
        + sequence("RTReferencedSeriesSequence", of_series)
    )
    frame = text("FrameOfReferenceUID", document.FrameOfReferenceUID)
    return frame + sequence("RTReferencedStudySequence", of_study)


def _roi(number: int, contours: Sequence[bytes]) -> bytes:
    colour = np.multiply(colorsys.hsv_to_rgb(hue(number), 0.8, 1), 255)
    return (
        text("ROIDisplayColor", decimals(colour, 0))
        + (sequence("ContourSequence", *contours) if contours else b"")
        + text("ReferencedROINumber", number)
    )


def _contours(series: Series, images: Sequence[bytes], part: Part) -> Iterator[bytes]:
    steps = steps_mm(series)[:2]
    # Rounding moves a vertex by less than a thousandth of a pixel.
    places = max(4, 3 - math.floor(math.log10(min(series.grid.spacing_mm[:2]))))
    for at, mask in part.slices():
        start = np.add(series.slices[at].position, part.corner[:2] @ steps)
        head = sequence("ContourImageSequence", images[at])
        head += text("ContourGeometricType", "CLOSED_PLANAR")
        for polygon in trace(mask):
            points = text("ContourData", decimals(start + polygon @ steps, places))
            yield head + text("NumberOfContourPoints", len(polygon)) + points
