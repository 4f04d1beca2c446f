"""Descriptions of rankings: how two agree, how models group, and what moves them."""

import numpy as np
import pandas as pd

from nnunet_organbench.metrics.catalog import NSD_SWEEP_MM, Metric
from nnunet_organbench.stats import missing
from nnunet_organbench.stats.cube import ScoreCube, by_case
from nnunet_organbench.stats.summary import ranks, sign

TIER_STEP = 1.25
MIN_MODELS = 3  # for a correlation


def correlation(first: pd.Series, second: pd.Series, method: str) -> float:
    """Return the `spearman` or `pearson` correlation over the models in both, or NaN."""
    both = pd.concat([first, second], axis=1, keys=[0, 1]).dropna().round(12)
    return float(both.corr(method, min_periods=MIN_MODELS).iloc[0, 1])


def size_correlations(means: pd.Series, parameters: pd.Series) -> tuple[float, float]:
    """Return Pearson's correlation of a score with log parameters, and Spearman's."""
    logs = np.log(parameters)
    return correlation(means, logs, "pearson"), correlation(means, logs, "spearman")


def tiers(distances: pd.Series) -> list[list[str]]:
    """Group models by mean distance, best first, splitting at each step above `TIER_STEP`."""
    ordered = distances.dropna().sort_values()
    tier = (ordered > TIER_STEP * ordered.shift()).cumsum()
    return [list(group.index) for _, group in ordered.groupby(tier)]


def tolerance_means(cube: ScoreCube) -> dict[str, np.ndarray]:
    """Return the mean NSD, shape (models, organs + 1), as scored and at each stored tolerance."""
    columns = {"as scored": "nsd"} | {f"{mm:g} mm": name for name, mm in NSD_SWEEP_MM.items()}
    return {
        label: cube.means(cube.values(column))
        for label, column in columns.items()
        if cube.has(column)
    }


def missed_rule_means(cube: ScoreCube) -> dict[str, np.ndarray]:
    """Return the mean HD95, shape (models, organs + 1), under each rule for a missed organ."""
    if not (cube.has("hd95_mm") and cube.has("diagonal_mm")):
        return {}
    penalties = {"image diagonal": cube.values("diagonal_mm"), "left out": np.array(np.nan)}
    return {
        label: cube.means(np.where(cube.missed, penalty, cube.values("hd95_mm")))
        for label, penalty in penalties.items()
    }


def moved(variants: dict[str, np.ndarray], metric: Metric) -> tuple[np.ndarray, np.ndarray]:
    """Say, for each organ and overall, whether the order and the leader differ among variants."""
    order = np.nan_to_num(np.stack([ranks(means, metric) for means in variants.values()]))
    order = np.where(order.any(axis=1, keepdims=True), order, order[0])  # no scores, no change
    leads = order == 1
    return (order != order[0]).any(axis=(0, 1)), (leads != leads[0]).any(axis=(0, 1))


def organ_volumes(cube: ScoreCube) -> pd.DataFrame:
    """Return the reference's volumes in mL, a column for each organ that has any, largest first."""
    volumes = np.fmax.reduce(cube.values("reference_ml"), axis=(0, 1))
    table = pd.DataFrame(np.where(volumes > 0, volumes, np.nan), columns=cube.organs)
    return table[table.median().dropna().sort_values(ascending=False).index]


def worst_cases(cube: ScoreCube, metric: Metric) -> tuple[np.ndarray, np.ndarray]:
    """Return a metric's scores on the reference's organs, and each case's merit.

    Merit has shape (cases, organs): the mean over models, signed so that lower is worse.
    """
    values = by_case(cube.reference_values(metric.column))
    return values, missing.mean(values, 0) * sign(metric)
