"""All the statistics of one cohort."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nnunet_organbench.errors import InputError, unknown_choice
from nnunet_organbench.scoring.scores import LESION_COLUMNS, Scores
from nnunet_organbench.stats.bootstrap import Bootstrap
from nnunet_organbench.stats.cube import OVERALL, ScoreCube
from nnunet_organbench.stats.design import Design, find_design
from nnunet_organbench.stats.lesions import lesion_sizes
from nnunet_organbench.stats.margins import Margins, margins_for
from nnunet_organbench.stats.names import find_metric
from nnunet_organbench.stats.pairs import MAX_ROWS, PAIR_COLUMNS, all_pairs, lists_every_pair
from nnunet_organbench.stats.published import TEST_COLUMNS, published_test
from nnunet_organbench.stats.soundness import soundness
from nnunet_organbench.stats.subgroups import subgroups
from nnunet_organbench.stats.summary import summarise
from nnunet_organbench.stats.verdicts import verdicts
from nnunet_organbench.stats.volumes import volume_agreement
from nnunet_organbench.wording import count, listing, span


@dataclass(frozen=True, repr=False)
class Results:
    """One cohort's tables. Each data frame has the rows of the CSV file of the same name.

    Attributes:
        findings: Signs that the comparison is unsound. Read them before any number.
        beats: For each tested metric, with shape (organs + 1, models, models) in the cube's
            order: whether the all-pairs test favours the first model over the second.
    """

    cases: pd.DataFrame
    summary: pd.DataFrame
    tests: pd.DataFrame
    pairs: pd.DataFrame
    verdicts: pd.DataFrame
    subgroups: pd.DataFrame
    findings: tuple[str, ...]
    scores: Scores
    cube: ScoreCube
    design: Design
    beats: dict[str, np.ndarray]
    margins: Margins
    reference_model: str | None
    seed: int

    def __repr__(self) -> str:
        models, cases, organs = self.cube.counts
        return f"Results({models=}, {cases=}, {organs=}, findings={self.findings!r})"

    def by_organ(self, metric: str, column: str = "mean") -> pd.DataFrame:
        """Return a column of `summary` with a row for each organ and a column for each model.

        The metric goes by its column or its label, such as "hd95_mm" or "HD95".
        """
        name = find_metric(metric, self.cube.metrics).column
        if column not in (columns := list(self.summary.columns[3:])):
            raise InputError(unknown_choice("column", column, columns))
        rows = self.summary[self.summary["metric"] == name]
        table = rows.pivot(index="organ", columns="model", values=column)
        return table.loc[[*self.cube.organs, OVERALL], self.ranked_models]

    @property
    def lesions(self) -> pd.DataFrame:
        """A row for each true lesion and each false one. Empty unless lesions were counted."""
        lesions = self.scores.lesions
        return pd.DataFrame(columns=LESION_COLUMNS) if lesions is None else lesions

    @cached_property
    def lesion_sizes(self) -> pd.DataFrame:
        """The lesions of all cases together, by size."""
        return lesion_sizes(self.scores.lesions, self.cases)

    @cached_property
    def volume_agreement(self) -> pd.DataFrame:
        """The limits of agreement of the volumes. Empty without the radiotherapy measures."""
        return volume_agreement(self.cases)

    @property
    def untested(self) -> str | None:
        """Why there are no verdicts, if there are none."""
        return self.design.untested

    @property
    def penalty(self) -> str | None:
        """A sentence for the reader, if mean distances include the image's diagonal."""
        if self.scores.settings.get("missed") != "diagonal" or not self.cube.missed.any():
            return None
        return "A missed organ's HD95 is the image's diagonal, so one miss can dominate a mean."

    @property
    def tolerance_text(self) -> str:
        """The NSD tolerance, as in "1 mm" or "2 to 7 mm", or nothing if it is not known."""
        known = span(mm for each in self.cube.tolerances_mm.values() for mm in each)
        return known and f"{known} mm"

    @cached_property
    def ranked_models(self) -> list[str]:
        """The models, best first on the overall mean of the first headline metric."""
        return _ranked(self.summary, self.cube.headline[0].column)

    @cached_property
    def summary_rows(self) -> dict[tuple[str, str, str], dict[str, Any]]:
        """The summary by (model, organ, metric)."""
        return self.summary.set_index(["model", "organ", "metric"]).to_dict("index")

    @cached_property
    def verdict_rows(self) -> dict[tuple[str, str], list[dict[str, Any]]]:
        """The verdicts by (organ, metric), the leader first."""
        groups: dict[tuple[str, str], list[dict[str, Any]]] = {}
        for row in self.verdicts.to_dict("records"):
            groups.setdefault((row["organ"], row["metric"]), []).append(row)
        return groups

    @cached_property
    def false_positives(self) -> pd.DataFrame:
        """For each organ that no reference has, the number of times each model predicted it."""
        cube = self.cube
        predicted = (cube.spurious | cube.has_zero_dice()).sum(axis=(1, 2))
        table = pd.DataFrame(predicted.T, cube.organs, cube.models)[self.ranked_models]
        return table[~cube.in_reference.any(axis=0) & predicted.any(axis=0)]

    @property
    def false_positive_note(self) -> str | None:
        """A sentence for the reader, if a model predicted an organ that no reference has."""
        if self.false_positives.empty:
            return None
        by_model = self.false_positives.sum()
        counted = {*self.false_positives.index} & {*self.cube.scored_organs}
        but = ", except for its counts of lesions" if counted else ""
        who = listing(f"{n} by {model}" for model, n in by_model[by_model > 0].items())
        return (
            f"No case's reference has {listing(self.false_positives.index)}. Such an organ is in "
            f"no mean, rank or shortlist{but}. It counts as "
            f"{count(by_model.sum(), 'false positive')}: {who}."
        )

    @property
    def notes(self) -> list[str]:
        """Facts that a reader needs: those of the scoring, then those of the statistics."""
        notes = [*self.scores.notes, *filter(None, [self.false_positive_note])]
        if not (self.untested or lists_every_pair(self.cube)):
            notes.append(
                f"Every pair of models was tested, but pairs.csv would have over {MAX_ROWS:,} "
                "rows. It lists the pairs with the leader or the reference model."
            )
        return notes


def _ranked(summary: pd.DataFrame, metric: str) -> list[str]:
    rows = summary[(summary["metric"] == metric) & (summary["organ"] == OVERALL)]
    return list(rows.sort_values(["rank", "model"])["model"])


def analyse(
    scores: Scores,
    *,
    reference_model: str | None = None,
    case_table: pd.DataFrame | None = None,
    seed: int = 0,
    margins: Margins | None = None,
) -> Results:
    """Describe the scores and, where the design allows it, test them."""
    cube = ScoreCube(scores.cases, [metric for metric, _ in margins or {}], scores.catalog)
    margins = margins_for(margins or {}, cube)
    design = find_design(cube)
    bootstrap = Bootstrap(cube, design, seed)
    summary = summarise(cube, design, bootstrap)
    pairs, tests = pd.DataFrame(columns=PAIR_COLUMNS), pd.DataFrame(columns=TEST_COLUMNS)
    headline = [metric.column for metric in cube.headline]
    beats: dict[str, np.ndarray] = {}
    if not design.untested:
        references = {metric: reference_model or _ranked(summary, metric)[0] for metric in headline}
        pairs, beats = all_pairs(cube, design, bootstrap, references)
        if not design.over_runs:
            tests = published_test(cube, references, pairs)
    return Results(
        cases=scores.cases,
        summary=summary,
        tests=tests,
        pairs=pairs,
        verdicts=verdicts(summary[summary["metric"].isin(headline)], pairs, margins),
        subgroups=subgroups(cube, case_table),
        findings=(*scores.findings, *soundness(cube)),
        scores=scores,
        cube=cube,
        design=design,
        beats=beats,
        margins=margins,
        reference_model=reference_model,
        seed=seed,
    )
