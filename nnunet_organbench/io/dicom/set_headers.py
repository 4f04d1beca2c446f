"""What a structure set says about the images that it was drawn on."""

from dataclasses import dataclass
from pathlib import Path

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.dicom.elements import File
from nnunet_organbench.io.dicom.patients import Patient, patient_of
from nnunet_organbench.io.grids import Grid, SeriesGrid
from nnunet_organbench.io.labels import is_background
from nnunet_organbench.io.limits import MAX_LABELS

RTSTRUCT, SEG = "RTSTRUCT", "SEG"
_CLASSES = {
    "1.2.840.10008.5.1.4.1.1.481.3": RTSTRUCT,
    "1.2.840.10008.5.1.4.1.1.66.4": SEG,
    "1.2.840.10008.5.1.4.1.1.66.7": SEG,
}


@dataclass(frozen=True)
class SetHeader:
    """An RTSTRUCT or a SEG.

    Attributes:
        frames: The UIDs of the frames of reference of its structures. There should be one.
        series: Those of the series that it refers to, which may be absent or out of date.
        label: What its author called it. This may hold patient details.
    """

    path: Path
    modality: str
    uid: str
    frames: frozenset[str]
    series: tuple[str, ...]
    patient: Patient
    label: str

    @property
    def frame(self) -> str:
        """One of `frames`, or nothing."""
        return min(self.frames, default="")

    def require_frame(self, frame: str, source: object) -> None:
        """Refuse to lay the structures on images whose coordinates mean something else."""
        if len(self.frames) > 1:
            raise InputError(
                f"{self.path} has structures in {len(self.frames)} frames of reference. Export "
                "those of one scan."
            )
        if frame and self.frames - {frame}:
            raise InputError(
                f"{self.path} is in another frame of reference than {source}, so its coordinates "
                "do not apply there. Export it with the images that it was drawn on."
            )

    def check(self, grid: Grid) -> None:
        """Do as `require_frame` for a grid."""
        self.require_frame(grid.frame if isinstance(grid, SeriesGrid) else "", grid.source)

    def names(self, given: list[tuple[int, str]]) -> dict[int, tuple[str, ...]]:
        """Return the name of each structure's number, with no patient detail in it."""
        if len(given) > MAX_LABELS:
            raise InputError(
                f"{self.path} has {len(given):,} structures, and the limit is {MAX_LABELS:,}. "
                "Export those that are needed."
            )
        if len(dict(given)) < len(given):
            raise InputError(f"{self.path} gives two structures one number. Export it again.")
        return {
            number: (self.patient.hide(name) or f"Unnamed_{number}",)
            for number, name in given
            if not is_background(name)
        }


def set_modality(file: File) -> str | None:
    """Return RTSTRUCT or SEG if a file is either."""
    if sop_class := file.text("SOPClassUID"):
        return _CLASSES.get(sop_class)
    return modality if (modality := file.text("Modality")) in (RTSTRUCT, SEG) else None


def set_header(file: File) -> SetHeader:
    """Describe a structure set. An RTSTRUCT must have been read up to its list of structures."""
    rois = file.items("StructureSetROISequence")
    listed = file.items("ReferencedFrameOfReferenceSequence")
    frames = (
        {roi.text("ReferencedFrameOfReferenceUID") for roi in rois} - {""}
        or {each.text("FrameOfReferenceUID") for each in listed[:1]} - {""}
        or {file.text("FrameOfReferenceUID")} - {""}
    )
    # After a fusion, the other scans are listed too.
    own = [each for each in listed if each.text("FrameOfReferenceUID") in frames] or listed
    series = [
        item.text("SeriesInstanceUID")
        for each in own
        for item in each.items("RTReferencedStudySequence", "RTReferencedSeriesSequence")
    ] or [
        str(item.get("SeriesInstanceUID", ""))
        for item in file.head.get("ReferencedSeriesSequence", ())
    ]
    labels = (file.text(k, file.encodings) for k in ("StructureSetLabel", "SeriesDescription"))
    return SetHeader(
        file.path,
        set_modality(file) or "",
        file.text("SOPInstanceUID"),
        frozenset(frames),
        tuple(dict.fromkeys(filter(None, series))),
        patient_of(file),
        ", ".join(dict.fromkeys(filter(None, labels))),
    )
