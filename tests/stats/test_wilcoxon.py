from itertools import combinations

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from nnunet_organbench.scoring.scores import Scores
from nnunet_organbench.stats.results import analyse
from nnunet_organbench.stats.wilcoxon import band, fewest_cases, holm, p_greater
from tests.stats.synthetic import synthetic_cases


@pytest.fixture(autouse=True)
def no_garbage_collection(monkeypatch):
    """statsmodels collects garbage on every call, which would take nearly all the time."""
    monkeypatch.setattr("gc.collect", lambda: 0)


def scipy_p(differences, alternative):
    if not differences.any():
        return 1.0
    return stats.wilcoxon(differences, alternative=alternative).pvalue


def test_each_row_equals_scipy_alone_whatever_the_other_rows_hold():
    rng = np.random.default_rng(0)
    rows = []
    for n in (2, 3, 6, 9, 14, 15, 50, 51, 60):
        smooth = rng.normal(0.3, 1, n)
        one_zero = np.append(smooth[1:], 0)
        for sample in (smooth, smooth.round(0), smooth.round(1), one_zero, 0 * smooth):
            rows.append(rng.permutation(np.append(sample, np.full(60 - n, np.nan))))
    rows.append(np.append(np.r_[1:13, -12], np.full(47, np.nan)))  # the largest enumerated size
    expected = [scipy_p(row[~np.isnan(row)], "greater") for row in rows]

    assert p_greater(np.array(rows)) == pytest.approx(expected, rel=1e-9)


def test_one_pair_is_a_coin_toss_and_none_is_no_test():
    np.testing.assert_equal(p_greater(np.array([[1.0], [-1.0], [np.nan]])), [0.5, 1, np.nan])


def paired(cases, metric, organ, first, second):
    rows = cases[cases["status"].isin(["found", "missed"])]
    rows = rows if organ == "overall" else rows[rows["organ"] == organ]
    wide = rows.pivot(index=["case", "organ"], columns="model", values=metric)
    wide = wide[[first, second]].dropna()
    means = wide.groupby("case").agg(lambda scores: scores.to_numpy().sum() / len(scores))
    differences = (means[first] - means[second]).to_numpy()
    return -differences if metric == "hd95_mm" else differences


@pytest.mark.parametrize(("n", "steps"), [(25, 2**30), (25, 128), (60, 128)])
def test_the_published_test_equals_scipy_and_statsmodels(n, steps):
    cases = synthetic_cases(3, n, 4, gap=3, seed=n)
    metrics = ["dice", "hd95_mm", "nsd"]
    cases[metrics] = (cases[metrics] * steps).round() / steps  # ties that no order of sums breaks
    cases.loc[cases["organ"] == "spleen", metrics] = 0.5  # all differences are zero
    rare = (cases["organ"] == "gallbladder") & (cases["case"] > "case_0003")
    cases.loc[rare, "status"] = "spurious"  # scored, but in no pair
    cases.loc[cases.index[1], metrics] = np.nan

    results = analyse(Scores(cases))

    assert len(results.tests) == 3 * 5 * 2
    for (metric, reference, challenger), rows in results.tests.groupby(
        ["metric", "reference", "challenger"]
    ):
        means = cases.groupby(["model", "organ"])[metric].mean().groupby("model").mean()
        assert reference == (means.idxmin() if metric == "hd95_mm" else means.idxmax())
        samples = [paired(cases, metric, organ, reference, challenger) for organ in rows["organ"]]
        p = [scipy_p(sample, "greater") for sample in samples]
        assert list(rows["p_one_sided"]) == pytest.approx(p)
        assert list(rows["p_holm"][:-1]) == pytest.approx(multipletests(p[:-1], method="holm")[1])
        assert np.isnan(rows["p_holm"].iloc[-1])
        assert list(rows["n"]) == [len(sample) for sample in samples]
        assert list(rows["win_rate"]) == pytest.approx([(s > 0).mean() for s in samples])
        assert list(rows["median_difference"]) == pytest.approx([np.median(s) for s in samples])


@pytest.mark.parametrize(("n", "steps"), [(8, 128), (25, 2**30), (60, 128)])
def test_the_all_pairs_test_equals_scipy_and_statsmodels(n, steps):
    cases = synthetic_cases(3, n, 4, gap=3, seed=n).query("status != 'spurious'")
    cases = cases.assign(dice=(cases["dice"] * steps).round() / steps)
    wide = cases.pivot(index="case", columns=["model", "organ"], values="dice")
    pairs = [(a, b) for a, b in combinations(wide.columns.levels[0], 2)]

    results = analyse(Scores(cases))

    for organ, rows in results.pairs.query("metric == 'dice'").groupby("organ"):
        gaps = [wide[a] - wide[b] for a, b in pairs]
        if organ == "overall":  # a case counts on an organ as it does in that organ's mean
            samples = [(gap / gap.count()).sum(axis=1, min_count=1).round(13) for gap in gaps]
        else:
            samples = [gap[organ] for gap in gaps]
        p = [scipy_p(sample.dropna().to_numpy(), "two-sided") for sample in samples]
        actual = rows.set_index(["reference", "challenger"]).loc[pairs, "p_all_pairs"]
        assert list(actual) == pytest.approx(multipletests(p, method="holm")[1])


def test_holm_equals_statsmodels_on_each_row():
    families = np.random.default_rng(0).random((6, 9)).round(1) ** 4
    families[np.tril_indices(6, 2)] = np.nan
    for ours, family in zip(holm(families), families, strict=True):
        tested = ~np.isnan(family)
        assert ours[tested] == pytest.approx(multipletests(family[tested], method="holm")[1])
        assert np.isnan(ours[~tested]).all()


def test_a_named_reference_is_used_on_every_metric():
    tests = analyse(Scores(synthetic_cases()), reference_model="Model C").tests
    assert set(tests["reference"]) == {"Model C"}


def test_bands_exclude_their_limits():
    bands = [band(p) for p in (0.0009, 0.001, 0.01, 0.05, np.nan)]
    assert bands == ["***", "**", "*", "n.s.", ""]


@pytest.mark.parametrize(("models", "pairs"), [(2, 1), (3, 3), (10, 45)])
def test_fewest_cases_is_where_a_clean_sweep_becomes_significant(models, pairs):
    n = fewest_cases(models)
    enough, fewer = (pairs * stats.wilcoxon(np.arange(1, k + 1)).pvalue for k in (n, n - 1))
    assert enough < 0.05 <= fewer
