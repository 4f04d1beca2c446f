import numpy as np
import pytest

from nnunet_organbench import InputError, compare
from nnunet_organbench.cli.main import main
from nnunet_organbench.stats.results import analyse
from tests.stats.simulation import as_scores, simulate
from tests.stats.synthetic import synthetic_cases


@pytest.mark.parametrize("folds", [0, 5])
def test_a_model_on_the_margin_is_rarely_shown_within_it_and_an_equal_one_mostly_is(folds):
    def share_within(gap):
        dice = simulate(3, 150, gap=gap, folds=folds, cases=30, run_sd=0.004 * bool(folds))
        verdicts = analyse(as_scores(dice, folds), margins={("dice", ""): 0.02}).verdicts
        return (verdicts["margin_verdict"] == "within the margin").groupby(verdicts["organ"]).any()

    assert share_within(0.02).mean() <= 0.05
    assert share_within(0).mean() >= 0.75


def test_a_margin_is_a_verdict_of_its_own_by_metric_and_organ():
    cases = synthetic_cases(1, 30, ["liver", "right_kidney"]).query("status == 'found'")
    wobble = np.resize([0.9, 1.1], len(cases))
    worse = cases.assign(model="B", dice=cases["dice"] - 0.005 * wobble)
    worse["assd_mm"] += wobble
    margin = {"Dice": 0.01, "dice:Kidney Right": 0.004, "ASSD:liver": "2 mm"}

    verdicts = compare([cases, worse], margin=margin).verdicts.query("model == 'B'")

    given = verdicts.dropna(subset="margin").set_index(["metric", "organ"])
    assert set(given["verdict"]) == {"behind"}
    assert dict(given["margin_verdict"]) == {
        ("dice", "liver"): "within the margin",
        ("dice", "right_kidney"): "not shown within the margin",
        ("dice", "overall"): "within the margin",
        ("assd_mm", "liver"): "within the margin",
    }


@pytest.mark.parametrize(
    ("margin", "message"),
    [
        ({"dise": 0.01}, "Did you mean 'dice'"),
        ({"dice:splen": 0.01}, "Did you mean 'spleen'"),
        ({"dice": 1}, "above 0 and below 1"),
        ({"dice": "0,01"}, "such as 0.01"),
        ({"dice": float("nan")}, "above 0"),
        ({"dice": -0.01}, "above 0"),
        ({"dice": 0.01, "DICE": 0.02}, "twice"),
        ({"hd95": 2}, "have no HD95"),
        (0.01, "Name its metric"),
    ],
)
def test_a_margin_that_cannot_apply_is_refused(margin, message):
    with pytest.raises(InputError, match=message):
        compare(synthetic_cases(2, 6, 1)[["model", "case", "organ", "dice"]], margin=margin)


def test_the_command_prints_who_is_within_the_margin(tmp_path, capsys):
    synthetic_cases(2, 40, 1, gap=0).to_csv(tmp_path / "s.csv", index=False)
    main(["compare", str(tmp_path / "s.csv"), "--margin", "dice:spleen=0.2"])
    assert ["spleen", "Dice", "0.2"] in [
        line.split()[:3] for line in capsys.readouterr().out.splitlines()
    ]
