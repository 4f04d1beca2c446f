"""All the statistics of one cohort."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from nnunet_organbench.scoring.scores import Scores
from nnunet_organbench.stats.bootstrap import Bootstrap
from nnunet_organbench.stats.cube import OVERALL, ScoreCube
from nnunet_organbench.stats.pairs import PAIR_COLUMNS, TEST_COLUMNS, all_pairs, published_test
from nnunet_organbench.stats.soundness import soundness
from nnunet_organbench.stats.subgroups import subgroups
from nnunet_organbench.stats.summary import summarise
from nnunet_organbench.stats.verdicts import LEADER, verdicts


@dataclass(frozen=True, repr=False)
class Results:
    """One cohort's tables. Each data frame has the rows of the CSV file of the same name.

    Attributes:
        findings: Signs that the comparison is unsound. Read them before any number.
        untested: Why `tests` and `pairs` are empty, if they are.
    """

    cases: pd.DataFrame
    summary: pd.DataFrame
    tests: pd.DataFrame
    pairs: pd.DataFrame
    verdicts: pd.DataFrame
    subgroups: pd.DataFrame
    findings: tuple[str, ...]
    untested: str | None
    scores: Scores
    cube: ScoreCube
    reference_model: str | None
    seed: int

    def __repr__(self) -> str:
        models, cases, organs = self.cube.shape
        return f"Results({models=}, {cases=}, {organs=}, findings={self.findings!r})"

    def by_organ(self, metric: str, column: str = "mean") -> pd.DataFrame:
        """Return a column of `summary` with a row for each organ and a column for each model."""
        rows = self.summary[self.summary["metric"] == metric]
        table = rows.pivot(index="organ", columns="model", values=column)
        return table.loc[[*self.cube.organs, OVERALL], self.ranked_models]

    @property
    def penalty(self) -> str | None:
        """A sentence for the reader, if mean distances include the image's diagonal."""
        if self.scores.settings.get("missed") != "diagonal" or not self.cube.missed.any():
            return None
        return "A missed organ's HD95 is the image's diagonal, so one miss can dominate a mean."

    @cached_property
    def ranked_models(self) -> list[str]:
        """The models, best first on the overall mean of the first headline metric."""
        first = self.cube.headline[0].column
        rows = self.summary[(self.summary["metric"] == first) & (self.summary["organ"] == OVERALL)]
        return list(rows.sort_values(["rank", "model"])["model"])


def analyse(
    scores: Scores,
    *,
    reference_model: str | None = None,
    case_table: pd.DataFrame | None = None,
    seed: int = 0,
) -> Results:
    """Describe the scores and, for several fixed models, test them."""
    cube = ScoreCube(scores.cases)
    bootstrap = None if cube.cross_validated else Bootstrap(len(cube.cases), seed)
    summary = summarise(cube, bootstrap)
    pairs, tests = pd.DataFrame(columns=PAIR_COLUMNS), pd.DataFrame(columns=TEST_COLUMNS)
    untested = None
    if len(cube.models) == 1:
        untested = "There is one model, so there is nothing to test."
    elif bootstrap is None:
        untested = (
            "Cross-validated scores are described and never tested: each fold's cases come from "
            "a different trained instance, and the instances share training data, so the cases "
            "are not independent pairs. For a verdict, score the models on a held-out set."
        )
    else:
        pairs = all_pairs(cube, bootstrap)
    standing = verdicts(summary[summary["metric"].isin([m.column for m in cube.headline])], pairs)
    if not untested:
        leaders = standing[(standing["organ"] == OVERALL) & (standing["verdict"] == LEADER)]
        references = {row.metric: reference_model or row.model for row in leaders.itertuples()}
        tests = published_test(pairs, references)
    return Results(
        cases=scores.cases,
        summary=summary,
        tests=tests,
        pairs=pairs,
        verdicts=standing,
        subgroups=subgroups(cube, case_table),
        findings=(*scores.findings, *soundness(cube)),
        untested=untested,
        scores=scores,
        cube=cube,
        reference_model=reference_model,
        seed=seed,
    )
