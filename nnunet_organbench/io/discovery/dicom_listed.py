"""Cases that already have names, some of whose files or images are DICOM."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache
from pathlib import Path

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.cases import CaseList, Inputs, Masks
from nnunet_organbench.io.dicom.finding import Found, find_dicom
from nnunet_organbench.io.dicom.patients import case_name
from nnunet_organbench.io.dicom.set_headers import SetHeader
from nnunet_organbench.io.dicom.sniffing import holds_dicom
from nnunet_organbench.io.discovery.dicom_scans import (
    Matcher,
    Scan,
    about_the_run,
    model_names,
    renamed,
    scan_paths,
    with_remarks,
)
from nnunet_organbench.io.discovery.paths import find_images
from nnunet_organbench.io.faults import Faults
from nnunet_organbench.io.privacy import Key
from nnunet_organbench.io.readers.formats import Image
from nnunet_organbench.wording import count


def bind_listed(inputs: Inputs, named: Collection[str], images: Path | None, key: Key) -> Inputs:
    """Find each case's series. A case keeps its name, unless that has a patient's details in it.

    Args:
        named: The models that the user named. The others are named after their paths.
    """
    sides = [inputs.reference, *inputs.models.values()]
    listed = {case: path for case, path in inputs.images.items() if isinstance(path, Path)}
    own, search = {case for case, path in listed.items() if holds_dicom(path)}, cache(find_dicom)
    paths = [p for side in sides for case in side.cases for p in side.paths(case) if holds_dicom(p)]
    found = scan_paths(paths, images)
    headers = {each.path: each for each in found.sets}
    sides = [_with_sets(side, found) for side in sides]
    matcher = Matcher(
        {each.name: Scan(each) for each in found.series.values()}, [*filter(None, [images])]
    )
    by_name = {each.name: each for each in found.series.values()}
    are_dicom = bool(images and holds_dicom(images))
    if images and not are_dicom:
        listed |= find_images(images, [*sides[0].cases])
    scans: dict[str, Scan] = {}
    names: dict[str, str] = {}
    pictures: dict[str, Image] = {}
    faults = Faults()
    for case in dict.fromkeys(case for side in sides for case in side.cases):
        files = [path for side in sides if case in side.cases for path in side.paths(case)]
        scan = scans[case] = Scan(None, [headers[path] for path in files if path in headers])
        with faults.noting():
            if case in own:
                scan = scans[case] = _listed_scan(listed[case], scan.sets, search)
            elif scan.sets:
                scan.series = next(filter(None, map(found.series_of, scan.sets)), None)
            elif case not in listed:
                scan.series = by_name.get(matcher.match(case, files)[0] or "")
        uids = [each.uid for each in (scan.series, *scan.sets) if each] or sorted(found.series)
        patients = scan.patients or {each.patient for each in found.series.values()}
        if any(each.hide(case) != case for each in patients):
            names[case] = case_name(f"{uids[0]} {case}")
        name = names.get(case, case)
        for header in scan.sets:
            key.add_set(header, name)
        for path in (path for path in files if path not in headers):
            key.add_file(path, "labels", name)
        if scan.series:
            key.add_series(scan.series, name)
        has_grid = len(scan.sets) < len(files) and not are_dicom
        if picture := scan.image(listed.get(case), has_grid=has_grid):
            pictures[name] = picture
    if images and not pictures:
        faults.append(f"{images} has no series of any scored case. Check --images.")
    faults.raise_any()
    scans = {names.get(case, case): scan for case, scan in scans.items()}
    truth, *models = (
        with_remarks(renamed(side, names), scans, is_reference=side is sides[0]) for side in sides
    )
    called = model_names(dict(zip(inputs.models, models, strict=True)), named, scans)
    for model, side in zip(called.values(), models, strict=True):
        key.add_file(side.path, f"the model {model}")
    by_model = dict(zip(called.values(), models, strict=True))
    return Inputs(about_the_run(truth, found, called), by_model, pictures)


def _with_sets(side: CaseList, found: Found) -> CaseList:
    """Put a folder's one structure set in the place of the folder."""
    cases = dict(side.cases)
    for case, each in side.cases.items():
        if isinstance(each, Masks) and not each.files and holds_dicom(folder := Path(each.place)):
            sets = found.one_set_each(s for s in found.sets if s.path.is_relative_to(folder))
            if len(sets) != 1:
                raise InputError(
                    f"{folder} has structure sets for {count(len(sets), 'scan')}. List one file."
                )
            cases[case] = next(iter(sets.values())).path
    return replace(side, cases=cases)


def _listed_scan(image: Path, sets: list[SetHeader], search: Callable[[Path], Found]) -> Scan:
    """Return the series that a row stands for: that of its file, or the right one in its folder."""
    found = search(image if image.is_dir() else image.parent)
    series = [*found.series.values()]
    if image.is_file():
        series = [found.series[uid] for uid in search(image).series if uid in found.series]
    elif len(series) > 1:
        series = [*filter(None, map(found.series_of, sets[:1]))] or series
    if len(series) != 1:
        raise InputError(
            f"{image} has {len(series)} image series. List a folder with one, or one of its files."
        )
    return Scan(series[0], sets)
