"""`organbench convert dicom`: a clinic's export as NIfTI images and masks, or as a data set."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from nnunet_organbench.datasets.dicom_cases import DicomCase, find_cases, save_nifti
from nnunet_organbench.datasets.dicom_training import MISSING, dataset_folder, write_dataset
from nnunet_organbench.errors import InputError, unknown_choice
from nnunet_organbench.files import PathLike, user_path
from nnunet_organbench.io.cases import locate
from nnunet_organbench.io.faults import Faults
from nnunet_organbench.io.naming.name_map import REFERENCE, NamesChoice, load_name_map
from nnunet_organbench.io.privacy import Key
from nnunet_organbench.io.written import Written
from nnunet_organbench.processes import check_workers, for_each
from nnunet_organbench.wording import count, listing


@dataclass(frozen=True)
class Converted:
    """What a conversion wrote.

    Attributes:
        cases: Their neutral names.
        notes: How the input was read, and where the key to the names is.
    """

    folder: Path
    cases: tuple[str, ...]
    notes: tuple[str, ...]


def convert_dicom(
    source: PathLike,
    out: PathLike | None = None,
    *,
    dataset: int | str | None = None,
    names: NamesChoice | None = None,
    images: PathLike | None = None,
    missing: str = MISSING[0],
    workers: int | None = None,
) -> Converted:
    """Write DICOM series with their RTSTRUCT or SEG files as NIfTI, under neutral case names.

    Args:
        source: A folder of DICOM files, in any nesting, or one RTSTRUCT or SEG file.
        out: Gets `images/CASE_0000.nii.gz` and `masks/CASE/ORGAN.nii.gz`.
        dataset: The number of an nnU-Net data set to write to `nnUNet_raw`. If `out` is given too,
            both are written, and the data set is returned.
        names: A file or dictionary of names. A data set has its organs, in its order.
        images: The series' folder, if they are not in `source`.
        missing: For a data set's case that lacks an organ: `stop`, `skip` or `background`.
        workers: Threads. Default: the cores this process may use.

    Raises:
        InputError: With every faulty case. `out` gets the other cases; a data set gets none.
    """
    check_workers(workers)
    if missing not in MISSING:
        raise InputError(unknown_choice("choice for --missing", missing, MISSING))
    if out is None and dataset is None:
        raise InputError("Give a folder for the images and masks, or -d N for an nnU-Net data set.")
    target = None if dataset is None else dataset_folder(dataset)
    folder = target or user_path(out or "").absolute()
    name_map = load_name_map(names)
    renaming, faults = name_map.of(REFERENCE), Faults()
    roots = [locate(path) for path in (source, images) if path is not None]
    with Key(folder) as key:
        key.cover(*roots)
        cases, notes = find_cases(roots, renaming, key, faults)
        if others := name_map.others([REFERENCE]):
            notes.append(f"Of {name_map.file}, these tables are not used: {listing(others)}.")
        if out is not None:
            notes += _write_masks(user_path(out).absolute(), cases, faults, workers)
        if target:
            cases, said = write_dataset(target, cases, renaming, missing, faults, workers)
            notes += said
        faults.raise_any()
        notes += dict.fromkeys(note for case in cases for note in case.notes)
        return Converted(
            folder, tuple(case.series.name for case in cases), (*map(key.hide, notes), key.note)
        )


def _write_masks(
    out: Path, cases: Sequence[DicomCase], faults: Faults, workers: int | None
) -> list[str]:
    written = Written(out)
    earlier = [*written.records()]

    def write(case: DicomCase) -> None:
        image, folder = f"images/{case.series.name}_0000.nii.gz", f"masks/{case.series.name}/"
        numbers = _by_file_name(case)
        files = {name: f"{folder}{name}.nii.gz" for name in numbers}
        stale = {name for name in earlier if name.startswith(folder)} - {*files.values()}
        written.require_ours([*files.values(), *stale])
        written.remove_leftovers([image, *files.values()])
        case.write_image(written, image)
        for name, parts in case.read(numbers).items():
            box, inside = case.crop(parts)
            mask = np.zeros(case.series.grid.shape, np.uint8, order="F")
            mask[box] = inside
            written.write(files[name], partial(save_nifti, mask, case.series.grid))
        written.remove(stale if case.file else ())

    written.require_ours([])
    with faults.noting():
        for_each(write, cases, "Converting", workers=workers)
    if faults and cases:
        faults.append(f"The cases that are not named here are in {out}.")
    bare = [case.series.name for case in cases if not case.structures]
    return [f"No structures are drawn on {count(len(bare), 'case')}: {listing(bare)}."] * bool(bare)


def _by_file_name(case: DicomCase) -> dict[str, tuple[int, ...]]:
    """Give each structure a name that is safe on any file system, and unlike the others there."""
    numbers, first = {}, dict[str, str]()
    for name, own in case.structures:
        safe = re.sub(r"[^\w+~^ .-]|^[ .]", "_", name)[:100]
        if (folded := safe.casefold()) in first:
            raise InputError(
                f"{case.series.name} has the structures {first[folded]} and {name}, which would "
                "get the same file. Rename one, or leave it out with --names."
            )
        numbers[safe], first[folded] = own, name
    return numbers
