import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from nnunet_organbench import InputError, compare
from nnunet_organbench.analysis.writing import write_results
from nnunet_organbench.scoring.scores import Scores
from tests.stats.synthetic import synthetic_cases


def judged(cases, limits, **options):
    return write_results(Scores(cases), None, limits=limits, **options)


def rows(**columns):
    table = pd.DataFrame(columns)
    return table.assign(model="net", organ="liver", case=[f"c{n}" for n in range(len(table))])


@pytest.mark.parametrize("seed", range(3))
def test_pass_rates_equal_a_count_case_by_case_and_scipys_exact_interval(seed):
    cases = synthetic_cases(3, 40, ["liver", "gallbladder", "esophagus"], gap=4, seed=seed)
    limits = {
        "pass_rate": 0.6,
        "default": {"Dice": 0.85, "hd95": 8},
        "Gall bladder": {"dice": False, "recall": {"min": 0.8, "max": 0.95}, "pass_rate": 0.4},
    }
    results = judged(cases, limits)

    def passes(row):
        if row.organ == "gallbladder":
            return row.hd95_mm <= 8 and 0.8 <= row.recall <= 0.95
        return row.dice >= 0.85 and row.hd95_mm <= 8

    cases = cases[cases["status"] != "absent"]
    cases = cases.assign(passes=[passes(row) for row in cases.itertuples()])
    assert len(results.acceptance) == 9
    for row in results.acceptance.itertuples():
        own = cases.query("model == @row.model and organ == @row.organ")["passes"]
        assert (row.n, row.passed) == (len(own), own.sum())
        assert (row.ci_low, row.ci_high) == pytest.approx(
            binomtest(own.sum(), len(own)).proportion_ci()
        )
        required = 0.4 if row.organ == "gallbladder" else 0.6
        assert row.verdict == ("pass" if own.mean() >= required else "fail")
    keys = ["model", "case", "organ"]
    listed = results.failures.set_index(keys).index
    assert set(listed) == set(cases[~cases["passes"]].set_index(keys).index)


def test_a_score_at_its_limit_passes_and_by_default_every_case_must():
    five_voxels = 5 * float(np.float32(0.6))
    results = judged(rows(hd95_mm=[3, five_voxels, 3.001]), {"liver": {"hd95": 3}})
    assert five_voxels > 3
    assert results.failures[["case", "value", "max"]].to_numpy().tolist() == [["c2", 3.001, 3]]
    assert results.acceptance["verdict"].tolist() == ["fail"]


def test_a_missed_organ_fails_without_a_distance_and_an_unscored_one_is_not_counted():
    cases = rows(
        status=["found", "missed", "absent", "spurious", "spurious"],
        dice=[0.9, 0, np.nan, 0, np.nan],
        hd95_mm=[1, np.nan, np.nan, np.nan, np.nan],
    )
    results = judged(cases, {"liver": {"hd95": 3}})
    assert results.failures["reason"].tolist() == ["missed", "spurious"]
    assert results.acceptance[["n", "passed"]].to_numpy().tolist() == [[3, 1]]


def test_a_number_limits_a_signed_metric_on_both_sides():
    cases = rows(dice=[0.9] * 3, volume_difference_percent=[-12, 9, 11])
    failures = judged(cases, {"default": {"volume_difference_percent": 10}}).failures
    assert failures["value"].tolist() == [-12, 11]


def test_a_case_is_counted_once_and_must_pass_with_every_seed():
    cases = pd.concat([rows(dice=[0.9, 0.9, 0.5], seed=0), rows(dice=[0.9, 0.7, 0.4], seed=1)])
    results = judged(cases, {"default": {"dice": 0.8}})
    assert results.acceptance[["n", "passed"]].to_numpy().tolist() == [[3, 1]]
    assert results.failures["value"].tolist() == [0.7, 0.4]


def test_a_case_without_its_rating_can_fail_but_cannot_pass():
    ratings = pd.DataFrame({"Case": ["c0", "c1"], "Organ": "Liver", "Rating": [5, 2]})
    limits = {"liver": {"dice": 0.8, "rating": {"min": 4}}}
    rates = judged(rows(dice=[0.9, 0.9, 0.9, 0.5]), limits, ratings=ratings).acceptance
    assert rates[["n", "passed", "not_checked"]].to_numpy().tolist() == [[3, 1, 1]]
    with pytest.raises(InputError, match=r"say which side is good. Write \{ min = 4 \}"):
        judged(rows(dice=[0.9, 0.9]), {"liver": {"rating": 4}}, ratings=ratings)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[liver]\ndice = 80", r"limits.toml: \[liver\] dice: Dice is always 0 to 1"),
        ("[liver]\ndise = 0.8", "Did you mean 'dice'"),
        ("[livre]\ndice = 0.8", "Did you mean 'liver'"),
        ("dice = 0.8", r"Put it under \[default\]"),
        ("pass_rate = 90\n[liver]\ndice = 0.8", "0.9 for 90%"),
        ('[liver]\ndice = "0.8"', "no quotes and no unit"),
        ("[liver]\ndice = nan", "not a number"),
        ("[liver]\ndice = { min = 0.9, max = 0.8 }", "Swap them"),
        ("[liver]\ndice = { least = 0.9 }", "give min, max or both"),
        ("[liver]\ndice = 0.8\nDice = 0.9", "given twice"),
        ("[liver]\ndice = 0.8\n[Liver]\ndice = 0.9", "the same organ"),
        ("[liver]\napl = 100", "Score with --metrics radiotherapy"),
        ("[spleen]\ndice = 0.8", "no limit for any scored organ"),
        ("", "no limit for any scored organ"),
    ],
)
def test_a_faulty_limits_file_is_refused_with_its_fix(tmp_path, text, message):
    (tmp_path / "limits.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        compare(rows(dice=[0.9]), tmp_path / "out", limits=tmp_path / "limits.toml")
    assert not (tmp_path / "out").exists()


def test_the_example_preset_judges_small_organs_by_distance():
    applied = judged(synthetic_cases(1, 3, ["liver", "Glnd_Adrenal_L"]), "example").judged.applied
    assert {organ: list(map(str, own)) for organ, own in applied.items()} == {
        "liver": ["at least 0.8", "at most 3 mm"],
        "Glnd_Adrenal_L": ["at most 2 mm"],
    }
