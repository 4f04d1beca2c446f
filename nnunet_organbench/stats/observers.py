"""Each model beside the spread between people, on the cases that several people drew."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nnunet_organbench.metrics.catalog import Metric
from nnunet_organbench.stats.cube import ScoreCube, by_case
from nnunet_organbench.stats.summary import sign

SHARE = 0.95


@dataclass(frozen=True)
class Spread:
    """One organ's scores on one metric.

    Attributes:
        people: One for each case and pair of people. The reference is one of the people.
        models: Shape (models, cases): against the reference, on the cases that people share.
        bound: The score that `SHARE` of those of the people reach.
        within: For each model, the number of cases in which it reaches that too.
    """

    people: np.ndarray
    models: np.ndarray
    bound: float
    within: np.ndarray


def spreads(cube: ScoreCube, observers: pd.DataFrame, metric: Metric) -> dict[str, Spread]:
    """Return the spread of each organ that the models and the observers have scores of."""
    if metric.column not in observers:
        return {}
    values, found = by_case(cube.reference_values(metric.column)), {}
    # A miss is worse than any contour, even where it was given no distance.
    missed = np.asarray(cube.missed.any(axis=1))
    for organ, rows in observers.dropna(subset=metric.column).groupby("organ", sort=False):
        shared = np.isin(cube.cases, rows["case"])
        if organ not in cube.scored_organs or not shared.any():
            continue
        place, factor = cube.organs.index(organ), sign(metric)
        people = rows.loc[rows["case"].isin(cube.cases), metric.column].to_numpy(float)
        bound = factor * float(np.quantile(factor * people, 1 - SHARE))
        models = values[:, shared, place]
        within = (factor * (models - bound) >= -1e-9) & ~missed[:, shared, place]
        found[str(organ)] = Spread(people, models, bound, within.sum(axis=1))
    return found
