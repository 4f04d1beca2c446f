"""One cohort's statistics, together with what else is known about its models."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from nnunet_organbench.stats.acceptance import Acceptance
from nnunet_organbench.stats.results import Results


@dataclass(frozen=True, repr=False)
class Assessed(Results):
    """`Results` with more tables. Each is empty if its input was not given.

    Attributes:
        judged: The scores against the limits, if there are any.
        ratings: Clinicians' ratings and editing times. The organ "overall" is the whole case.
        flags: Each contour's Dice, with the agreement and the flag of its `quality.csv`.
        training: A row for each epoch of each training run.
        optimistic: The scores of models that were chosen on these cases. No other table has them.
        departures: For each model that departs from the shared recipe, how.
    """

    judged: Acceptance | None
    ratings: pd.DataFrame
    flags: pd.DataFrame
    training: pd.DataFrame
    optimistic: pd.DataFrame
    departures: Mapping[str, str]

    @property
    def acceptance(self) -> pd.DataFrame:
        """Each model's pass rate on each organ."""
        return self.judged.rates if self.judged else pd.DataFrame()

    @property
    def failures(self) -> pd.DataFrame:
        """Each limit that a case breaks."""
        return self.judged.failures if self.judged else pd.DataFrame()

    @property
    def observers(self) -> pd.DataFrame:
        """The scores between every two people who drew a case."""
        return pd.DataFrame() if self.scores.observers is None else self.scores.observers
