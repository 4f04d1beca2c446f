"""Pairing folders of which some hold DICOM: by series and frame of reference, and not by name."""

import filecmp
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.cases import CaseList, Inputs
from nnunet_organbench.io.dicom.finding import Found
from nnunet_organbench.io.dicom.set_headers import SetHeader
from nnunet_organbench.io.dicom.sniffing import holds_dicom, top_files
from nnunet_organbench.io.discovery.dicom_scans import (
    Matcher,
    Scan,
    about_the_run,
    model_names,
    renamed,
    scan_paths,
    with_remarks,
)
from nnunet_organbench.io.discovery.layouts import read_layout
from nnunet_organbench.io.discovery.paths import find_model
from nnunet_organbench.io.faults import Faults
from nnunet_organbench.io.privacy import Key
from nnunet_organbench.io.readers.formats import Image, volume_name
from nnunet_organbench.io.readers.maps import is_image
from nnunet_organbench.wording import count, listing

REFERENCE = "the reference"
_PAIRED = "paired by series and frame of reference"


def pair_folders(
    reference: Path,
    models: Mapping[str, Path],
    named: Collection[str],
    images: Path | None,
    folds: Sequence[int] | None,
    key: Key,
) -> Inputs:
    """List every side's files under the neutral names of their cases.

    Args:
        named: The models that the user named. The others are named after their paths.
    """
    roots = [*dict.fromkeys((reference, *models.values()))]
    exports = [*filter(holds_dicom, roots)]
    # Among label maps, a set that lies deeper is likely to be a copy of the tool's input.
    beside = [file for root in roots if root not in exports for file in top_files(root)]
    found = scan_paths([*exports, *beside], images)
    sets, scans = _sort_sets(found, roots, exports, key)
    matcher = Matcher(scans, [*filter(None, [images]), *roots])

    def listed(root: Path, truth: CaseList | None = None, model: str = "") -> CaseList:
        if root in exports:
            return _of_sets(root, sets[root], found)
        maps = find_model(model, root, truth, folds) if truth else read_layout(root)
        if not (own := _not_copies(sets[root], truth)):
            return _of_maps(maps, scans, matcher, key)
        cases = {c: each for c, each in maps.cases.items() if any(map(_is_map, maps.paths(c)))}
        return _of_both(_of_maps(replace(maps, cases=cases), scans, matcher, key), own)

    truth = listed(reference)
    sides = {name: listed(root, truth, name) for name, root in models.items()}
    names = model_names(sides, named, scans)
    key.add_file(reference, REFERENCE, name=REFERENCE)
    for model, root in models.items():
        key.add_file(root, f"the model {names[model]}", name=names[model])
    if images:
        key.add_file(images, "the images", name="the images")
    sides = {
        names[model]: with_remarks(_with_hint(side, truth, scans), scans, is_reference=False)
        for model, side in sides.items()
    }
    pictures = _images((truth, *sides.values()), scans, images, matcher)
    truth = about_the_run(truth, found, names)
    return Inputs(with_remarks(truth, scans, is_reference=True), sides, pictures)


def _sort_sets(
    found: Found, roots: Sequence[Path], exports: Collection[Path], key: Key
) -> tuple[dict[Path, dict[str, SetHeader]], dict[str, Scan]]:
    """Return each source's set for each case, and the cases. One source may lie within another."""
    below: dict[Path, list[SetHeader]] = {root: [] for root in roots}
    for header in found.sets:
        if root := next(filter(below.__contains__, (header.path, *header.path.parents)), None):
            below[root].append(header)
    faults = Faults(e for file, e in found.broken.items() if any(map(file.is_relative_to, roots)))
    sets = {}
    scans: dict[str, Scan] = {}
    for root, headers in below.items():
        try:
            sets[root] = found.one_set_each(headers)
        except InputError as error:
            faults += str(error).splitlines()[str(error).count("\n") > 0 :]
            for header in headers:
                key.add_set(header)
        if root in exports and not headers and not faults:
            faults.append(
                f"{root} holds DICOM, but no RTSTRUCT or SEG.{_damage(found)} Give the folder of "
                "the structure sets. The images go after --images."
            )
        for case, header in sets.get(root, {}).items():
            scan = scans.setdefault(case, Scan(found.series_of(header)))
            scan.sets.append(header)
            key.add_set(header, case)
            if scan.series:
                key.add_series(scan.series)
    faults.raise_any()
    return sets, scans


def _of_sets(root: Path, sets: Mapping[str, SetHeader], found: Found) -> CaseList:
    kinds = " or ".join(sorted({each.modality for each in sets.values()}))
    others = [file for file in found.volumes if file.is_relative_to(root)]
    note = f"passed over {count(len(others), 'file')} of other formats, such as {{}}."
    return CaseList(
        root,
        f"DICOM {kinds}, {_PAIRED}",
        {case: each.path for case, each in sets.items()},
        expected=frozenset(sets) if root.is_file() else None,
        notes=tuple(map(note.format, others[:1])),
        hint=_damage(found),
    )


def _of_maps(maps: CaseList, scans: Mapping[str, Scan], matcher: Matcher, key: Key) -> CaseList:
    """Name label maps after their scans."""
    names: dict[str, str] = {}
    owners: dict[str, str] = {}
    ways: dict[str, None] = {}
    faults = Faults()
    for name in maps.cases:
        files = maps.paths(name)
        with faults.noting():
            case, way = matcher.match(name, files)
            if not case and maps.is_single and len(scans) == 1:
                case, way = next(iter(scans)), "being the only case"
            if case and owners.setdefault(case, name) != name:
                first = maps.paths(owners[case])[0]
                raise InputError(f"{first} and {files[0]} both seem to be {case}. Move one away.")
            labels = [key.add_file(file, "labels", case or "none") for file in files]
            names[name] = case or labels[0]
            if case:
                ways[way] = None
    faults.raise_any()
    layout = f"{maps.layout}, paired with the DICOM files by {listing(ways) or 'nothing'}"
    hint = (
        " Label maps are paired with DICOM files by the case's name, the patient's id or the name "
        "of their folder, or else by their grid."
    )
    return replace(renamed(maps, names), layout=layout, hint=maps.hint + hint)


def _not_copies(sets: Mapping[str, SetHeader], truth: CaseList | None) -> dict[str, Path]:
    """The reference's own set must not stand in for a label map that a model lacks."""
    truths = truth.maps if truth else {}
    return {
        case: each.path
        for case, each in sets.items()
        if not (case in truths and filecmp.cmp(truths[case], each.path, shallow=False))
    }


def _is_map(path: Path) -> bool:
    return path.is_file() and not is_image(path)


def _of_both(maps: CaseList, sets: Mapping[str, Path]) -> CaseList:
    """Add the sets of the cases that have no label map."""
    notes, layout = maps.notes, maps.layout
    if twice := sorted(sets.keys() & maps.cases.keys()):
        cases = f"{count(len(twice), 'case')} ({listing(twice, 3)})"
        notes += (f"in {cases}, the label map was scored, and not the structure set beside it.",)
    if len(twice) < len(sets):
        layout = f"DICOM, {_PAIRED}" + f"; and {layout}" * bool(maps.cases)
    return replace(maps, cases={**sets, **maps.cases}, notes=notes, layout=layout, expected=None)


def _images(
    sides: Sequence[CaseList], scans: Mapping[str, Scan], images: Path | None, matcher: Matcher
) -> dict[str, Image]:
    """If DICOM images were given, contours that belong to none of them are not placed at all."""
    is_dicom = bool(images and holds_dicom(images))
    others = matcher.images(images) if images and not is_dicom else {}
    maps = {c for side in sides for c in side.cases if any(map(volume_name, side.paths(c)))}
    return {
        case: image
        for case, scan in scans.items()
        if (image := scan.image(others.get(case), has_grid=case in maps and not is_dicom))
    }


def _with_hint(model: CaseList, truth: CaseList, scans: Mapping[str, Scan]) -> CaseList:
    """Say why a set is not paired with the reference of the same patient."""
    lacking = {
        scans[case].patients[0].id: case
        for case in truth.cases.keys() - model.cases.keys()
        if case in scans
    }
    for case in sorted(model.cases.keys() & scans.keys() - truth.cases.keys()):
        if other := lacking.get(scans[case].patients[0].id):
            frames = {scans[each].sets[0].frame for each in (case, other)}
            cause = "in another frame of reference" if len(frames) > 1 else "on another series"
            hint = f" Its {case} is the same patient as {other}, but it was drawn {cause}."
            return replace(model, hint=model.hint + hint)
    return model


def _damage(found: Found) -> str:
    return "".join(f" The search {note}" for note in found.notes)
