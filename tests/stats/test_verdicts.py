import numpy as np
import pandas as pd
import pytest

from nnunet_organbench import InputError
from nnunet_organbench.scoring.scores import Scores
from nnunet_organbench.stats.cube import ScoreCube, by_case
from nnunet_organbench.stats.pairs import case_gaps
from nnunet_organbench.stats.results import analyse
from nnunet_organbench.stats.wilcoxon import holm, p_greater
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
    first, second = np.triu_indices(10, k=1)
    for seed in range(studies):
        cube = ScoreCube(synthetic_cases(10, 60, 2, gap=0, seed=seed))
        gaps = case_gaps(by_case(cube.values("dice")), 2, first, second)
        p = p_greater(np.vstack([gaps, -gaps])).reshape(2, -1)
        leader = cube.means(cube.values("dice"))[:, -1].argmax()
        verdicts += (holm(2 * p.min(axis=0)) < 0.05).any()
        published += (p[np.stack([first, second]) == leader] < 0.05).any()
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


@pytest.mark.parametrize("seed", range(20))
def test_the_cases_values_add_up_to_the_gap_between_the_means(seed):
    rng = np.random.default_rng(seed)
    scores = np.where(rng.random((3, 12, 4)) < 0.25, np.nan, rng.random((3, 12, 4)))
    scores[:, 0] = 0.5
    means, (first, second) = np.nanmean(scores, axis=1).mean(axis=1), np.triu_indices(3, k=1)
    gaps = case_gaps(scores, 4, first, second)
    np.testing.assert_allclose(np.nanmean(gaps, axis=1), means[first] - means[second])


def test_spurious_organs_count_in_the_verdict_as_they_do_in_the_mean():
    same = list(np.linspace(0.7, 0.95, 30) ** 0.3)
    assert standing(liver(a=[*same, np.nan], b=[*same, 0]))["b"] == "not separable"
    assert standing(liver(a=same + [np.nan] * 12, b=same + [0] * 12))["b"] == "behind"


def test_overall_means_over_different_organs_get_no_verdict():
    cases = synthetic_cases(2, 30, 3, gap=9).query("model != 'Model A' or organ != 'spleen'")
    overall = analyse(Scores(cases)).verdicts.query("organ == 'overall'")
    assert set(overall["verdict"]) == {"leader", "not tested"}


@pytest.mark.parametrize("known_by", [["status"], ["reference_ml"], []])
@pytest.mark.parametrize("folds", [0, 5])
def test_an_organ_that_no_reference_has_changes_nothing_but_the_false_positives(known_by, folds):
    columns = ["model", "fold", "case", "organ", "dice", *known_by]
    cases = synthetic_cases(3, 20, 2, gap=6, folds=folds)
    clean = analyse(Scores(cases[columns]))
    best = clean.ranked_models[0]
    invented = cases[cases["model"] == best][:1].assign(
        organ="prostate", status="spurious", dice=0.0, reference_ml=0.0
    )

    results = analyse(Scores(pd.concat([cases, invented])[columns]))

    pd.testing.assert_frame_equal(results.verdicts, clean.verdicts)
    assert results.by_organ("dice").loc["prostate"].isna().all()
    assert results.false_positives.to_dict("index") == {
        "prostate": dict.fromkeys(clean.ranked_models, 0) | {best: 1}
    }
    assert f"1 false positive: 1 by {best}" in results.notes[0]


def test_past_a_million_pairs_only_the_leaders_are_listed_and_no_verdict_changes(monkeypatch):
    scores = Scores(synthetic_cases(5, 20, 2, gap=4))
    whole = analyse(scores, reference_model="Model C")
    monkeypatch.setattr("nnunet_organbench.stats.pairs.MAX_ROWS", 10)
    monkeypatch.setattr("nnunet_organbench.stats.pairs._AT_A_TIME", (3, 1000))
    short = analyse(scores, reference_model="Model C")
    assert len(short.pairs) < len(whole.pairs)
    assert "pairs.csv" in short.notes[0]
    pd.testing.assert_frame_equal(short.verdicts, whole.verdicts)
    pd.testing.assert_frame_equal(short.tests, whole.tests)


def test_scores_past_a_limit_are_refused():
    names = {"model": [f"m{n % 100}" for n in range(2001)], "organ": map(str, range(2001))}
    with pytest.raises(InputError, match="200,100 combinations of model and organ"):
        analyse(Scores(pd.DataFrame(names).assign(case="a", dice=0.5)))


def test_unequal_folds_and_tolerances_are_findings():
    cases = synthetic_cases(2, folds=2)
    second = cases["model"] == "Model B"
    cases.loc[second, "fold"] = 1 - cases["fold"]
    cases.loc[second & (cases["organ"] == "spleen"), "tolerance_mm"] = 3
    findings = " ".join(analyse(Scores(cases)).findings)
    assert "differ for 20 cases" in findings
    assert "more than one tolerance for spleen" in findings
