"""Means, spread, failures and ranks for each model, organ and metric."""

import numpy as np
import pandas as pd

from nnunet_organbench.metrics.catalog import Metric
from nnunet_organbench.stats import missing
from nnunet_organbench.stats.bootstrap import Bootstrap, interval
from nnunet_organbench.stats.cube import OVERALL, ScoreCube, by_case, with_overall
from nnunet_organbench.stats.design import Design
from nnunet_organbench.stats.runs import RunNoise

FAILURE_DICE = 0.5
QUANTILES = {"q05": 0.05, "q25": 0.25, "median": 0.5, "q75": 0.75, "q95": 0.95}


def sign(metric: Metric) -> int:
    """Return the factor that makes a better score the larger one."""
    return 1 if metric.higher_is_better else -1


def ranks(means: np.ndarray, metric: Metric) -> np.ndarray:
    """Rank the models on the first axis from 1, the best. Tied models share the better rank."""
    if metric.higher_is_better is None:
        return np.full(means.shape, np.nan)
    # Rounded, so that the order of a sum cannot break a tie.
    worse = np.round(-sign(metric) * means, 12).T
    order = np.argsort(worse, axis=-1)
    rises = np.diff(np.take_along_axis(worse, order, -1), prepend=-np.inf) > 0
    places = np.empty(worse.shape)
    np.put_along_axis(places, order, np.maximum.accumulate(rises * np.arange(len(means)), -1), -1)
    return np.where(np.isnan(means), np.nan, places.T + 1)


def summarise(cube: ScoreCube, design: Design, bootstrap: Bootstrap) -> pd.DataFrame:
    """Return the rows of `summary.csv`."""
    index = pd.MultiIndex.from_product(
        [cube.models, [*cube.organs, OVERALL], [metric.column for metric in cube.metrics]],
        names=["model", "organ", "metric"],
    )
    parts = [_describe(cube, metric, design, bootstrap) for metric in cube.metrics]
    columns = {name: np.stack([part[name] for part in parts], -1).ravel() for name in parts[0]}
    whole = ("n", "missed", "spurious", "rank", "rank_low", "rank_high")
    return pd.DataFrame(columns, index).astype(dict.fromkeys(whole, "Int64")).reset_index()


def _describe(
    cube: ScoreCube, metric: Metric, design: Design, bootstrap: Bootstrap
) -> dict[str, np.ndarray]:
    """Return each column of the summary with shape (models, organs + 1)."""
    values = cube.values(metric.column)
    cases, runs = with_overall(by_case(values)), cube.run_means(values)
    folds, seeds = missing.mean(runs, 1), missing.mean(runs, 2)
    mean, n = missing.mean(seeds, 1), missing.count(cases, 1)
    several_folds = missing.count(folds[..., -1:], 1) > 1
    empty = np.full(mean.shape, np.nan)
    has_status = cube.has("status")
    ci, rank_ci = np.full((2, 2, *mean.shape), np.nan)
    noise = RunNoise(cube, design, values) if design.over_runs else None
    for organ, drawn in enumerate(bootstrap.replicates(values) if design.intervals else ()):
        rank_ci[..., organ] = interval(ranks(drawn.T, metric).T, n[:, organ])
        if noise:
            ci[..., organ] = noise.of_means(organ).interval(mean[:, organ])
        else:
            ci[..., organ] = interval(drawn, n[:, organ])
    ci = ci.clip(np.nanmin(values), np.nanmax(values))  # a t interval knows no bounds
    found = np.where(cube.in_reference & ~cube.missed, values, np.nan)
    return {
        "mean": mean,
        "sd": np.where(several_folds, missing.sd(folds, 1), missing.sd(cases, 1)),
        "n": n,
        "missed": _tally(cube.missed) if has_status else empty,
        "spurious": _tally(cube.spurious) if has_status else empty,
        "sd_over": np.broadcast_to(np.where(several_folds, "folds", "cases"), mean.shape),
        "mean_found": cube.means(found) if has_status else empty,
        "ci_low": ci[0],
        "ci_high": ci[1],
        "rank": ranks(mean, metric),
        "rank_low": np.floor(rank_ci[0]),
        "rank_high": np.ceil(rank_ci[1]),
        **dict(zip(QUANTILES, missing.quantiles(cases, [*QUANTILES.values()], 1), strict=True)),
        "failure_rate": _failure_rate(cube) if metric.column == "dice" else empty,
        "sd_seeds": missing.sd(seeds, 1),
    }


def _tally(flags: np.ndarray) -> np.ndarray:
    by_organ = flags.sum(axis=(1, 2))
    return np.column_stack([by_organ, by_organ.sum(axis=1)])


def _failure_rate(cube: ScoreCube) -> np.ndarray:
    """Return the share of the reference's organs that were missed or had a low Dice."""
    dice = np.where(cube.missed, 0.0, cube.reference_values("dice"))
    return missing.ratio(_tally(dice < FAILURE_DICE), _tally(~np.isnan(dice)))
