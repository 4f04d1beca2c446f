from itertools import permutations

import numpy as np
import pytest
from scipy.stats import mannwhitneyu

from nnunet_organbench.stats.risk import auroc, risk_coverage


@pytest.mark.parametrize("seed", range(3))
def test_the_curve_is_the_mean_over_every_order_of_the_ties(seed):
    rng = np.random.default_rng(seed)
    trust, risk = rng.integers(3, size=6), rng.random(6)
    orders = [list(o) for o in permutations(range(6)) if (np.diff(trust[list(o)]) <= 0).all()]
    expected = [np.mean([risk[order[:kept]].mean() for order in orders]) for kept in range(1, 7)]
    assert risk_coverage(trust, risk) == pytest.approx(expected)


def test_auroc_is_scipys_u_over_the_number_of_pairs():
    rng = np.random.default_rng(0)
    trust, failed = rng.integers(9, size=50), rng.random(50) < 0.3
    u = mannwhitneyu(trust[~failed], trust[failed]).statistic
    assert auroc(trust, failed) == pytest.approx(u / failed.sum() / (~failed).sum())
    assert np.isnan(auroc(trust, failed & False))
