import numpy as np
import pandas as pd
import pytest
from scipy import stats

from nnunet_organbench.metrics.catalog import METRICS
from nnunet_organbench.scoring.scores import Scores
from nnunet_organbench.stats import rankings
from nnunet_organbench.stats.cube import ScoreCube
from nnunet_organbench.stats.results import analyse
from tests.stats.synthetic import synthetic_cases


@pytest.mark.parametrize("metric", ["dice", "hd95_mm", "precision"])
def test_folds_are_averaged_first_and_overall_is_the_mean_of_organ_means(metric):
    cases = synthetic_cases(2, 23, 5, folds=5)
    cases.loc[(cases["fold"] == 1) & (cases["organ"] == "spleen"), metric] = np.nan
    by_fold = cases.groupby(["model", "fold", "organ"])[metric].mean().unstack()
    by_fold["overall"] = by_fold.mean(axis=1)

    results = analyse(Scores(cases))

    for ours, theirs in (("mean", "mean"), ("sd", "std")):
        actual = results.by_organ(metric, ours)
        np.testing.assert_allclose(
            actual, by_fold.groupby("model").agg(theirs).T.loc[actual.index, actual.columns]
        )


def test_counts_quantiles_and_failures_equal_pandas():
    cases = synthetic_cases(1, 400, ["left_adrenal_gland"])
    summary = analyse(Scores(cases)).summary.query("organ != 'overall'").set_index("metric")
    dice, status = summary.loc["dice"], cases["status"]
    in_reference = cases[status.isin(["found", "missed"])]

    assert dice["n"] == cases["dice"].count()
    assert dice["missed"] == (status == "missed").sum() > 0
    assert dice["spurious"] == (status == "spurious").sum()
    assert dice["sd"] == pytest.approx(cases["dice"].std())
    assert dice["q05"] == pytest.approx(cases["dice"].quantile(0.05))
    assert dice["failure_rate"] == pytest.approx((in_reference["dice"] < 0.5).mean())
    found = cases.loc[status == "found", "hd95_mm"].mean()
    assert summary.at["hd95_mm", "mean_found"] == pytest.approx(found)


def test_intervals_agree_with_scipys_paired_bootstrap():
    cases = synthetic_cases(2, 200, ["liver"]).query("status == 'found'")
    a, b = (cases.loc[cases["model"] == name, "dice"].to_numpy() for name in ("Model A", "Model B"))
    results = analyse(Scores(cases))
    for row, sample in ((results.summary.iloc[0], a), (results.pairs.iloc[0], a - b)):
        low, high = stats.bootstrap(
            (sample,), np.mean, method="percentile", rng=0
        ).confidence_interval
        assert [row["ci_low"], row["ci_high"]] == pytest.approx([low, high], abs=(high - low) / 12)


def test_intervals_follow_the_seed_and_not_the_order_of_rows():
    cases = synthetic_cases()

    def ends(table, seed):
        return analyse(Scores(table), seed=seed).by_organ("dice", "ci_low").sort_index()

    np.testing.assert_allclose(ends(cases, 1), ends(cases[::-1], 1))
    assert not np.allclose(ends(cases, 1), ends(cases, 2))


def test_rank_intervals_are_wide_for_like_models_and_narrow_for_a_poor_one():
    cases = synthetic_cases(3, 40, 2, gap=0)
    cases.loc[cases["model"] == "Model C", "dice"] *= 0.5
    rows = analyse(Scores(cases)).summary.query("organ == 'overall' and metric == 'dice'")
    assert rows[["rank_low", "rank_high"]].to_numpy().tolist() == [[1, 2], [1, 2], [3, 3]]


def test_a_miss_can_change_the_leader_with_the_rule():
    rows = [("a", "1", "found", 1), ("a", "2", "missed", 500)]
    rows += [("b", "1", "found", 3), ("b", "2", "found", 3)]
    table = pd.DataFrame(rows, columns=["model", "case", "status", "hd95_mm"])
    means = rankings.missed_rule_means(ScoreCube(table.assign(organ="liver", diagonal_mm=500)))
    assert [list(each[:, 0]) for each in means.values()] == [[250.5, 3], [1, 3]]
    assert rankings.moved(means, METRICS["hd95_mm"])[1].all()


def test_the_papers_figures_come_from_its_tables(published):
    def overall(name, metric):
        wide = pd.read_csv(published / f"{name}.csv", index_col="model")
        printed = wide.pop("overall")
        long = wide.reset_index().melt("model", var_name="organ", value_name=metric)
        means = analyse(Scores(long.assign(case="all"))).by_organ(metric).loc["overall"]
        np.testing.assert_allclose(
            means[printed.index], printed, atol=0.001 if metric == "dice" else 0.03
        )
        return means, printed

    (amos, printed), (external, _) = overall("amos_dice", "dice"), overall("external_dice", "dice")
    parameters = pd.read_csv(published / "efficiency_a100.csv", index_col="model")["params_m"]

    assert round(rankings.correlation(amos, external, "spearman"), 2) == 0.84
    assert round(rankings.size_correlations(amos, parameters)[0], 2) == -0.52
    # This figure needs the two U-Mambas tied, as they are in the printed means.
    assert round(rankings.size_correlations(printed, parameters)[1], 2) == -0.39
    tiers = rankings.tiers(overall("amos_hd95_mm", "hd95_mm")[0])
    assert tiers[1:] == [["Swin\xa0UNETR", "nnFormer"], ["SegResNet", "UNETR"]]
