"""One cohort's statistics, with the tables that lie beside its scores."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from nnunet_organbench.analysis.flags import find_flags
from nnunet_organbench.analysis.kept_tables import kept_table
from nnunet_organbench.analysis.ratings import Ratings, with_ratings
from nnunet_organbench.report.plots import PlottableResults
from nnunet_organbench.scoring.scores import Scores
from nnunet_organbench.stats.acceptance import judge
from nnunet_organbench.stats.cube import KEYS
from nnunet_organbench.stats.limits import Limits
from nnunet_organbench.stats.results import analyse
from nnunet_organbench.wording import listing


def _without_folders(scores: Scores) -> Scores:
    """Take the folders of saved scores out of all sentences. With DICOM, they may name patients."""
    folders = [Path(table).parent.parts for table in scores.inputs.get("tables", ())]
    typed = {f"{Path(*parts[start:])}{os.sep}" for parts in folders for start in range(len(parts))}
    pattern = re.compile("|".join(map(re.escape, sorted(typed, key=len, reverse=True))))
    reading, findings, notes = (
        tuple(pattern.sub("", line) for line in lines)
        for lines in (scores.reading, scores.findings, scores.notes)
    )
    inputs = {**scores.inputs, "reading": list(reading)}
    return replace(scores, inputs=inputs, findings=findings, notes=notes)


def assess(
    scores: Scores,
    *,
    limits: Limits | None,
    ratings: Ratings | None,
    training: pd.DataFrame | None,
    departures: Mapping[str, str],
    **options: Any,
) -> PlottableResults:
    """Do as `analyse`, and add what `Assessed` holds.

    Models that were chosen on these cases are taken out first, so that no verdict depends on them.
    """
    scores = _without_folders(scores) if scores.settings.get("private") else scores
    chosen = scores.cases["model"].isin(scores.optimistic)
    optimistic, cases = scores.cases[chosen], scores.cases[~chosen].reset_index(drop=True)
    scores = replace(scores, cases=cases) if chosen.any() else scores
    flags, notes = find_flags(scores)
    rated, findings = None, []
    if ratings:
        rated = ratings.matched(**{key: cases[key].unique().tolist() for key in KEYS})
        notes, findings = [*notes, *ratings.notes()], ratings.findings(rated)

    def given_or_kept(name: str, table: pd.DataFrame | None) -> pd.DataFrame:
        table = kept_table(scores, name) if table is None or table.empty else table
        return pd.DataFrame() if table is None else table.reset_index(drop=True)

    rated = given_or_kept("ratings", rated)
    # The reader of saved scores skips the ratings' columns, but they come back from their table.
    restored = f"were not used: {listing(rated.columns.difference(KEYS, sort=False))}."
    notes = [note for note in (*scores.notes, *notes) if not note.endswith(restored)]
    beside = {"flags": flags, "training": training, "optimistic": optimistic}
    scores = replace(
        scores,
        cases=with_ratings(scores.cases, rated),
        notes=tuple(dict.fromkeys(notes)),
        findings=tuple(dict.fromkeys([*scores.findings, *findings])),
        observers=kept_table(scores, "observers") if scores.observers is None else scores.observers,
    )
    results = analyse(scores, **options)
    return PlottableResults(
        **{name: getattr(results, name) for name in results.__dataclass_fields__},
        **{name: given_or_kept(name, table) for name, table in beside.items()},
        judged=judge(results.cube, limits) if limits else None,
        ratings=rated,
        departures={m: how for m, how in departures.items() if m in results.cube.models},
    )
