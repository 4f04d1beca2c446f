"""A table of per-case scores as arrays indexed by model, seed, case and organ."""

from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np
import pandas as pd

from nnunet_organbench.errors import InputError
from nnunet_organbench.metrics.catalog import CORE, METRICS, NSD_SWEEP_MM, Metric
from nnunet_organbench.stats import missing
from nnunet_organbench.wording import listing

OVERALL = "overall"
KEYS = ["model", "case", "organ"]
MAX_MODELS = 100
MAX_CASES = 100_000
MAX_MEANS = 200_000
MAX_CELLS = 20_000_000


def with_overall(values: np.ndarray) -> np.ndarray:
    """Append the mean over organs to the last axis."""
    return np.concatenate([values, missing.mean(values, -1)[..., None]], axis=-1)


def by_case(values: np.ndarray) -> np.ndarray:
    """Average `ScoreCube.values` over seeds, which leaves (models, cases, organs)."""
    return values[:, 0] if values.shape[1] == 1 else missing.mean(values, 1)


class ScoreCube:
    """One cohort's scores, with NaN where there is none.

    The axis of seeds holds each model's first seed, its second, and so on. Without a `seed`
    column its length is 1.

    Attributes:
        models: In the table's order.
        cases: Sorted, so that seeded resampling does not depend on the order of the rows.
        organs: In the table's order.
        seeds: How many each model has.
        folds: Shape (models, seeds, cases): the fold that held the case out, or NaN.
        in_reference: Shape (cases, organs).
        missed, spurious: Flags in the shape of `values`.
        catalog: The record of every metric that the table may hold, by its column.
        metrics: Those with at least one score.
        headline: The metrics that are tested and that verdicts speak of.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        also_tested: Collection[str] = (),
        catalog: Mapping[str, Metric] = METRICS,
    ) -> None:
        self.table, self.catalog = table, catalog
        (model, case, organ), names = zip(
            *(pd.factorize(table[key], sort=key == "case") for key in KEYS), strict=True
        )
        self.models, self.cases, self.organs = ([str(name) for name in each] for each in names)
        seed = _seed_places(table, model)
        self._cells = (model, seed, case, organ)
        self.seeds = pd.Series(seed).groupby(model).max().to_numpy() + 1
        self.shape = (
            len(self.models),
            int(self.seeds.max(initial=1)),
            len(self.cases),
            len(self.organs),
        )
        self._check()
        self.folds = np.fmax.reduce(self._column("fold"), axis=3)
        self.missed, self.spurious = self._has_status("missed"), self._has_status("spurious")
        self.in_reference = self._in_reference()
        self.metrics = [
            metric
            for metric in catalog.values()
            if self.has(metric.column) and not np.isnan(self.values(metric.column)).all()
        ]
        if not self.metrics:
            raise InputError(
                "there is no score to analyse: every organ is absent or left out in every case. "
                "Check the label maps and their label set."
            )
        self.headline = _headline(self.metrics, also_tested)

    @property
    def cross_validated(self) -> bool:
        """Whether any case was predicted by the fold that held it out."""
        return not np.isnan(self.folds).all()

    @cached_property
    def fold_names(self) -> np.ndarray:
        """The folds that occur, in order."""
        return np.unique(self.folds[~np.isnan(self.folds)])

    @cached_property
    def scored(self) -> np.ndarray:
        """Shape (cases, organs): whether any model has a score that enters a mean."""
        each = (~np.isnan(self.values(metric.column)).all(axis=(0, 1)) for metric in self.metrics)
        return np.asarray(np.logical_or.reduce(list(each)))

    @cached_property
    def scored_organs(self) -> list[str]:
        """The organs that have a mean."""
        return [self.organs[place] for place in np.flatnonzero(self.scored.any(axis=0))]

    @property
    def counts(self) -> tuple[int, int, int]:
        """The numbers of models, and of the cases and organs that have a score."""
        return len(self.models), int(self.scored.any(axis=1).sum()), len(self.scored_organs)

    @cached_property
    def tolerances_mm(self) -> dict[str, list[float]]:
        """The NSD tolerances of each scored organ for which the table has any."""
        by_organ = zip(self.organs, self._column("tolerance_mm").T, strict=True)
        known = {organ: np.unique(mm[~np.isnan(mm)]).tolist() for organ, mm in by_organ}
        return {organ: known[organ] for organ in self.scored_organs if known[organ]}

    def has(self, column: str) -> bool:
        """Whether the table has at least one value in this column."""
        return column in self.table and bool(self.table[column].notna().any())

    def has_metric(self, column: str) -> bool:
        """Whether a metric has a score that enters a mean."""
        return self.catalog.get(column) in self.metrics

    def values(self, column: str) -> np.ndarray:
        """Return a numeric column with shape (models, seeds, cases, organs).

        An organ that no case's reference has gets no scores: its predictions are false positives.
        Only the tallies of lesions stay, since a model that predicts none has 0 of them.
        """
        array, metric = self._column(column), self.catalog.get(column)
        if (metric and metric.absent != 0) or column in NSD_SWEEP_MM:
            array[..., ~self.in_reference.any(axis=0)] = np.nan
        return array

    def reference_values(self, column: str) -> np.ndarray:
        """Return `values` where the case's reference has the organ."""
        return np.where(self.in_reference, self.values(column), np.nan)

    def has_zero_dice(self) -> np.ndarray:
        """Return where Dice is 0, also for the organs that `values` leaves empty."""
        return np.asarray(self._column("dice") == 0)

    def run_means(self, values: np.ndarray) -> np.ndarray:
        """Average `values` over each fold's cases. Cases without a fold count as one fold.

        Returns:
            Shape (models, seeds, folds, organs + 1); the last is the mean of the organ means.
        """
        has_fold = ~np.isnan(self.folds)
        fold = np.searchsorted(self.fold_names, self.folds) * has_fold
        models, seeds, _, organs = self.shape
        folds = max(len(self.fold_names), 1)
        run = np.arange(models * seeds).reshape(models, seeds, 1) * folds + fold
        cell, there = run[..., None] * organs + np.arange(organs), ~np.isnan(values)
        cell, size = cell[there], models * seeds * folds * organs
        means = missing.ratio(np.bincount(cell, values[there], size), np.bincount(cell, None, size))
        return with_overall(means.reshape(models, seeds, folds, organs))

    def means(self, values: np.ndarray) -> np.ndarray:
        """Average `run_means` over folds and then seeds, which leaves (models, organs + 1)."""
        return missing.mean(missing.mean(self.run_means(values), 2), 1)

    def _column(self, column: str) -> np.ndarray:
        array = np.full(self.shape, np.nan)
        if column in self.table:
            array[self._cells] = self.table[column].to_numpy(dtype=float, na_value=np.nan)
        return array

    def _has_status(self, *statuses: str) -> np.ndarray:
        array = np.zeros(self.shape, dtype=bool)
        if "status" in self.table:
            array[self._cells] = self.table["status"].isin(statuses).to_numpy()
        return array

    def _in_reference(self) -> np.ndarray:
        """Go by any model's status or the reference's volume, and failing those by the scores."""
        volumes = self._column("reference_ml")
        there = self._has_status("found", "missed").any(axis=(0, 1))
        lacking = (self._has_status("absent", "spurious") | (volumes == 0)).any(axis=(0, 1))
        there |= (volumes > 0).any(axis=(0, 1)) & ~lacking
        scored = np.zeros_like(there)
        for column in filter(self.has, self.catalog):
            scored |= ~np.isnan(self._column(column)).all(axis=(0, 1))
        # Tools give Dice 0 to a prediction of an absent organ, and no Dice to the other models.
        dice = by_case(self._column("dice"))
        invented = (np.fmax.reduce(dice, (0, 1)) == 0) & np.isnan(dice).any(axis=0).all(axis=0)
        return np.asarray(there | (scored & ~lacking & ~invented))

    def _check(self) -> None:
        check_size(*self.shape[:3], self.organs)
        again = pd.Index(np.ravel_multi_index(self._cells, self.shape)).duplicated()
        if len(repeated := self.table.loc[again, KEYS].drop_duplicates()):
            named = listing([" / ".join(map(str, row)) for row in repeated.to_numpy()])
            raise InputError(f"there is more than one score for {named}. Keep one of each.")


def check_size(models: int, seeds: int, cases: int, organs: Collection[str]) -> None:
    """Refuse scores past the limits, or with an organ named as the mean over organs is."""
    for number, limit, what in (
        (models, MAX_MODELS, "models"),
        (cases, MAX_CASES, "cases"),
        (models * len(organs), MAX_MEANS, "combinations of model and organ"),
        (models * seeds * cases * len(organs), MAX_CELLS, "combinations of model, case and organ"),
    ):
        if number > limit:
            raise InputError(
                f"the scores hold {number:,} {what}, and the limit is {limit:,}. Check that the "
                "columns are named correctly, or compare fewer at a time."
            )
    if OVERALL in (organ.casefold() for organ in organs):
        raise InputError(
            f"an organ is named {OVERALL!r}, which is kept for the mean over organs. "
            "Rename the organ, or remove those rows if they are means."
        )


def _headline(metrics: list[Metric], also_tested: Collection[str]) -> list[Metric]:
    ranked = [metric for metric in metrics if metric.higher_is_better is not None]
    if not ranked:
        raise InputError(
            f"the scores have only {listing(metric.column for metric in metrics)}, which have a "
            "sign, so models cannot be ranked on them. Add a metric such as dice."
        )
    core = [metric for metric in ranked if metric.group == CORE]
    usual = [metric for metric in core if METRICS[metric.column].tested] or core
    others = [metric for metric in ranked if metric.tested or metric.column in also_tested]
    return list(dict.fromkeys([*usual, *others])) or ranked


def _seed_places(table: pd.DataFrame, model: np.ndarray) -> np.ndarray:
    """Number each model's seeds from 0."""
    if "seed" not in table:
        return np.zeros_like(model)
    codes = pd.Series(pd.factorize(table["seed"], sort=True)[0])
    return np.asarray(codes.groupby(model).rank(method="dense").to_numpy(int) - 1)
