"""Means, spread, failures and ranks for each model, organ and metric."""

import numpy as np
import pandas as pd

from nnunet_organbench.metrics.catalog import Metric
from nnunet_organbench.stats import missing
from nnunet_organbench.stats.bootstrap import Bootstrap, interval
from nnunet_organbench.stats.cube import OVERALL, ScoreCube

FAILURE_DICE = 0.5
QUANTILES = {"q05": 0.05, "q25": 0.25, "median": 0.5, "q75": 0.75, "q95": 0.95}


def with_overall(values: np.ndarray) -> np.ndarray:
    """Append the mean over organs to the last axis."""
    return np.concatenate([values, missing.mean(values, -1)[..., None]], axis=-1)


def fold_means(values: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Average over each fold's cases; cases without a fold count as one.

    Args:
        values: Shape (models, cases, organs).
        folds: Shape (models, cases).

    Returns:
        Shape (folds, models, organs + 1); the last is the mean of the organ means.
    """
    groups = np.nan_to_num(folds, nan=np.inf)[..., None]
    means = [
        missing.mean(np.where(groups == fold, values, np.nan), 1) for fold in np.unique(groups)
    ]
    return with_overall(np.stack(means))


def aggregate(values: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Return the mean over folds of `fold_means`, with shape (models, organs + 1)."""
    return missing.mean(fold_means(values, folds), 0)


def ranks(means: np.ndarray, metric: Metric) -> np.ndarray:
    """Rank the models on the first axis from 1, the best. Tied models share the better rank."""
    # Rounded, so that the order of a sum cannot break a tie.
    merit = np.round(means if metric.higher_is_better else -means, 12)
    beaten_by = sum((other > merit for other in merit), start=np.zeros(merit.shape))
    return np.where(np.isnan(means), np.nan, beaten_by + 1)


def summarise(cube: ScoreCube, bootstrap: Bootstrap | None) -> pd.DataFrame:
    """Return the rows of `summary.csv`. Without a bootstrap the intervals are empty."""
    index = pd.MultiIndex.from_product(
        [cube.models, [*cube.organs, OVERALL], [metric.column for metric in cube.metrics]],
        names=["model", "organ", "metric"],
    )
    parts = [_describe(cube, metric, bootstrap) for metric in cube.metrics]
    columns = {name: np.stack([part[name] for part in parts], -1).ravel() for name in parts[0]}
    whole = ("n", "missed", "spurious", "rank", "rank_low", "rank_high")
    return pd.DataFrame(columns, index).astype(dict.fromkeys(whole, "Int64")).reset_index()


def _describe(
    cube: ScoreCube, metric: Metric, bootstrap: Bootstrap | None
) -> dict[str, np.ndarray]:
    """Return each column of the summary with shape (models, organs + 1)."""
    values = cube.values(metric.column)
    by_case, by_fold = with_overall(values), fold_means(values, cube.folds)
    mean, n = missing.mean(by_fold, 0), missing.count(by_case, 1)
    several_folds = missing.count(by_fold[..., -1:], 0) > 1
    empty = np.full(mean.shape, np.nan)
    has_status = cube.has("status")
    ci = rank_ci = np.stack([empty, empty])
    if bootstrap:
        replicates = with_overall(bootstrap.means(values.swapaxes(0, 1)))
        ci = interval(replicates, n)
        rank_ci = interval(ranks(replicates.swapaxes(0, 1), metric).swapaxes(0, 1), n)
    found = np.where(cube.in_reference & ~cube.missed, values, np.nan)
    return {
        "mean": mean,
        "sd": np.where(several_folds, missing.sd(by_fold, 0), missing.sd(by_case, 1)),
        "n": n,
        "missed": _tally(cube.missed) if has_status else empty,
        "spurious": _tally(cube.spurious) if has_status else empty,
        "sd_over": np.broadcast_to(np.where(several_folds, "folds", "cases"), mean.shape),
        "mean_found": aggregate(found, cube.folds) if has_status else empty,
        "ci_low": ci[0],
        "ci_high": ci[1],
        "rank": ranks(mean, metric),
        "rank_low": np.floor(rank_ci[0]),
        "rank_high": np.ceil(rank_ci[1]),
        **dict(zip(QUANTILES, missing.quantiles(by_case, [*QUANTILES.values()], 1), strict=True)),
        "failure_rate": _failure_rate(cube) if metric.column == "dice" else empty,
    }


def _tally(flags: np.ndarray) -> np.ndarray:
    by_organ = flags.sum(axis=1)
    return np.column_stack([by_organ, by_organ.sum(axis=1)])


def _failure_rate(cube: ScoreCube) -> np.ndarray:
    """Return the share of the reference's organs that were missed or had a low Dice."""
    dice = np.where(cube.missed, 0.0, cube.reference_values("dice"))
    return missing.ratio(_tally(dice < FAILURE_DICE), _tally(~np.isnan(dice)))
