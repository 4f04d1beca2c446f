"""A table of per-case scores as arrays indexed by model, case and organ."""

import numpy as np
import pandas as pd

from nnunet_organbench.errors import InputError
from nnunet_organbench.metrics.catalog import METRICS, Metric
from nnunet_organbench.wording import listing

OVERALL = "overall"
KEYS = ["model", "case", "organ"]
MAX_MODELS = 100
MAX_CELLS = 20_000_000
_HEADLINE = ("dice", "hd95_mm", "nsd")


class ScoreCube:
    """One cohort's scores, with NaN where there is none.

    Attributes:
        models: In the table's order.
        cases: Sorted, so that seeded resampling does not depend on the order of the rows.
        organs: In the table's order.
        folds: Shape (models, cases): the fold that held the case out, or NaN.
        metrics: Those with at least one score.
        headline: The metrics that are tested and that verdicts speak of.
    """

    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table
        codes, names = zip(
            *(pd.factorize(table[key], sort=key == "case") for key in KEYS), strict=True
        )
        self._cells = tuple(codes)
        self.models, self.cases, self.organs = ([str(name) for name in each] for each in names)
        self.shape = (len(self.models), len(self.cases), len(self.organs))
        self._check()
        self.folds = np.fmax.reduce(self.values("fold"), axis=2)
        self.metrics = [metric for metric in METRICS.values() if self.has(metric.column)]
        self.headline: list[Metric] = [
            metric for metric in self.metrics if metric.column in _HEADLINE
        ] or self.metrics
        self.missed, self.spurious = self._has_status("missed"), self._has_status("spurious")
        self.in_reference = ~(self.spurious | self._has_status("absent"))
        if not self.metrics:
            raise InputError(
                "there is no score to analyse: every organ is absent or left out in every case. "
                "Check the label maps and their label set."
            )

    @property
    def cross_validated(self) -> bool:
        """Whether any case was predicted by the fold that held it out."""
        return not np.isnan(self.folds).all()

    @property
    def tolerance_text(self) -> str:
        """The NSD tolerance, as in "1 mm" or "2 to 7 mm", or nothing if it is not known."""
        if not self.has("tolerance_mm"):
            return ""
        ends = dict.fromkeys(self.table["tolerance_mm"].agg(["min", "max"]))
        return " to ".join(f"{mm:g}" for mm in ends) + " mm"

    def has(self, column: str) -> bool:
        """Whether the table has at least one value in this column."""
        return column in self.table and bool(self.table[column].notna().any())

    def values(self, column: str) -> np.ndarray:
        """Return a numeric column with shape (models, cases, organs)."""
        array = np.full(self.shape, np.nan)
        if column in self.table:
            array[self._cells] = self.table[column].to_numpy(dtype=float, na_value=np.nan)
        return array

    def reference_values(self, column: str) -> np.ndarray:
        """Return `values` where the case's reference has the organ."""
        return np.where(self.in_reference, self.values(column), np.nan)

    def _has_status(self, status: str) -> np.ndarray:
        array = np.zeros(self.shape, dtype=bool)
        if "status" in self.table:
            array[self._cells] = self.table["status"].isin([status]).to_numpy()
        return array

    def _check(self) -> None:
        models, cases, organs = self.shape
        if models > MAX_MODELS or models * cases * organs > MAX_CELLS:
            raise InputError(
                f"the scores hold {models} models, {cases} cases and {organs} organs; the limits "
                f"are {MAX_MODELS} models and {MAX_CELLS:,} combinations. Check that the columns "
                "are named correctly, or compare fewer at a time."
            )
        if OVERALL in (organ.casefold() for organ in self.organs):
            raise InputError(
                f"an organ is named {OVERALL!r}, which is kept for the mean over organs. "
                "Rename the organ, or remove those rows if they are means."
            )
        repeated = self.table.loc[self.table.duplicated(KEYS), KEYS].drop_duplicates()
        if len(repeated):
            named = listing([" / ".join(map(str, row)) for row in repeated.to_numpy()])
            raise InputError(f"there is more than one score for {named}. Keep one of each.")
