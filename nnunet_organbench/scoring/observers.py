"""Other people's contours of the same cases: their scores against each other, and tolerances."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import pandas as pd

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import PathLike, digest
from nnunet_organbench.io.discovery.paths import Predictions, name_models
from nnunet_organbench.io.naming.name_map import REFERENCE, load_name_map
from nnunet_organbench.scoring.folders import score_folders
from nnunet_organbench.scoring.scores import Scores
from nnunet_organbench.scoring.tolerances import DEFAULT_MM
from nnunet_organbench.wording import listing

OBSERVERS = "observers"  # as a tolerance

Observers = Mapping[str, PathLike] | Sequence[tuple[str | None, PathLike]]
_Pairs = dict[tuple[str, str], Scores]


def score_with_observers(
    reference: PathLike | None,
    predictions: Predictions | None,
    observers: Observers | None,
    **options: Any,
) -> Scores:
    """Do as `score_folders`, and also score each observer against the reference and the others."""
    derives = str(options.get("tolerance")).casefold() == OBSERVERS
    if not observers:
        if derives:
            raise InputError(
                "--tolerance observers needs other people's contours. Add --observers NAME=FOLDER."
            )
        return score_folders(reference, predictions, **options)
    if reference is None:
        raise InputError("--observers needs REFERENCE and PREDICTIONS, and not --cases.")
    if not all(
        name for name, _ in (observers.items() if isinstance(observers, Mapping) else observers)
    ):
        raise InputError("each observer needs a name. Write --observers NAME=FOLDER.")
    people = name_models(observers)
    if REFERENCE in people:
        raise InputError(f"an observer is called {REFERENCE!r}. Give another name, as NAME=FOLDER.")
    if derives:
        first = _score_pairs(reference, people, options | {"tolerance": DEFAULT_MM}, "first")
        options["tolerance"] = observer_tolerances(_table(first))
    for_models: dict[str, Any] = {}
    if options.get("names") is not None:  # or the observers' tables would seem to be mistyped
        names = load_name_map(options["names"])
        tables = {table: names.sources[table] for table in names.others(people)}
        for_models["names"] = replace(names, sources=tables)
    scores = score_folders(reference, predictions, **options | for_models)
    pairs = _score_pairs(reference, people, options, "final")
    table = _table(pairs)
    inputs = {name: pairs[name, REFERENCE].inputs["predictions"][name] for name in people}
    reading = [line for name in people for line in pairs[name, REFERENCE].reading[1:]]
    return replace(
        scores,
        observers=table[table["organ"].isin(scores.cases["organ"])].reset_index(drop=True),
        settings={**scores.settings, **({"tolerance": OBSERVERS} if derives else {})},
        inputs={**scores.inputs, OBSERVERS: inputs, "reading": [*scores.reading, *reading]},
        findings=tuple(dict.fromkeys([*scores.findings, *_findings(pairs)])),
    )


def observer_tolerances(table: pd.DataFrame) -> dict[str, float]:
    """Return each organ's median HD95 between two observers, rounded up to 0.01 mm."""
    medians = table.groupby("organ", sort=False)["hd95_mm"].median()
    return {str(organ): math.ceil(round(100 * mm, 9)) / 100 for organ, mm in medians.items()}


def _score_pairs(
    reference: PathLike, people: Mapping[str, Path], options: Mapping[str, Any], turn: str
) -> _Pairs:
    """Score every two people on the cases that both drew. All use the reference's label set."""
    labels = options.get("reference_labels") or options.get("labels")
    shared = {**options, "labels": labels, "only_predicted": True, "before_scoring": None}
    cache, pairs = options.get("cache"), _Pairs()
    for against, name in combinations([REFERENCE, *people], 2):
        folders = {each: people[each] for each in (against, name) if each in people}
        if against in people:
            drawn = [{*pairs[each, REFERENCE].cases["case"]} for each in folders]
            if not set.intersection(*drawn):
                continue
        own: dict[str, Any] = {
            "against": against if against in people else None,
            "cache": cache and cache / f"{OBSERVERS}-{turn}-{digest(against.encode())}",
        }
        if options.get("names") is not None:
            own["names"] = load_name_map(options["names"]).between(REFERENCE, folders)
        pairs[name, against] = score_folders(reference, folders, **shared | own)
    return pairs


def _table(pairs: _Pairs) -> pd.DataFrame:
    """Return the rows of `observers.csv`. An organ that one of two people left out has no row."""
    parts = []
    for (_, against), scores in pairs.items():
        rows = scores.cases[scores.cases["status"] == "found"].drop(columns=["fold", "status"])
        rows.insert(1, "against", against)
        parts.append(rows.rename(columns={"model": "observer"}))
    if (table := pd.concat(parts, ignore_index=True)).empty:
        raise InputError(
            "No observer drew an organ that the reference has in the same case. Check the "
            "folders of --observers, and the names of their structures."
        )
    return table


def _findings(pairs: _Pairs) -> Iterator[str]:
    """Yield signs that the observers' spread is not real."""
    for (name, against), scores in pairs.items():
        if against == REFERENCE:
            # Observers often draw only some of the cases, so that is no warning.
            yield from (each for each in scores.findings if not each.startswith("Only the "))
        copied = scores.cases.loc[scores.cases["dice"] == 1, "organ"].unique()
        if len(copied):
            yield (
                f"Among the observers, {name} and {against} have identical contours of "
                f"{listing(copied)} in some cases. If one is a copy, their spread is too narrow."
            )
