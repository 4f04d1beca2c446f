"""Naming the models that a user points at, and pairing their files with the reference's."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from unicodedata import normalize

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import PathLike
from nnunet_organbench.io.cases import CaseList, Inputs, Masks, locate
from nnunet_organbench.io.discovery.layouts import read_layout
from nnunet_organbench.io.discovery.sorting import two_readings
from nnunet_organbench.io.file_names import Role, match_cases, readings, role_of, without
from nnunet_organbench.io.nnunet import ensembles_in, held_out_cases, name_parts, traced
from nnunet_organbench.io.readers.formats import list_volumes, require_text_name, volume_name

# One path, several, or a table of model name and path. In a list, a pair is a name and a path.
Predictions = PathLike | Sequence[PathLike | tuple[str | None, PathLike]] | Mapping[str, PathLike]


def discover(
    reference: PathLike, predictions: Predictions, only_folds: Sequence[int] | None = None
) -> Inputs:
    """List the cases of the reference, and those of each model under the reference's names.

    Args:
        only_folds: If given, the predictions are nnU-Net model folders and only these count.
    """
    truth = find_reference(reference)
    models = name_models(predictions)
    return Inputs(
        truth, {name: find_model(name, path, truth, only_folds) for name, path in models.items()}
    )


def find_reference(path: PathLike) -> CaseList:
    """List the reference's cases."""
    return read_layout(locate(path))


def name_models(predictions: Predictions) -> dict[str, Path]:
    """Name each unnamed model after its folder, with enough of its parents to tell it apart."""
    models = list(_with_ensembles(predictions))
    unnamed = [_name_parts(path) for name, path in models if not name]
    named: dict[str, Path] = {}
    for name, path in models:
        if not name:
            parts = _name_parts(path)
            depths = (
                n for n in range(1, len(parts)) if [p[-n:] for p in unnamed].count(parts[-n:]) == 1
            )
            name = "/".join(parts[-next(depths, 1) :])
        require_text_name(name)
        if name in named:
            raise InputError(
                f"{named[name]} and {path} are both called {name!r}. Name each one, as NAME=FOLDER."
            )
        named[name] = path
    if not named:
        raise InputError("No predictions were given. Give at least one folder.")
    return named


def given_names(predictions: Predictions) -> set[str]:
    """Return the names that the user chose, and that do not come from a path."""
    return {name for name, _ in _with_ensembles(predictions) if name}


def find_images(path: PathLike, cases: Sequence[str]) -> dict[str, Path]:
    """Find CASE, nnU-Net's CASE_0000, CASE/ct or the like, for the cases that have one."""
    folder = locate(path)
    if folder.is_file() and len(cases) == 1:
        return {cases[0]: folder}
    files = _not_labels(list_volumes(folder), cases) if folder.is_dir() else {}
    renamed = match_cases(files, cases)

    def candidates(case: str) -> Iterator[Path | None]:
        yield from map(files.get, (f"{case}_0000", f"{case}_image", case, renamed.get(case, case)))
        if (own := folder if folder.name == case else folder / case).is_dir():
            yield from (file for n, file in list_volumes(own).items() if role_of(n) is Role.IMAGE)

    images = {case: file for case in cases if (file := next(filter(None, candidates(case)), None))}
    if not images:
        raise InputError(
            f"{folder} has no image of any scored case, such as {cases[0]}_0000.nii.gz. "
            "Check --images."
        )
    return images


def _not_labels(files: Mapping[str, Path], cases: Collection[str]) -> dict[str, Path]:
    images = {name: file for name, file in files.items() if not role_of(name).is_labels}
    return images or {name: file for name, file in files.items() if name in cases}


def find_model(
    model: str, path: Path, reference: CaseList, only_folds: Sequence[int] | None
) -> CaseList:
    """List the cases of one model, under the names of the reference where they match."""
    if validated := held_out_cases(model, path, reference.path, only_folds):
        return validated
    found = read_layout(path, reference)
    first = next(iter(found.cases.values()))
    if found.is_single and reference.is_single:  # one case against one, whatever their names
        found = replace(found, cases=dict.fromkeys(reference.cases, first), expected=None)
    else:
        found = _under_reference_names(found, reference)
    if (
        isinstance(first, Masks)
        and found.cases.keys().isdisjoint(reference.cases)
        and match_cases(first.files, reference.cases)
    ):
        raise InputError(
            f"{path} holds folders of label maps. Give each as a model, such as {first.place}."
        )
    return traced(model, found, reference.path)


def _under_reference_names(found: CaseList, reference: CaseList) -> CaseList:
    """Undo what a tool added to every name, unless some names are the reference's already."""
    spelling = {normalize("NFC", case): case for case in reference.cases}  # macOS splits accents
    exact = {case: name for name in found.cases if (case := spelling.get(normalize("NFC", name)))}
    ways = readings(found.cases, reference.cases)
    if not (best := exact or next(iter(ways), {})):
        return found
    for case, name in _rivals(best, ways, is_exact=bool(exact)):
        one, other = (found.maps.get(each, found.path / each) for each in (best[case], name))
        raise two_readings(found.path, f"the prediction for {case}", one, other)
    if not exact and not match_cases(found.cases, reference.cases):
        return found
    case_of = {name: case for case, name in best.items()}
    name, case = min(case_of.items())
    return replace(
        found,
        cases={case_of.get(name, name): files for name, files in found.cases.items()},
        expected=found.expected and frozenset(best),
        notes=found.notes + (f"{name} is taken for the case {case}, and so on.",) * (not exact),
    )


def _rivals(
    best: Mapping[str, str], ways: Iterable[Mapping[str, str]], *, is_exact: bool
) -> Iterator[tuple[str, str]]:
    """Yield the other names that may stand for a case. A few strays do not rival exact names."""
    taken = set(best.values())
    for way in ways:
        others = {case: name for case, name in way.items() if name not in taken}
        for case, name in others.items():
            added = "_".join(without(name, case) or ())
            is_stray = is_exact and 2 * len(others) < len(best) and not role_of(added).is_labels
            if case in best and not is_stray:
                yield case, name


def _with_ensembles(predictions: Predictions) -> Iterator[tuple[str | None, Path]]:
    """Yield each name and path. nnU-Net's `ensembles` folder holds a model in each subfolder."""
    if isinstance(predictions, Mapping):
        predictions = [(str(name), path) for name, path in predictions.items()]
    for each in [predictions] if isinstance(predictions, str | os.PathLike) else predictions:
        name, given = each if isinstance(each, tuple) else (None, each)
        if (inner := ensembles_in(path := locate(given))) is None:
            yield name, path
        else:
            yield from ((name and f"{name}/{folder.name}", folder) for folder in inner)


def _name_parts(path: Path) -> tuple[str, ...]:
    """A file goes by its name without the ending."""
    name = volume_name(path) if path.is_file() else None
    return (*path.parent.parts, name) if name else name_parts(path)
