"""An nnU-Net data set from DICOM cases: one label map for each, and the patients as groups."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from nnunet_organbench.datasets.dicom_cases import DicomCase, save_nifti
from nnunet_organbench.datasets.layout import ct_description
from nnunet_organbench.errors import InputError
from nnunet_organbench.io.faults import Faults
from nnunet_organbench.io.labels import is_background, organ_key
from nnunet_organbench.io.naming.name_map import Reading, Renaming
from nnunet_organbench.io.written import Written
from nnunet_organbench.processes import for_each
from nnunet_organbench.wording import count, listing
from nnunet_organbench.workspace import dataset_names, dataset_prefix, nnunet_folder

MISSING = ("stop", "skip", "background")
_DESCRIPTION, _GROUPS = "dataset.json", "groups.csv"
_ALL = 10**6  # as a limit on the length of a list


def dataset_folder(dataset: int | str) -> Path:
    """Return the folder in `nnUNet_raw` for this number or name, unless another set has it."""
    name = dataset_prefix(dataset) + (str(dataset).partition("_")[2] or "DICOM")
    if others := [other for other in dataset_names(dataset) if other != name]:
        raise InputError(f"{others[0]} already has this number. Choose another with -d.")
    return nnunet_folder("raw") / name


def write_dataset(
    folder: Path,
    found: Sequence[DicomCase],
    renaming: Renaming,
    missing: str,
    faults: Faults,
    workers: int | None,
) -> tuple[list[DicomCase], list[str]]:
    """Write the cases that have structures. Return those cases, and the notes."""
    drawn = [case for case in found if case.file]
    if not drawn:
        faults.raise_any()
        raise InputError("No series has an RTSTRUCT or SEG, so there are no labels to train on.")
    organs = _organs(renaming, drawn)
    numbers = {}
    for case in drawn:
        with faults.noting():
            numbers[case.series.name] = _numbers(case, organs)
    faults.raise_any()
    notes = [f"Labels: {', '.join(f'{n} {organ}' for n, organ in enumerate(organs, 1))}."]
    readings = {
        case.series.name: [
            (organ, [case.given[n] for n in own])
            for organ, own in numbers[case.series.name].items()
        ]
        for case in drawn
    }
    if bare := [case.series.name for case in found if not case.file]:
        notes.append(f"These series have no structures, and are left out: {listing(bare)}.")
    lacking, said = _lacking(readings, renaming, organs, missing)
    notes += said
    cases = [case for case in drawn if missing != "skip" or case.series.name not in lacking]
    modality = _modality(cases)

    written = Written(folder, "Choose another number with -d")
    _make_room(written, cases)
    covered = for_each(
        lambda case: _write_case(written, case, organs, numbers[case.series.name]),
        cases,
        "Converting",
        workers=workers,
    )
    groups = {case.series.name: case.patient for case in cases}
    rows = "".join(f"{name},{group}\n" for name, group in groups.items())
    written.write_bytes(_GROUPS, f"case,group\n{rows}".encode())
    description = ct_description(dict(enumerate(organs, 1)), len(cases))
    written.write_json(_DESCRIPTION, description | {"channel_names": {"0": modality}})
    notes += _overlaps(sum(covered, Counter()))
    patients = count(len({*groups.values()}), "patient")
    return cases, [*notes, f"The cases are of {patients}. {_GROUPS} keeps each in one fold."]


def _organs(renaming: Renaming, cases: Sequence[DicomCase]) -> list[str]:
    organs = [organ for organ, names in renaming.organs.items() if names]
    if not organs:
        times = Counter(name for case in cases for name in dict.fromkeys(case.given.values()))
        raise InputError(
            "A data set needs --names, to say which structures to train on. Write a line such as "
            'SpinalCord = "Myelon" for each. Where they overlap, the later line wins. The cases '
            f"have: {listing((f'{name} ({n})' for name, n in times.most_common()), 100)}."
        )
    if reserved := [organ for organ in organs if is_background(organ) or organ == "ignore"]:
        raise InputError(f"{renaming.file}: {reserved[0]} is not an organ to nnU-Net. Rename it.")
    return organs


def _numbers(case: DicomCase, organs: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """Return the numbers of each organ that a case has."""
    numbers = {}
    for organ in organs:
        same = [each for each in case.structures if organ_key(each[0]) == organ_key(organ)]
        if len(same) > 1:
            raise InputError(
                f"{case.series.name} has {listing(name for name, _ in same)} for {organ}. Say "
                "which is meant in --names."
            )
        if same:
            numbers[organ] = same[0][1]
    return numbers


def _lacking(
    cases: Mapping[str, Sequence[Reading]], renaming: Renaming, organs: Sequence[str], missing: str
) -> tuple[set[str], list[str]]:
    """Return the cases that lack an organ, and the notes.

    What nobody drew would be learnt as background, so the user must choose.
    """
    absent = {organ: [c for c, own in cases.items() if organ not in dict(own)] for organ in organs}
    if never := [organ for organ, lacking in absent.items() if len(lacking) == len(cases)]:
        raise InputError(f"No case has {listing(never, _ALL)}. Check the lines in --names.")
    absent |= {f"A part of {organ}": half for organ, half in renaming.halves(cases).items()}
    facts = [f"{what} is not drawn in {listing(where)}." for what, where in absent.items() if where]
    if facts and missing == "stop":
        advice = (
            "Add their other names to --names, or leave those cases out with --missing skip. If "
            "the organs are not in those scans, give --missing background."
        )
        raise InputError("\n".join([*facts, advice]))
    result = "Those cases are left out." if missing == "skip" else "There it is background."
    return set[str]().union(*absent.values()), [f"{fact} {result}" for fact in facts]


def _modality(cases: Sequence[DicomCase]) -> str:
    times = Counter(case.series.modality for case in cases)
    if not times:
        raise InputError("No case has every organ. List fewer organs in --names.")
    if len(times) > 1:
        kinds = listing(f"{modality} ({count(n, 'case')})" for modality, n in times.items())
        raise InputError(f"The images are {kinds}. Make a data set of each kind.")
    return next(iter(times))


def _make_room(written: Written, cases: Sequence[DicomCase]) -> None:
    """Check that nothing is lost or mixed in. A set is unfinished while it has no description."""
    images, labels = zip(*map(_files, cases), strict=True)
    present = {f"{file.parent.name}/{file.name}" for file in written.folder.glob("*Tr/[!.]*")}
    if others := sorted(present - {*images, *labels}):
        raise InputError(
            f"{written.folder} holds other cases: {listing(others, 3)}. {written.advice}, or move "
            "those files away."
        )
    written.require_ours([*images, *labels, _GROUPS, _DESCRIPTION])
    written.remove_leftovers([*images, *labels])
    written.remove([_DESCRIPTION])


def _files(case: DicomCase) -> tuple[str, str]:
    return f"imagesTr/{case.series.name}_0000.nii.gz", f"labelsTr/{case.series.name}.nii.gz"


def _write_case(
    written: Written, case: DicomCase, organs: Sequence[str], numbers: Mapping[str, Sequence[int]]
) -> Counter[tuple[str, str]]:
    """Paint the organs in order. Return how many voxels of each one a later one took."""
    grid, covered, left = case.series.grid, Counter[tuple[str, str]](), dict[str, int]()
    labels = np.zeros(grid.shape, np.min_scalar_type(len(organs)), order="F")
    for organ, parts in case.read(numbers).items():
        box, inside = case.crop(parts)
        under = np.bincount(labels[box][inside])
        for label in np.flatnonzero(under[1:]).tolist():
            covered[organs[label], organ] += int(under[label + 1])
            left[organs[label]] -= int(under[label + 1])
        np.copyto(labels[box], organs.index(organ) + 1, where=inside)
        left[organ] = int(under.sum())
    if lost := [(under, over) for under, over in covered if not left[under]]:
        raise InputError(
            f"In {case.series.name}, {lost[0][1]} and the other later organs cover all of "
            f"{lost[0][0]}. Put {lost[0][0]} after them in --names."
        )
    image, label_map = _files(case)
    case.write_image(written, image)
    written.write(label_map, partial(save_nifti, labels, grid))
    return covered


def _overlaps(covered: Counter[tuple[str, str]]) -> Iterator[str]:
    if covered:
        pairs = (f"{over} took {n:,} from {under}" for (under, over), n in covered.most_common())
        yield f"Where organs overlap, the later label wins. In voxels: {listing(pairs)}."
