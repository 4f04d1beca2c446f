"""Paired comparisons of fixed models: every pair, and the published test against a reference."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from nnunet_organbench.metrics.catalog import Metric
from nnunet_organbench.progress import progress
from nnunet_organbench.stats import missing
from nnunet_organbench.stats.bootstrap import Bootstrap, interval
from nnunet_organbench.stats.cube import OVERALL, ScoreCube
from nnunet_organbench.stats.wilcoxon import band, holm, p_greater

PAIR_COLUMNS = [
    *("metric", "organ", "reference", "challenger", "n", "median_difference", "win_rate"),
    *("p_one_sided", "p_two_sided", "p_all_pairs", "mean_difference", "ci_low", "ci_high"),
]
TEST_COLUMNS = [*PAIR_COLUMNS[:8], "p_holm", "p_all_pairs", "band", *PAIR_COLUMNS[-3:]]


def all_pairs(cube: ScoreCube, bootstrap: Bootstrap) -> pd.DataFrame:
    """Compare every pair of models, in both orders, on each headline metric.

    A positive difference favours `reference`. `p_all_pairs` is the two-sided p-value,
    Holm-corrected over the pairs of models within one organ and metric.
    """
    with progress("Testing", len(cube.headline) * (len(cube.organs) + 1)) as advance:
        tables = [_pairs(cube, metric, bootstrap, advance) for metric in cube.headline]
    return pd.concat(tables, ignore_index=True)


def published_test(pairs: pd.DataFrame, references: dict[str, str]) -> pd.DataFrame:
    """Return the rows of `tests.csv`: each metric's reference model against every other.

    `p_holm` corrects the one-sided p-value over the organs. The overall test is uncorrected.
    """
    tests = pairs[pairs["reference"] == pairs["metric"].map(references)].reset_index(drop=True)
    by_organ = tests[tests["organ"] != OVERALL].pivot(
        index=["metric", "challenger"], columns="organ", values="p_one_sided"
    )
    by_organ[:] = holm(by_organ.to_numpy())
    tests = tests.join(by_organ.stack().rename("p_holm"), on=["metric", "challenger", "organ"])
    tests["band"] = tests["p_holm"].fillna(tests["p_one_sided"]).map(band)
    return tests[TEST_COLUMNS]


def _pairs(
    cube: ScoreCube, metric: Metric, bootstrap: Bootstrap, advance: Callable[[float], None]
) -> pd.DataFrame:
    first, second = np.triu_indices(len(cube.models), k=1)
    values = cube.reference_values(metric.column)
    parts = []
    for differences in _differences(values if metric.higher_is_better else -values):
        parts.append(_compare(differences, bootstrap))
        advance(1)
    columns = {name: np.stack([part[name] for part in parts]) for name in parts[0]}
    one_sided = columns["p_one_sided"]  # shape (organs + 1, 2 orders, pairs)
    two_sided = np.minimum(2 * one_sided.min(axis=1), 1)
    models = np.array(cube.models, dtype=object)
    columns |= {
        "metric": np.array(metric.column),
        "organ": np.array([*cube.organs, OVERALL], dtype=object)[:, None, None],
        "reference": models[[first, second]],
        "challenger": models[[second, first]],
        "p_two_sided": two_sided[:, None],
        "p_all_pairs": holm(two_sided)[:, None],
    }
    return pd.DataFrame(
        {name: np.broadcast_to(columns[name], one_sided.shape).ravel() for name in PAIR_COLUMNS}
    )


def _differences(values: np.ndarray) -> Iterator[np.ndarray]:
    """Yield (pairs, cases) for each organ, then for the mean over the organs that both scored."""
    first, second = np.triu_indices(len(values), k=1)
    for organ in np.moveaxis(values, 2, 0):
        yield organ[first] - organ[second]
    overall = []
    for pair in zip(first, second, strict=True):
        both = values[list(pair)]
        means = missing.mean(np.where(np.isnan(both).any(axis=0), np.nan, both), 2)
        overall.append(means[0] - means[1])
    yield np.stack(overall)


def _compare(differences: np.ndarray, bootstrap: Bootstrap) -> dict[str, np.ndarray]:
    """Return each column with shape (2 orders, pairs)."""
    orders = np.stack([differences, 0.0 - differences])  # unlike -x, never a negative zero
    n = missing.count(orders, 2)
    low, high = interval(bootstrap.means(differences.T), n[0])
    return {
        "n": n,
        "median_difference": missing.quantiles(orders, [0.5], 2)[0],
        "win_rate": missing.ratio((orders > 0).sum(axis=2), n),
        "p_one_sided": p_greater(np.vstack(list(orders))).reshape(n.shape),
        "mean_difference": missing.mean(orders, 2),
        "ci_low": np.stack([low, 0.0 - high]),
        "ci_high": np.stack([high, 0.0 - low]),
    }
