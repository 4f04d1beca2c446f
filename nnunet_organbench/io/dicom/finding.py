"""Finding the series and structure sets below a folder, and which set belongs to which series."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pydicom.uid import CTImageStorage, MRImageStorage, PositronEmissionTomographyImageStorage

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.dicom.elements import File, parsing
from nnunet_organbench.io.dicom.patients import case_name, patient_of
from nnunet_organbench.io.dicom.planes import only_slice
from nnunet_organbench.io.dicom.series import Series
from nnunet_organbench.io.dicom.set_headers import RTSTRUCT, SetHeader, set_header, set_modality
from nnunet_organbench.io.dicom.sniffing import is_dicom, levels
from nnunet_organbench.io.faults import Faults
from nnunet_organbench.io.readers.formats import volume_name
from nnunet_organbench.progress import progress
from nnunet_organbench.wording import count, listing

# These have positions too.
_NOT_SCANS = ("RTDOSE", "RTIMAGE", "SEG")
_SLICE_CLASSES = (CTImageStorage, MRImageStorage, PositronEmissionTomographyImageStorage)


@dataclass
class Found:
    """The DICOM files below some paths.

    Attributes:
        series: By UID.
        broken: The error of each structure set that could not be read.
        damaged: That of each other file or folder.
        volumes: The files of other formats that lie among them.
        preferred: The series that count first for a set that refers to none of them.
    """

    series: dict[str, Series] = field(default_factory=dict)
    sets: list[SetHeader] = field(default_factory=list)
    broken: dict[Path, str] = field(default_factory=dict)
    damaged: list[str] = field(default_factory=list)
    volumes: list[Path] = field(default_factory=list)
    preferred: set[str] = field(default_factory=set)

    @property
    def notes(self) -> tuple[str, ...]:
        """Say what was passed over, but for scouts, doses, plans and the like."""
        errors = [*self.broken.values(), *self.damaged]
        first = f"passed over {count(len(errors), 'damaged file')}."
        return tuple(f"{first} {error}" for error in errors[:1])

    def series_of(self, header: SetHeader) -> Series | None:
        """Return the series that a set refers to, or else the only one in its frame of reference.

        Raises:
            InputError: If the series is in another frame, or if several may be meant.
        """
        if named := [self.series[uid] for uid in header.series if uid in self.series]:
            candidates = [each for each in named if each.frame == header.frame] or named[:1]
            header.require_frame(candidates[0].frame, candidates[0])
        else:
            in_frame = self._by_frame.get(header.frame, ()) if header.frame else ()
            candidates = [each for each in in_frame if each.patient.may_be(header.patient)]
            candidates = [each for each in candidates if each.uid in self.preferred] or candidates
        if len(candidates) > 1:
            raise InputError(
                f"{header.path} may belong to {len(candidates)} series in its frame of reference: "
                f"{listing(candidates)}. Give only the one that it was drawn on, with --images."
            )
        return next(iter(candidates), None)

    def case_of(self, header: SetHeader) -> str:
        """Return the neutral name of a set's case, even if its images are not here."""
        series = self.series_of(header)
        return series.name if series else case_name((*header.series, header.frame or header.uid)[0])

    def one_set_each(self, sets: Iterable[SetHeader] | None = None) -> dict[str, SetHeader]:
        """Return these sets, or else all, by case. Of several for one case, none is chosen."""
        by_case: dict[str, list[SetHeader]] = defaultdict(list)
        faults = Faults(self.broken.values() if sets is None else ())
        for header in self.sets if sets is None else sets:
            with faults.noting():
                own = by_case[self.case_of(header)]
                if not any(filecmp.cmp(header.path, e.path, shallow=False) for e in own[:10]):
                    own.append(header)
        faults += (
            f"{case} has {len(own)} structure sets: {listing((e.path for e in own), 50)}. Give "
            "the sets of each source in a folder of their own, with one for each scan."
            for case, own in by_case.items()
            if len(own) > 1
        )
        faults.raise_any()
        return {case: own[0] for case, own in sorted(by_case.items())}

    def groups(self) -> dict[str, str]:
        """Return each case's patient, who goes by the name of the first of their cases."""
        firsts: dict[str, str] = {}
        return {
            each.name: firsts.setdefault(
                each.patient.id or each.patient.name.strip("^") or each.study or each.uid, each.name
            )
            for each in sorted(self.series.values(), key=lambda series: series.name)
        }

    @cached_property
    def _by_frame(self) -> dict[str, list[Series]]:
        by_frame = defaultdict(list)
        for series in self.series.values():
            by_frame[series.frame].append(series)
        return by_frame


def find_dicom(*paths: Path) -> Found:
    """Read the head of every DICOM file below these files and folders."""
    files = dict.fromkeys(file for path in paths for level in levels(path) for file in level)
    found = Found()
    with progress("Finding DICOM files", len(files)) as advance:
        for path in files:
            try:
                if volume_name(path):
                    found.volumes.append(path)
                elif is_dicom(path) or not os.access(path, os.R_OK):
                    with parsing(path):
                        _add(File(path), found)
            except InputError as error:
                found.damaged.append(str(error))
            advance(1)
    return found


def _add(file: File, found: Found) -> None:
    if kind := set_modality(file):
        try:
            found.sets.append(_whole_header(file, kind))
        except InputError as error:
            found.broken[file.path] = str(error)
        return
    if "Columns" not in file and file.text("SOPClassUID") in _SLICE_CLASSES:
        raise EOFError("it ends before its pixels")
    modality, uid = file.text("Modality"), file.text("SeriesInstanceUID")
    has_frames = "ImagePositionPatient" not in file or file.number("NumberOfFrames") > 1
    if (
        modality in _NOT_SCANS
        or b"LOCALIZER" in file.raw("ImageType")
        or file.short("SamplesPerPixel") > 1
        or (has_frames and not _is_enhanced(file))
    ):
        return
    part = file.path if has_frames else only_slice(file)
    if not uid:
        raise ValueError("it names no series")
    if uid not in found.series:
        frame, study = file.text("FrameOfReferenceUID"), file.text("StudyInstanceUID")
        description = file.text("SeriesDescription", file.encodings)
        found.series[uid] = Series(uid, frame, study, modality, description, patient_of(file))
    series = found.series[uid]
    if file.text("FrameOfReferenceUID") != series.frame:
        series.strangers.append(file.path)
    series.found.append(part)


def _whole_header(file: File, kind: str) -> SetHeader:
    last = "StructureSetROISequence" if kind == RTSTRUCT else "Columns"
    with parsing(file.path):
        if last not in (whole := File(file.path, last) if kind == RTSTRUCT else file):
            raise EOFError("it ends before its structures")
        return set_header(whole)


def _is_enhanced(file: File) -> bool:
    """Say whether a file is a scan with a position for each frame, and not a screenshot or film."""
    is_scan = file.text("Modality") in ("CT", "MR", "PT") and "FrameOfReferenceUID" in file
    is_capture = file.text("SOPClassUID").startswith("1.2.840.10008.5.1.4.1.1.7")
    return is_scan and "NumberOfFrames" in file and not is_capture
