"""Each model's name and predictions, and which of the reference's cases they stand for."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from unicodedata import normalize

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import PathLike
from nnunet_organbench.io.readers.formats import volume_name
from nnunet_organbench.io.readers.maps import list_volumes
from nnunet_organbench.scoring.naming import match_cases
from nnunet_organbench.scoring.nnunet_folders import FOLD, find_folds
from nnunet_organbench.scoring.sources import Source, find_cases, locate

Predictions = PathLike | Sequence[PathLike] | Mapping[str, PathLike]


def name_models(given: Iterable[tuple[str | None, PathLike]]) -> dict[str, Path]:
    """Name each unnamed model after its folder, with enough of its parents to tell it apart."""
    models = [(name, locate(path)) for name, path in given]
    unnamed = [_name_parts(path) for name, path in models if not name]
    named: dict[str, Path] = {}
    for name, path in models:
        if not name:
            parts = _name_parts(path)
            depths = (
                n for n in range(1, len(parts)) if [p[-n:] for p in unnamed].count(parts[-n:]) == 1
            )
            name = "/".join(parts[-next(depths, 1) :])
        if name in named:
            raise InputError(
                f"{named[name]} and {path} are both called {name!r}. Name each one, as NAME=FOLDER."
            )
        named[name] = path
    if not named:
        raise InputError("No predictions were given. Give at least one folder.")
    return named


def model_paths(predictions: Predictions) -> dict[str, Path]:
    """Return each model's path by its name, from one path, several, or a table of them."""
    if isinstance(predictions, Mapping):
        return name_models((str(name), path) for name, path in predictions.items())
    paths = [predictions] if isinstance(predictions, str | os.PathLike) else predictions
    return name_models((None, path) for path in paths)


def find_predictions(
    model: str, path: Path, reference: Source, only_folds: Sequence[int] | None = None
) -> Source:
    """Find a model's predictions, and which of the reference's cases it should have."""
    if folds := find_folds(model, path, reference, only_folds):
        return folds
    source = find_cases(path)
    first = next(iter(source.cases.values()))
    if source.expected and reference.expected:  # one case against one, whatever their names
        return replace(source, cases=dict.fromkeys(reference.cases, first), expected=None)
    source = _under_reference_names(source, reference)
    if (
        first.is_dir()
        and source.cases.keys().isdisjoint(reference.cases)
        and match_cases(list_volumes(first), reference.cases)
    ):
        raise InputError(
            f"{path} holds folders of label maps. Give each as a model, such as {first}."
        )
    return source


def _under_reference_names(source: Source, reference: Source) -> Source:
    """Undo what a tool added to every name, unless some names are the reference's already."""
    spelling = {normalize("NFC", case): case for case in reference.cases}  # macOS splits accents
    cases = {spelling.get(normalize("NFC", n), n): file for n, file in source.cases.items()}
    if cases.keys() & reference.cases.keys() and len(cases) == len(source.cases):
        return replace(source, cases=cases, expected=source.expected and frozenset(cases))
    if not (names := match_cases(source.cases, reference.cases)):
        return source
    case_of = {name: case for case, name in names.items()}
    name, case = min(case_of.items())
    return replace(
        source,
        cases={case_of.get(name, name): file for name, file in source.cases.items()},
        expected=source.expected and frozenset(names),
        notes=(f"{name} is taken for the case {case}, and so on.",),
    )


def _name_parts(path: Path) -> tuple[str, ...]:
    """A fold's `validation` folder goes by the fold's name, and a file without its ending."""
    if path.name == "validation" and FOLD.fullmatch(path.parent.name):
        return path.parent.parts
    return (*path.parent.parts, (path.is_file() and volume_name(path)) or path.name)
