"""`organbench convert rtstruct` and `seg`: label maps or masks as DICOM files of their series."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from nnunet_organbench.datasets.dicom import Converted
from nnunet_organbench.errors import InputError
from nnunet_organbench.files import PathLike, user_path
from nnunet_organbench.io.cases import CaseList, Inputs, locate
from nnunet_organbench.io.dicom.finding import find_dicom
from nnunet_organbench.io.dicom.series import Series
from nnunet_organbench.io.dicom.writing.saving import check_names, file_name, save_structures
from nnunet_organbench.io.discovery.paths import find_reference
from nnunet_organbench.io.faults import Faults
from nnunet_organbench.io.labels import LabelChoice
from nnunet_organbench.io.naming.name_map import NamesChoice
from nnunet_organbench.io.naming.named_cases import NamedCases, name_cases
from nnunet_organbench.io.privacy import Key
from nnunet_organbench.io.structures import NamedFile, joined
from nnunet_organbench.io.written import Written
from nnunet_organbench.processes import check_workers, for_each
from nnunet_organbench.wording import count, listing

_NEUTRAL = re.compile(r"case_[0-9a-f]{10}(?![0-9a-f])")


@dataclass(frozen=True)
class _Case:
    """`organs` has the parts of each structure, by the name that it gets in DICOM."""

    series: Series
    files: Sequence[NamedFile]
    organs: Mapping[str, Sequence[str]]

    @property
    def path(self) -> Path:
        return self.files[0].file.path


def convert_to_dicom(
    source: PathLike,
    out: PathLike,
    *,
    images: PathLike,
    format: str = "rtstruct",
    labels: LabelChoice | None = None,
    names: NamesChoice | None = None,
    workers: int | None = None,
) -> Converted:
    """Write each case's structures as a DICOM file that belongs to the case's series.

    Args:
        source: A label map, a folder of them, or a folder of masks for one case or for each.
        out: Gets `CASE.rtstruct.dcm` or `CASE.seg.dcm`.
        images: A folder that holds the DICOM series, in any nesting.
        format: `rtstruct` or `seg`.
        labels: What the ids mean. Default: the files' own names or `dataset.json`.
        names: A file or dictionary that renames, joins or leaves out structures.
        workers: Threads. Default: the cores this process may use.

    Raises:
        InputError: With every faulty file. Nothing is written if a case has no one series.
    """
    check_workers(workers)
    check_names(format, [])
    folder, roots = user_path(out).absolute(), [locate(source), locate(images)]
    with Key(folder) as key:
        key.cover(*roots)
        listed = find_reference(source)
        sides = _named(listed, labels, names)
        found = find_dicom(roots[1])
        if not found.series:
            raise InputError(f"{roots[1]} holds no DICOM images. Check --images.")
        cases = _paired(sides, [*found.series.values()], key)
        for case in cases.values():
            check_names(format, [*case.organs])
        written = Written(folder)
        written.require_ours(file_name(name, format) for name in cases)
        written.remove_leftovers(file_name(name, format) for name in cases)

        def write(case: _Case) -> None:
            grid = case.series.grid
            read = joined(grid, [each.read(grid) for each in case.files])
            voxels = {name: read.parts(members) for name, members in case.organs.items()}
            save = partial(save_structures, format, case.series, voxels)
            written.write(file_name(case.series.name, format), save)

        for_each(write, [*cases.values()], "Converting", workers=workers)
        said = [*listed.notes, *(note for side in sides for note in (*side.notes, *side.findings))]
        notes = [
            f"Read {count(len(cases), 'case')} ({listed.layout}), named by {sides[0].naming}.",
            *(f"The source: {note}" for note in dict.fromkeys(said)),
            *(f"The images: {note}" for note in found.notes),
            *(
                f"{case.path} was paired with {name}, the only series on its grid."
                for name, case in cases.items()
                if name not in str(case.path)
            ),
        ]
        return Converted(folder, (*cases,), (*map(key.hide, notes), key.note))


def _named(
    listed: CaseList, labels: LabelChoice | None, names: NamesChoice | None
) -> list[NamedCases]:
    """Name the structures. Folders of masks are taken one by one, as each may have other organs."""
    alone = [replace(listed, cases={case: masks}) for case, masks in listed.cases.items()]
    faults = Faults()
    sides = [
        name_cases(Inputs(each, {}), each.cases, labels, None, faults, names)[0]
        for each in ([listed] if listed.maps else alone)
    ]
    faults.raise_any()
    for side in sides:
        if not side.vocabulary:
            raise InputError(f"The ids in {listed} have no names. Give their set with --labels.")
    return sides


def _paired(sides: Sequence[NamedCases], series: Sequence[Series], key: Key) -> dict[str, _Case]:
    cases: dict[str, _Case] = {}
    faults = Faults()
    for side in sides:
        organs = {side.spellings.get(organ, organ): own for organ, own in side.members.items()}
        for name, files in side.files.items():
            with faults.noting():
                case = _Case(_series_of(name, files, series, key), files, organs)
                key.add_series(case.series)
                key.add_file(case.path, "label map or mask", case.series.name)
                if (other := cases.setdefault(case.series.name, case)) is not case:
                    raise InputError(
                        f"{other.path} and {case.path} both fit {case.series.name}. Convert them "
                        "one by one, each with its own images."
                    )
    faults.raise_any()
    return cases


def _series_of(case: str, files: Sequence[NamedFile], series: Sequence[Series], key: Key) -> Series:
    """Go by the neutral name that our commands give a series, or else by the grid."""
    path = files[0].file.path
    if neutral := _NEUTRAL.search(case):
        series = [each for each in series if each.name == neutral[0]]
        if not series:
            raise InputError(f"The series of {path}, {neutral[0]}, is not in --images. Add it.")
    if len(series) == 1:
        return _checked(series[0], files)
    fitting = []
    for each in series:
        with suppress(InputError):
            fitting.append(_checked(each, files))
    if len(fitting) > 1:
        for each in fitting:
            key.add_series(each)
        raise InputError(
            f"{path} fits {listing(each.name for each in fitting)}, which share a grid. Convert it "
            "alone, and give only its own series as --images."
        )
    if not fitting:
        raise InputError(
            f"{path} is on the grid of no series in --images. Give only its own series to see how "
            "they differ."
        )
    return fitting[0]


def _checked(series: Series, files: Sequence[NamedFile]) -> Series:
    for each in files:
        each.file.check(series.grid)
    return series
