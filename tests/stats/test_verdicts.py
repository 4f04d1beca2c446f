import numpy as np
import pandas as pd

from nnunet_organbench.scoring.scores import Scores
from nnunet_organbench.stats.bootstrap import Bootstrap
from nnunet_organbench.stats.cube import ScoreCube
from nnunet_organbench.stats.pairs import all_pairs
from nnunet_organbench.stats.results import analyse
from tests.stats.synthetic import synthetic_cases


def liver(metric="dice", **models):
    parts = [
        pd.DataFrame({"model": name, "case": range(len(v)), "organ": "liver", metric: v})
        for name, v in models.items()
    ]
    return analyse(Scores(pd.concat(parts).astype({"case": str})))


def standing(results):
    rows = results.verdicts[results.verdicts["organ"] == "liver"]
    return dict(zip(rows["model"], rows["verdict"], strict=True))


def test_identical_models_rarely_get_a_verdict_though_the_published_test_finds_gaps():
    studies, verdicts, published = 300, 0, 0
    bootstrap = Bootstrap(60, seed=0)
    for seed in range(studies):
        cases = synthetic_cases(10, 60, 2, gap=0, seed=seed)
        pairs = all_pairs(ScoreCube(cases[["model", "case", "organ", "status", "dice"]]), bootstrap)
        overall = pairs[pairs["organ"] == "overall"]
        leader = overall.groupby("reference")["mean_difference"].mean().idxmax()
        verdicts += (overall["p_all_pairs"] < 0.05).any()
        published += (overall.loc[overall["reference"] == leader, "p_one_sided"] < 0.05).any()
    assert verdicts / studies <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / studies)
    assert published / studies > 0.4


def test_lower_is_better_for_distances():
    base = np.linspace(2, 9, 30)
    results = liver(
        "hd95_mm", far=base * 2, near=base, noisy=base + np.tile([-1, 1], 15) * base / 20
    )
    assert standing(results) == {"near": "leader", "noisy": "not separable", "far": "behind"}
    assert (results.verdicts["mean_difference"].dropna() > 0).all()


def test_a_model_that_wins_most_cases_is_never_called_behind():
    steady = np.linspace(0.8, 0.9, 40)
    brittle = np.append(steady[:-2] * 1.02, [0, 0])
    verdicts = standing(liver(steady=steady, brittle=brittle))
    assert verdicts == {"steady": "leader", "brittle": "ahead case by case"}


def test_models_with_no_pair_are_not_tested_and_the_gaps_are_named():
    results = liver(a=[0.9, np.nan], b=[np.nan, 0.8])
    assert standing(results) == {"a": "leader", "b": "not tested"}
    assert "a (liver in 1)" in results.findings[0]


def test_cross_validated_scores_get_no_test_and_no_interval():
    results = analyse(Scores(synthetic_cases(folds=5, gap=9)))
    assert results.tests.empty and results.pairs.empty
    assert set(results.verdicts["verdict"]) == {"leader", "not tested"}
    assert results.summary[["ci_low", "rank_low"]].isna().all(axis=None)
    assert "never tested" in results.untested


def test_unequal_folds_and_tolerances_are_findings():
    cases = synthetic_cases(2, folds=2)
    second = cases["model"] == "Model B"
    cases.loc[second, "fold"] = 1 - cases["fold"]
    cases.loc[second & (cases["organ"] == "spleen"), "tolerance_mm"] = 3
    findings = " ".join(analyse(Scores(cases)).findings)
    assert "differ for 20 cases" in findings
    assert "more than one tolerance for spleen" in findings
