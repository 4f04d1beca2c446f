"""The paper's own test: one reference model against each other model, one-sided."""

import numpy as np
import pandas as pd

from nnunet_organbench.metrics.catalog import Metric
from nnunet_organbench.stats import missing
from nnunet_organbench.stats.cube import OVERALL, ScoreCube, by_case
from nnunet_organbench.stats.pairs import describe_differences
from nnunet_organbench.stats.summary import sign
from nnunet_organbench.stats.wilcoxon import band, holm, p_greater

_KEYS = ["metric", "organ", "reference", "challenger"]
TEST_COLUMNS = [
    *(*_KEYS, "n", "median_difference", "win_rate", "p_one_sided", "p_holm", "p_all_pairs"),
    *("band", "mean_difference", "ci_low", "ci_high"),
]


def published_test(
    cube: ScoreCube, references: dict[str, str], pairs: pd.DataFrame
) -> pd.DataFrame:
    """Return the rows of `tests.csv`, each beside the gap and p-value of the all-pairs test.

    `p_holm` corrects the one-sided p-value over the organs. The overall test is uncorrected.
    """
    tests = pd.concat(_test(cube, metric, references[metric.column]) for metric in cube.headline)
    tests["band"] = tests["p_holm"].fillna(tests["p_one_sided"]).map(band).to_numpy()
    beside = pairs[[*_KEYS, "p_all_pairs", "mean_difference", "ci_low", "ci_high"]]
    return tests.merge(beside, how="left", on=_KEYS)[TEST_COLUMNS]


def _test(cube: ScoreCube, metric: Metric, reference: str) -> pd.DataFrame:
    values = sign(metric) * by_case(cube.reference_values(metric.column))
    ours, parts = values[cube.models.index(reference)], []
    for challenger, theirs in zip(cube.models, values, strict=True):
        if challenger == reference:
            continue
        by_organ = ours - theirs
        means = [missing.mean(np.where(np.isnan(by_organ), np.nan, x), 1) for x in (ours, theirs)]
        differences = np.vstack([by_organ.T, means[0] - means[1]])
        p = p_greater(differences)
        columns = {
            "organ": [*cube.organs, OVERALL],
            "challenger": challenger,
            **describe_differences(differences),
            "p_one_sided": p,
            "p_holm": np.append(holm(p[:-1]), np.nan),
        }
        parts.append(pd.DataFrame(columns))
    table = pd.concat(parts).sort_index(kind="stable").reset_index(drop=True)
    return table.assign(metric=metric.column, reference=reference)
