import numpy as np
import pytest
from scipy import stats

from nnunet_organbench.scoring.scores import Scores
from nnunet_organbench.stats.results import analyse
from tests.stats.simulation import as_scores, separated, simulate
from tests.stats.synthetic import synthetic_cases

STUDIES = {2: 1500, 3: 1000, 10: 400}


@pytest.mark.parametrize("models", STUDIES)
@pytest.mark.parametrize(
    ("run_sd", "noisy", "most"), [(0, 0, 0.05), (0.004, 0, 0.05), (0.004, 2, 0.07)]
)
def test_equal_models_rarely_get_a_verdict(models, run_sd, noisy, most):
    scale = np.where(np.arange(models) < min(noisy, models - 1), 3, 1)
    dice = simulate(models, STUDIES[models], run_sd=run_sd, scale=scale)
    assert separated(dice).any(axis=1).mean() <= most


@pytest.mark.parametrize("models", STUDIES)
def test_a_gap_of_0_015_is_mostly_found(models):
    assert separated(simulate(models, 300, gap=0.015))[:, : models - 1].mean() >= 0.75


@pytest.mark.parametrize("models", [3, 10])
def test_one_erratic_model_does_not_hide_the_gaps_among_the_others(models):
    dice = simulate(models, 100, gap=0.02, scale=[1] * (models - 1) + [20])
    assert separated(dice)[:, : models - 2].mean() >= 0.75


@pytest.mark.parametrize("folds", [0, 5])
def test_a_lucky_seed_is_no_verdict(folds):
    dice = simulate(3, 600, folds=folds, cases=20, seeds=3, seed_sd=0.01)
    assert separated(dice, folds).any(axis=1).mean() <= 0.05


def test_more_seeds_find_smaller_gaps():
    one, five = (separated(simulate(3, 150, gap=0.007, seeds=seeds))[:, :2] for seeds in (1, 5))
    assert five.mean() > one.mean() + 0.2


def test_the_results_hold_the_simulated_test():
    dice = simulate(4, 12, gap=0.01)
    pairs = analyse(as_scores(dice)).pairs.query("reference < challenger and organ != 'overall'")
    assert list(pairs["p_all_pairs"] < 0.05) == list(separated(dice).ravel())


def test_two_models_get_scipys_t_test_on_the_fold_means():
    dice = simulate(2, 3, run_sd=0.02)
    folds = dice.reshape(2, 5, 60, 3).mean(axis=2)
    folds = np.dstack([folds, folds.mean(axis=2)])
    expected = stats.ttest_rel(*folds)

    results = analyse(as_scores(dice))

    pairs = results.pairs.query("reference == '0'")
    np.testing.assert_allclose(pairs["p_all_pairs"], expected.pvalue)
    np.testing.assert_allclose(pairs[["ci_low", "ci_high"]].T, expected.confidence_interval())
    own = stats.ttest_1samp(folds[0], 0).confidence_interval()
    np.testing.assert_allclose(results.by_organ("dice", "ci_low")["0"], own.low)
    assert set(pairs["test"]) == {"paired t-test over folds"}
    assert results.tests.empty


def test_seeds_are_averaged_last_and_their_spread_is_kept():
    cases = as_scores(simulate(2, 2, seeds=3, cases=4, seed_sd=0.02)).cases
    cases = cases.query("model == '0' or seed > 0").sample(frac=0.95, random_state=0)
    by_seed = (
        cases.groupby(["model", "organ", "seed", "fold"])["dice"].mean().unstack().mean(axis=1)
    )

    results = analyse(Scores(cases))

    for ours, theirs in (("mean", "mean"), ("sd_seeds", "std")):
        expected = by_seed.groupby(["organ", "model"]).agg(theirs).unstack()
        actual = results.by_organ("dice", ours).loc[expected.index, expected.columns]
        np.testing.assert_allclose(actual, expected)
    assert results.summary["n"].max() == 20
    assert results.design.test == "paired t-test over folds and seeds"


def test_identical_scores_are_not_separable():
    results = analyse(as_scores(simulate(1, 2).repeat(3, axis=0)))
    assert set(results.verdicts["verdict"]) == {"leader", "not separable"}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda cases: cases["fold"] * 0, "One fold is one training run"),
        (lambda cases: cases["fold"] * 0 - 1, "do not say which fold"),
        (lambda cases: cases["fold"].mask(cases["model"] == "Model A"), "Only some models"),
        (lambda cases: (cases["fold"] + (cases["model"] == "Model A")) % 5, "the same folds"),
    ],
)
def test_without_shared_folds_there_is_no_verdict_but_a_reason(change, reason):
    results = analyse(Scores(synthetic_cases(folds=5, gap=9).assign(fold=change)))
    assert set(results.verdicts["verdict"]) == {"leader", "not tested"}
    assert reason in results.untested
