import json

import pandas as pd
import pytest

from nnunet_organbench import InputError, compare
from nnunet_organbench.analysis.writing import write_results
from nnunet_organbench.cli.main import main
from nnunet_organbench.scoring.scores import Scores
from tests.stats.synthetic import synthetic_cases

CLEAN = "model,case,organ,dice,hd95_mm\nA,01,liver,0.9,1.125\nA,02,liver,0.8,\nB,01,liver,0.7,12.5\nB,02,liver,0.6,3\n"  # noqa: E501


def saved(tmp_path, text, name="scores.csv"):
    path = tmp_path / name
    path.write_text(text, encoding="utf-8", newline="")
    return path


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "My scores\n\n" + CLEAN.replace("B,01", "\n,,,,\nB,01"),
        CLEAN.replace("model,case,organ,dice,hd95_mm", "Method,Case ID,ORGAN,DSC,HD95 (mm)"),
        CLEAN.replace("B,02,liver", "b,02.nii.gz,Liver").replace("0.8,", "0.8,NA"),
        CLEAN.replace("0.9,", "90%,").replace("12.5", "12.5 mm"),
        CLEAN.replace("hd95_mm", "95% HD")
        .replace("dice", "Dice (%)")
        .replace("0.", "")
        .replace("liver,9", "liver,90")
        .replace("8,", "80,")
        .replace("7,", "70,")
        .replace("6,", "60,"),
        CLEAN
        + "A,Mean,liver,0.85 ± 0.07,1\nA,Max,liver,0.9,1\nA,01,All organs,0.9,1\nTotal,,,3,\n",
        CLEAN + "A,01,Background,1,0\n",
        CLEAN.replace("B,01", "B,/data/labelsTs/01.nii.gz").replace("B,02", "B,2"),
        CLEAN.replace("0.8,", "0.8,#DIV/0!"),
        CLEAN.replace("\n", ',"two\nlines, and a comma"\n'),
        CLEAN.replace("B,01", "model,case,organ,dice,hd95_mm\nB,01"),
    ],
)
def test_a_table_as_people_save_it_reads_as_the_clean_one(tmp_path, text):
    cases = compare(saved(tmp_path, text)).cases
    assert cases.drop(columns="fold").fillna(-1).to_numpy().tolist() == [
        ["A", "01", "liver", 0.9, 1.125],
        ["A", "02", "liver", 0.8, -1],
        ["B", "01", "liver", 0.7, 12.5],
        ["B", "02", "liver", 0.6, 3],
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "A,01,liver,0.5,1\n", r"A / 01 / liver: .*line 2 and .*line 6"),
        (CLEAN + "A,03,liver,0.5,1\n", "B lacks 03"),
        (CLEAN.replace("0.9", "90"), "line 2.*outside 0 to 1"),
        (CLEAN.replace("0.9", "0,9"), "line 2: 6 cells"),
        (CLEAN.replace("0.9", "good"), "line 2.*not a number"),
        (CLEAN.replace("1.125", '"1,125"'), "line 2.*decimal or thousands"),
        (CLEAN.replace("B,01", ",01"), "line 4: model"),
        (CLEAN.replace("case", "part"), "no column for case"),
        (CLEAN.replace("hd95_mm", "HD95 (voxels)"), "in voxels"),
        (CLEAN.replace("12.5", "12.5%"), "line 4.*no percentage"),
        (CLEAN.replace("12.5", "-1"), "line 4.*below 0"),
        (CLEAN.replace("dice", "Dice (%)"), "no value of A is above 1"),
        (CLEAN.replace("dice", "DSC%").replace("0.9", "90"), "no value of B is above 1"),
        (CLEAN.replace("12.5", '"12.5'), "line 4: a quote opens"),
        (CLEAN.replace("0.6,3", '0.6,"3'), "line 5: a quote opens"),
        (CLEAN.replace("A,01", 'A,"01').replace("A,02", 'A,"02'), "line 2: a quote opens"),
        (CLEAN.replace("0.7", "0.\0007"), "not UTF-8 text"),
        (CLEAN.replace("liver", "Mean"), "only summary rows"),
        (CLEAN.replace("B,01,liver", "B,01,1").replace("B,02,liver", "B,02,1"), "--labels"),
        ("", "no column for case"),
        (CLEAN.replace("hd95_mm", "DSC"), "more than one column for dice"),
        (CLEAN.replace("dice,hd95_mm", "x,y"), "no metric"),
        (CLEAN[:30], "no rows"),
    ],
)
def test_a_faulty_table_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        compare(saved(tmp_path, text), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_only_predicted_lists_what_it_left_out(tmp_path):
    results = compare(saved(tmp_path, CLEAN + "A,03,liver,0.5,1\n"), only_predicted=True)
    assert set(results.cases["case"]) == {"01", "02"}
    assert "B lacks 03" in results.findings[0]


def test_infinite_distances_are_a_finding(tmp_path):
    assert "1 infinite value" in compare(saved(tmp_path, CLEAN.replace("12.5", "inf"))).findings[0]


@pytest.mark.parametrize("folds", [0, 3])
def test_names_scores_and_settings_survive_a_round_trip(tmp_path, folds):
    names = [
        "<script>alert(1)</script>",
        "=1+1",
        "'=1+1x",
        "a_b",
        "100%",
        "../c/d",
        "NA",
        "-1",
        'q",;',
    ]
    cases = synthetic_cases(names[:3], names, names[3:], folds=folds)
    scores = Scores(cases, {"convention": "monai"}, findings=("Left is right.",), notes=("N.",))
    first = write_results(scores, tmp_path / "a", report=False)

    second = compare(tmp_path / "a", tmp_path / "b", report=False)

    assert second.cases[["model", "case", "organ"]].equals(cases[["model", "case", "organ"]])
    assert second.tests.empty == bool(folds)
    assert (second.findings, second.scores.settings) == (first.findings, scores.settings)
    for path in (tmp_path / "a").glob("*.csv"):
        assert path.read_bytes() == (tmp_path / "b" / path.name).read_bytes()
        assert not pd.read_csv(path, dtype=str).stack().str.startswith("=").any()


def test_tables_scored_under_different_conventions_are_a_finding(tmp_path):
    for name in ("monai", "medpy"):
        write_results(
            Scores(synthetic_cases([name]), {"convention": name}), tmp_path / name, report=False
        )
    results = compare([tmp_path / "monai", tmp_path / "medpy"])
    assert "--convention (medpy and monai)" in results.findings[0]
    assert "convention" not in results.scores.settings


def test_nnunet_summaries_keep_their_folds_and_organ_names(tmp_path):
    for model in ("plain", "swin"):
        for fold in (0, 1):
            folder = tmp_path / model / f"fold_{fold}/validation"
            folder.mkdir(parents=True)
            metrics = {"1": {"TP": 3, "FP": 2, "FN": 0}, "2": {"TP": 0, "FP": 0, "FN": 4}}
            case = {
                "metrics": metrics,
                "prediction_file": "p",
                "reference_file": f"/r/c{fold}.nii.gz",
            }
            saved(folder, json.dumps({"metric_per_case": [case]}), "summary.json")
        labels = {"labels": {"background": 0, "liver": 1, "spleen": 2}}
        saved(tmp_path / model, json.dumps(labels), "dataset.json")

    results = compare([tmp_path / "plain", *tmp_path.glob("swin/fold_*/validation/summary.json")])

    assert results.cases.iloc[2:4, :6].to_numpy().tolist() == [
        ["plain", 1, "c1", "liver", "found", 0.75],
        ["plain", 1, "c1", "spleen", "missed", 0],
    ]
    assert results.design.test == "paired t-test over folds"


def test_the_command_reports_two_cohorts_and_never_pools_them(tmp_path, capsys):
    cv, external, out = (str(tmp_path / name) for name in ("cv.csv", "external.csv", "out"))
    synthetic_cases(4, 10, 1, folds=2).to_csv(cv, index=False)
    synthetic_cases(4, list("uvwxyz"), 1).to_csv(external, index=False)

    assert main(["compare", cv, external]) == 2
    assert "--cohort" in capsys.readouterr().err
    assert main(["compare", "--cohort", "cv", cv, "--cohort", "a/b", external, "-o", out]) == 0

    assert "t-test over folds" in " ".join(capsys.readouterr().out.split())
    assert (
        "correlation between the cv and a/b rankings" in (tmp_path / "out/report.html").read_text()
    )
    assert pd.read_csv(tmp_path / "out/cv/tests.csv").empty
    assert len(pd.read_csv(tmp_path / "out/a_b/tests.csv")) == 18


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with saved(tmp_path, CLEAN).open("r+b") as file:
        file.truncate(2**31 + 1)  # sparse, so it takes no space
    with pytest.raises(InputError, match="more than 2 GiB"):
        compare(tmp_path / "scores.csv")


def test_a_file_in_the_way_stops_compare_before_the_statistics(tmp_path, monkeypatch):
    saved(tmp_path, "mine", "summary.csv")
    monkeypatch.delattr("nnunet_organbench.analysis.compare.write_results")
    with pytest.raises(InputError, match=r"summary\.csv, which organbench did not write"):
        compare(saved(tmp_path, CLEAN), tmp_path)
