"""The series and structure sets of a DICOM export, as cases that can be written as NIfTI."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import nibabel as nib
import numpy as np
from zlib_ng import gzip_ng

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import digest
from nnunet_organbench.io.checksums import sha256
from nnunet_organbench.io.dicom.finding import find_dicom
from nnunet_organbench.io.dicom.series import Series
from nnunet_organbench.io.dicom.set_headers import SetHeader
from nnunet_organbench.io.faults import Faults
from nnunet_organbench.io.grids import Grid
from nnunet_organbench.io.naming.name_map import Renaming
from nnunet_organbench.io.privacy import Key
from nnunet_organbench.io.readers.segmentation import Segmentation
from nnunet_organbench.io.structures import open_segmentation
from nnunet_organbench.io.written import Written
from nnunet_organbench.metrics.frame import Frame
from nnunet_organbench.metrics.masks import paint
from nnunet_organbench.metrics.runs import Runs
from nnunet_organbench.wording import listing

# A structure's box on the grid, and the booleans in it.
Crop = tuple[tuple[slice, ...], np.ndarray]


@dataclass(frozen=True)
class DicomCase:
    """One series, with its structure set if it has one.

    Attributes:
        patient: A neutral name that all the scans of one patient share.
        given: The file's name for the number of each structure that is drawn.
        structures: Their names after `--names`, each with its numbers in the file.
    """

    series: Series
    patient: str
    file: Segmentation | None = None
    given: Mapping[int, str] = field(default_factory=dict)
    structures: Sequence[tuple[str, tuple[int, ...]]] = ()
    notes: list[str] = field(default_factory=list)

    def read(self, wanted: Mapping[str, Sequence[int]]) -> dict[str, list[Runs]]:
        """Return the voxels of these structures, and take note of what was odd about them."""
        if not (self.file and wanted):
            return {}
        drawn = self.file.draw(self.series.grid)
        for name, numbers in wanted.items():
            remarks = (remark for n in numbers for remark in drawn.remarks.get(n, ()))
            self.notes.extend(f"In {self.series.name}, {name} {remark}." for remark in remarks)
        return {
            name: [drawn.voxels[n] for n in numbers if n in drawn.voxels]
            for name, numbers in wanted.items()
        }

    def crop(self, parts: Sequence[Runs]) -> Crop:
        """Join the parts of a structure."""
        if not parts:
            return (slice(0),) * 3, np.zeros((0, 0, 0), bool)
        frame = Frame(self.series.grid.shape, self.series.grid.spacing_mm, (2, 1, 0))
        return paint(parts, frame).crop(frame)

    def write_image(self, written: Written, name: str) -> None:
        """Write the image, unless it was already made from the same files."""
        series = self.series
        source = {"series": digest("".join(map(sha256, series.files)).encode())}
        if not written.made_from(name, source):
            written.write(name, lambda path: save_nifti(series.pixels(), series.grid, path), source)


def find_cases(
    roots: Sequence[Path], renaming: Renaming, key: Key, faults: Faults
) -> tuple[list[DicomCase], list[str]]:
    """Return a case for each series, and the notes. A faulty one is added to `faults` instead."""
    found = find_dicom(*roots)
    for series in found.series.values():
        key.add_series(series)
    for each in found.sets:
        with suppress(InputError):  # one_set_each names them all
            key.add_set(each, found.case_of(each))
    sets, patients = found.one_set_each(), found.groups()
    if not found.series:
        raise InputError(f"{roots[0]} holds no DICOM images. Give their folder, or add --images.")
    cases, notes = [], [*found.notes]
    for series in sorted(found.series.values(), key=lambda series: series.name):
        header = sets.pop(series.name, None)
        with faults.noting():
            cases.append(_case(series, patients[series.name], header, renaming))
    faults += [
        f"The images of {header.path} were not found. Add their folder with --images."
        for header in sets.values()
    ]
    matched = {
        f"{' plus '.join(own)} as {name}": None
        for case in cases
        for name, numbers in case.structures
        if (own := [case.given[number] for number in numbers]) != [name]
    }
    if matched:
        notes.append(f"These names matched: {'; '.join(matched)}.")
    given = [name for case in cases for name in case.given.values()]
    if unused := [*renaming.unused(given, renaming.organs)]:
        notes.append(f"No file has these names from {renaming.file}: {listing(unused)}.")
    return cases, notes


def save_nifti(voxels: np.ndarray, grid: Grid, path: Path) -> None:
    """Write a compressed NIfTI file with nothing but voxels and geometry. It never varies."""
    image = nib.Nifti1Image(voxels, grid.affine)
    image.set_qform(grid.affine, "scanner")
    image.set_sform(grid.affine, "scanner")
    image.header.set_xyzt_units("mm")
    with path.open("wb") as file, gzip_ng.GzipNGFile("", "wb", 2, file, mtime=0) as stream:
        image.to_stream(stream)


def _case(series: Series, patient: str, header: SetHeader | None, renaming: Renaming) -> DicomCase:
    grid, notes = series.grid, [f"In {series.name}, {note}." for note in series.notes]
    if header is None:
        return DicomCase(series, patient, notes=notes)
    file = open_segmentation(path := header.path)
    file.check(grid)
    drawn = {
        number: names[0] if names else f"Segment_{number}"
        for number, names in (file.segments or {}).items()
        if number not in file.blank
    }
    numbers, given = [*drawn], [*drawn.values()]
    structures = [
        (name, tuple(numbers[at] for at in places)) for name, places in renaming.apply(given, path)
    ]
    notes += [f"In {series.name}, {note}." for note in file.notes]
    return DicomCase(series, patient, file, drawn, structures, notes)
