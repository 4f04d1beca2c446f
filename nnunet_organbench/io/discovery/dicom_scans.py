"""The scans of a cohort with DICOM in it, and which scan a file of another format belongs to."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count as numbers
from itertools import filterfalse
from pathlib import Path

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.cases import CaseList
from nnunet_organbench.io.dicom.finding import Found, find_dicom
from nnunet_organbench.io.dicom.patients import Patient
from nnunet_organbench.io.dicom.series import Series
from nnunet_organbench.io.dicom.set_headers import RTSTRUCT, SetHeader
from nnunet_organbench.io.dicom.sniffing import holds_dicom, levels
from nnunet_organbench.io.file_names import Role, Words, owner, role_of, runs_of_words, words
from nnunet_organbench.io.grids import Grid
from nnunet_organbench.io.readers.formats import Image, volume_name
from nnunet_organbench.io.readers.volume import Volume
from nnunet_organbench.io.structures import case_grid, open_segmentation
from nnunet_organbench.wording import count, listing

_BY_PATH = "the name of a DICOM file or folder"


@dataclass
class Scan:
    """One case: its series if that was found, and the sets of every source on it."""

    series: Series | None
    sets: list[SetHeader] = field(default_factory=list)

    @property
    def patients(self) -> list[Patient]:
        """As each of its files has them."""
        return [*dict.fromkeys(each.patient for each in (self.series, *self.sets) if each)]

    def image(self, other: Path | None, *, has_grid: bool) -> Image | None:
        """Return the series, or else the `other` image. A fault waits until the case is scored.

        Args:
            has_grid: Whether a label map of the case gives a grid for the contours.
        """
        if self.series:
            return self.series.volume
        contours = [each for each in self.sets if each.modality == RTSTRUCT]
        if len({each.frame for each in self.sets}) < 2 and (other or has_grid or not contours):
            return other

        def refuse() -> Volume:
            for each in self.sets:
                each.require_frame(self.sets[0].frame, self.sets[0].path)
            raise InputError(
                f"The images of {(contours or self.sets)[0].path} were not found: no series has "
                "the UID that it refers to, or is in its frame of reference. Contours need their "
                "images. Give the folder of those with --images."
            )

        return refuse


def scan_paths(paths: Iterable[Path], images: Path | None) -> Found:
    """Find the DICOM files. Of copies of a series, that in `images` counts, or else the first."""
    given = [images if images.is_dir() else images.parent] if images and holds_dicom(images) else []
    roots = [*given, *paths]
    found, places = find_dicom(*roots), {root: n for n, root in reversed([*enumerate(roots)])}
    for series in found.series.values():
        first = series.found[0]
        above = (first if isinstance(first, Path) else first.path).parents
        if root := min(filter(places.__contains__, above), key=places.__getitem__, default=None):
            series.keep_below(root)
        if root in given:
            found.preferred.add(series.uid)
    return found


class Matcher:
    """Finds the scan of a label map or an image, which has no UID to go by."""

    def __init__(self, scans: Mapping[str, Scan], roots: Sequence[Path]) -> None:
        self._scans = scans
        self._names: dict[str, dict[Words, set[str]]] = defaultdict(lambda: defaultdict(set))
        owners: dict[Words, set[str]] = defaultdict(set)
        for case, scan in scans.items():
            for name in (case, *([scan.series.uid] if scan.series else [])):
                self._names["their case's name"][words(name)].add(case)
            for patient in scan.patients:
                self._names["the patient's id"][words(patient.id)].add(case)
            places = [each.path.with_suffix("") for each in scan.sets]
            places += [scan.series.place] if scan.series else []
            parts = (part for place in places for part in _parts_below(place, roots))
            for part in (part for part in parts if {*owner(part)} - {*Role.IMAGE.value}):
                self._names[_BY_PATH][words(part)].add(case)
                owners[words(part)].add(scan.patients[0].id)
        for common in (part for part, ids in owners.items() if len(ids) > 1):  # such as RS
            del self._names[_BY_PATH][common]

    def match(self, name: str, files: Sequence[Path]) -> tuple[str | None, str]:
        """Return the case of these files, which go by `name`, and what it was found by."""
        spans = sorted(runs_of_words(name), key=len, reverse=True)
        hits = ((known[s], way) for way, known in self._names.items() for s in spans if s in known)
        cases, way = next(hits, (set(), "their grids"))
        if len(cases) != 1 and (fitting := self._on_grid(files)):
            cases = cases & fitting if cases else fitting
        if len(cases) > 1:
            raise InputError(
                f"{files[0]} may belong to {listing(sorted(cases), 3)}. Name it after its case, or "
                "after the patient's id if that patient has one scan."
            )
        return next(iter(cases), None), way

    def images(self, folder: Path) -> dict[str, Path]:
        """Return the images of other formats in a folder, by case."""
        images: dict[str, Path] = {}
        for file in (file for level in levels(folder) for file in level):
            if (stem := volume_name(file)) and not role_of(stem).is_labels:
                name = "/".join([*file.parent.parts[len(folder.parts) :], stem])
                only = [*self._scans] if folder.is_file() and len(self._scans) == 1 else [None]
                if case := only[0] or self.match(name, [file])[0]:
                    images.setdefault(case, file)
        return images

    def _on_grid(self, files: Sequence[Path]) -> set[str]:
        fitting = set()
        first = filter(volume_name, files[:1] if self._by_size else ())
        if grid := case_grid([*map(open_segmentation, first)]):
            for case, other in self._by_size.get(grid.size, ()):
                with suppress(InputError):
                    grid.turn_to(other)
                    fitting.add(case)
        return fitting

    @cached_property
    def _by_size(self) -> dict[int, list[tuple[str, Grid]]]:
        grids: dict[int, list[tuple[str, Grid]]] = defaultdict(list)
        for case, scan in self._scans.items():
            with suppress(InputError):  # said if the case is scored
                if scan.series:
                    grids[scan.series.grid.size].append((case, scan.series.grid))
        return grids


def renamed(side: CaseList, names: Mapping[str, str]) -> CaseList:
    """Give the cases of the reference or a model other names."""
    return replace(
        side,
        cases={names.get(case, case): files for case, files in side.cases.items()},
        expected=side.expected and frozenset(names.get(case, case) for case in side.expected),
        folds={names.get(case, case): fold for case, fold in side.folds.items()},
        # That note has the files' own names.
        notes=tuple(note for note in side.notes if not (names and "taken for the case" in note)),
    )


def with_remarks(side: CaseList, scans: Mapping[str, Scan], *, is_reference: bool) -> CaseList:
    """Say where a side's sets were not simply laid on the series that they refer to."""
    notes: dict[str, list[str]] = defaultdict(list)
    stale = []
    for case, scan in ((case, scans[case]) for case in side.cases if case in scans):
        own = [each for each in scan.sets if each.path in side.paths(case)]
        if own and not scan.series:
            notes["there are no DICOM images, so the grid is that of the other files"].append(case)
        elif scan.series and any(e.series and scan.series.uid not in e.series for e in own):
            stale.append(case)
        with suppress(InputError):
            for note in scan.series.notes if scan.series and is_reference else ():
                notes[note].append(case)
    found = [f"in {count(len(c), 'case')} ({listing(c, 3)}), {note}." for note, c in notes.items()]
    finding = (
        f"In {side}, the structure sets of {count(len(stale), 'case')} ({listing(stale, 3)}) "
        "refer to another series than the one that was used. That one is in their frame of "
        "reference, so they were placed by position. Check that it is the right scan."
    )
    findings = (*side.findings, *[finding] * bool(stale))
    return replace(side, notes=(*side.notes, *found), findings=findings)


def model_names(
    models: Mapping[str, CaseList], named: Collection[str], scans: Mapping[str, Scan]
) -> dict[str, str]:
    """Keep the names that the user chose, and those of folders that hold several patients."""
    spare = filterfalse(models.__contains__, map("model_{}".format, numbers(1)))
    names = {}
    for name, side in models.items():
        patients = [p for case in side.cases if case in scans for p in scans[case].patients[:1]]
        is_safe = len({each.id or each.name for each in patients}) > 1
        is_safe = is_safe and all(each.hide(name) == name for each in patients)
        names[name] = name if name in named or is_safe else next(spare)
    return names


def about_the_run(truth: CaseList, found: Found, names: Mapping[str, str]) -> CaseList:
    """Add to the reference what holds for no one source: damaged files, and renamed models."""
    unnamed = [new for old, new in names.items() if new != old]
    note = (
        f"the name of a model's path may identify a patient, so {listing(unnamed)} "
        f"{'stand' if unnamed[1:] else 'stands'} in for it. Write NAME=PATH to name a model."
    )
    return replace(
        truth,
        notes=(*truth.notes, *[note] * bool(unnamed)),
        findings=(*truth.findings, *(f"The search for DICOM files {n}" for n in found.notes)),
    )


def _parts_below(path: Path, roots: Sequence[Path]) -> tuple[str, ...]:
    root = next((root for root in roots if path.is_relative_to(root)), path.parent)
    return path.relative_to(root).parts
