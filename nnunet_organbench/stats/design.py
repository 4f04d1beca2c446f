"""Which test a cohort's verdicts rest on, or why there is none."""

from dataclasses import dataclass

import numpy as np

from nnunet_organbench.stats import missing
from nnunet_organbench.stats.cube import ScoreCube
from nnunet_organbench.stats.wilcoxon import fewest_cases

MIN_CASES = 5  # below this, an interval is far narrower than the truth
WILCOXON = "Wilcoxon signed-rank test"


@dataclass(frozen=True)
class Design:
    """What varies in a cohort besides its cases.

    Attributes:
        folds: There are several folds, each a training run of its own.
        seeds: Some model was trained with several seeds.
        intervals: Means can be given intervals.
        untested: Why the models cannot be compared, if they cannot.
    """

    folds: bool
    seeds: bool
    intervals: bool
    untested: str | None

    @property
    def over_runs(self) -> bool:
        """Whether tests and intervals allow for the noise between training runs."""
        return self.folds or self.seeds

    @property
    def test(self) -> str:
        """The name of the test."""
        if not self.over_runs:
            return WILCOXON
        units = "folds" if self.folds else "cases"
        return f"paired t-test over {units}{' and seeds' * self.seeds}"

    def fewest_cases(self, models: int) -> int:
        """Return the cases needed before the test can separate any two of so many models."""
        return MIN_CASES if self.over_runs else fewest_cases(models)

    @property
    def resampled(self) -> str:
        """What the bootstrap draws."""
        return ("folds" if self.folds else "cases") + " and seeds" * self.seeds


def find_design(cube: ScoreCube) -> Design:
    """Read the design from the `fold` and `seed` columns."""
    folds, seeds = len(cube.fold_names) > 1, bool(cube.seeds.max() > 1)
    obstacle = _obstacle(cube, folds or seeds) if cube.cross_validated else None
    untested = obstacle
    if len(cube.models) == 1:
        untested = "There is one model, so there is nothing to test."
    elif not obstacle and missing.varies(cube.folds).any():
        untested = (
            "The models did not use the same folds, so their folds cannot be paired. For a "
            "verdict, train them on one split, or score them on a held-out set."
        )
    return Design(folds, seeds, not obstacle, untested)


def _obstacle(cube: ScoreCube, several_runs: bool) -> str | None:
    if np.isnan(cube.folds).all(axis=(1, 2)).any():
        return (
            "Only some models are cross-validated. For a verdict, give all of them their folds, "
            "or score all of them on a held-out set."
        )
    if cube.fold_names[0] < 0:
        return (
            "These cross-validated scores do not say which fold each case was in. For a verdict, "
            "give the scores of each fold, such as the model folder with its fold_N folders."
        )
    if not several_runs:
        return (
            "One fold is one training run for each model, so the noise between runs is unknown. "
            "For a verdict, add a second fold or seed, or score the models on a held-out set."
        )
    return None
