"""The all-pairs test: the gap between two models' means, its interval and its p-value."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from nnunet_organbench.metrics.catalog import Metric
from nnunet_organbench.progress import progress
from nnunet_organbench.stats import missing
from nnunet_organbench.stats.bootstrap import Bootstrap, interval
from nnunet_organbench.stats.cube import OVERALL, ScoreCube, by_case
from nnunet_organbench.stats.design import Design
from nnunet_organbench.stats.runs import RunNoise
from nnunet_organbench.stats.summary import ranks, sign
from nnunet_organbench.stats.wilcoxon import ALPHA, holm, p_greater

PAIR_COLUMNS = [
    *("metric", "organ", "reference", "challenger", "n", "median_difference", "win_rate"),
    *("p_one_sided", "p_two_sided", "p_all_pairs", "mean_difference", "ci_low", "ci_high"),
    *("tie_rate", "standard_error", "degrees_of_freedom", "test"),
]
MAX_ROWS = 1_000_000
_AT_A_TIME = 1000, 2_000_000  # pairs, and pairs times cases


def lists_every_pair(cube: ScoreCube) -> bool:
    """Whether `all_pairs` has a row for every pair, or only for the leaders and references."""
    models = len(cube.models)
    return models * (models - 1) * (len(cube.organs) + 1) * len(cube.headline) <= MAX_ROWS


def all_pairs(
    cube: ScoreCube, design: Design, bootstrap: Bootstrap, references: dict[str, str]
) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """Compare every pair of models, in both orders, on each headline metric.

    Returns:
        The rows of `pairs.csv`, where a positive difference favours `reference`; and for each
        metric, with shape (organs + 1, models, models), whether the test favours the first.
    """
    parts, beats = [], {}
    organs, models = [*cube.organs, OVERALL], np.array(cube.models, dtype=object)
    with progress("Testing", len(cube.headline) * len(organs)) as advance:
        for metric in cube.headline:
            beats[metric.column] = np.zeros((len(organs), len(models), len(models)), dtype=bool)
            compared = _compare(cube, design, bootstrap, metric, references[metric.column])
            for place, (winners, losers, columns) in enumerate(compared):
                beats[metric.column][place, winners, losers] = True
                for name, word in (("metric", metric.column), ("organ", organs[place])):
                    columns[name] = np.full(len(columns["n"]), word, dtype=object)
                parts.append(columns)
                advance(1)
    table = pd.DataFrame({name: np.concatenate([p[name] for p in parts]) for name in parts[0]})
    return table.assign(test=design.test)[PAIR_COLUMNS], beats


def _compare(
    cube: ScoreCube, design: Design, bootstrap: Bootstrap, metric: Metric, reference: str
) -> Iterator[tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]]:
    """Yield, for each organ and overall, the winners, their losers, and the rows' columns."""
    values = sign(metric) * cube.values(metric.column)
    means, cases, names = cube.means(values), by_case(values), np.array(cube.models, dtype=object)
    leads = ranks(sign(metric) * means, metric) == 1
    pairs = np.stack(np.triu_indices(len(names), k=1))
    step = max(min(_AT_A_TIME[0], _AT_A_TIME[1] // len(cube.cases)), 1)
    batches = np.split(pairs, range(step, pairs.shape[1], step), axis=1)
    noise = RunNoise(cube, design, values) if design.over_runs else None
    replicates = bootstrap.replicates(values)
    for organ, mean in enumerate(means.T):
        parts = [_by_case(case_gaps(cases, organ, *batch), not noise) for batch in batches]
        # Each column has shape (2 orders, pairs).
        columns = {name: np.hstack([part[name] for part in parts]) for name in parts[0]}
        gap, n = mean[pairs] - mean[pairs[::-1]], columns["n"][0]
        leader = min(names[leads[:, organ]], default=reference)
        listed = np.isin(names, [leader, reference])[pairs].any(axis=0) | lists_every_pair(cube)
        if noise:
            error = noise.of_gaps(organ, *pairs)
            columns["p_one_sided"] = np.where(n > 0, error.p_greater(gap), np.nan)
            ends, size, degrees = error.interval(gap[0]), error.size, error.degrees
        else:
            drawn, (first, second) = next(replicates), pairs[:, listed]
            ends, size, degrees = np.full(gap.shape, np.nan), np.full(n.shape, np.nan), n - 1.0
            drawn = drawn[:, first] - drawn[:, second]
            ends[:, listed] = interval(drawn, n[listed])
            size[listed] = missing.sd(drawn, 0) * np.sqrt(missing.ratio(n, degrees))[listed]
        ends, size, degrees = (
            np.where((n > 0) & ~np.isnan(ends[0]), each, np.nan) for each in (ends, size, degrees)
        )
        two_sided = np.minimum(2 * columns["p_one_sided"].min(axis=0), 1)
        columns |= {
            "reference": names[pairs],
            "challenger": names[pairs[::-1]],
            "p_two_sided": two_sided,
            "p_all_pairs": holm(two_sided),
            "mean_difference": gap,
            "ci_low": np.stack([ends[0], 0.0 - ends[1]]),
            "ci_high": np.stack([ends[1], 0.0 - ends[0]]),
            "standard_error": size,
            "degrees_of_freedom": degrees,
        }
        wins = (columns["p_all_pairs"] < ALPHA) & (columns["p_one_sided"] < 0.5)
        rows = {k: np.broadcast_to(v, gap.shape)[:, listed].ravel() for k, v in columns.items()}
        yield pairs[wins], pairs[::-1][wins], rows


def case_gaps(cases: np.ndarray, organ: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Split the gap between two models' means among the cases, with shape (pairs, cases).

    The values of a pair add up to a multiple of its gap, so a test on them concerns that gap.

    Args:
        cases: Shape (models, cases, organs).
        organ: One past the last stands for overall. There a case's value on an organ is weighted
            by 1 / that organ's number of cases, as it is in the mean of the organ means.
    """
    if organ < cases.shape[2]:
        return _organ_gaps(cases[..., organ], first, second)[0]
    total = np.zeros((len(first), cases.shape[1]))
    counted, organs = np.zeros(total.shape, dtype=bool), np.zeros((len(first), 1))
    for scores in np.moveaxis(cases, 2, 0):
        gaps, shared = _organ_gaps(scores, first, second)
        has_mean = ~np.isnan(scores).all(axis=1, keepdims=True)
        either = has_mean[first] | has_mean[second]
        # NaN where the two means are over different organs, or share no case of one.
        total += np.where(either, missing.ratio(np.nan_to_num(gaps), shared), 0)
        counted |= ~np.isnan(gaps)
        organs += either
    scale = missing.ratio(counted.sum(axis=1, keepdims=True), organs)
    return np.where(counted, np.round(total * scale, 12), np.nan)


def _organ_gaps(
    scores: np.ndarray, first: np.ndarray, second: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each case's value, and the number of shared cases: their sum over it is the gap.

    A shared case has its plain difference. A case with one score, such as a spurious organ's 0,
    has the amount by which it moves that model's mean.
    """
    gaps = scores[first] - scores[second]
    unshared = np.isnan(gaps)
    shared = missing.count(gaps, 1)[:, None]
    if missing.varies(np.isnan(scores)).any():
        for own, side in ((scores[first], 1), (scores[second], -1)):
            usual = missing.mean(np.where(unshared, np.nan, own), 1)[:, None]
            moves = missing.ratio(side * (own - usual) * shared, missing.count(own, 1)[:, None])
            gaps = np.where(unshared & ~np.isnan(own), moves, gaps)
    return gaps, shared


def describe_differences(differences: np.ndarray) -> dict[str, np.ndarray]:
    """Describe paired differences along the last axis. A tie is no win, but stays in n."""
    n = missing.count(differences, -1)
    return {
        "n": n,
        "median_difference": missing.quantiles(differences, [0.5], -1)[0],
        "win_rate": missing.ratio((differences > 0).sum(axis=-1), n),
        "tie_rate": missing.ratio((differences == 0).sum(axis=-1), n),
    }


def _by_case(gaps: np.ndarray, signed_rank: bool) -> dict[str, np.ndarray]:
    orders = np.stack([gaps + 0.0, 0.0 - gaps])  # unlike -x, never a negative zero
    columns = describe_differences(orders)
    if signed_rank:
        columns["p_one_sided"] = p_greater(np.vstack(list(orders))).reshape(2, -1)
    return columns
