"""Warnings stay with their scores, and no file of the user's is lost, whatever came before."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nnunet_organbench import InputError, compare, compare_cohorts
from nnunet_organbench.analysis.folder import OutputFolder
from nnunet_organbench.analysis.saved.joining import read_scores
from nnunet_organbench.analysis.writing import write_results
from nnunet_organbench.scoring.scores import Scores
from tests.stats.synthetic import synthetic_cases

WARNING = "Left is right."


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scored(folder, model="unet", folds=0, **settings):
    scores = Scores(synthetic_cases([model], 4, 1, folds=folds), settings, findings=(WARNING,))
    return write_results(scores, folder, report=False)


def findings(tables):
    return " ".join(read_scores(tables, False).findings)


def test_a_warning_follows_links_copies_edits_and_reruns():
    results = scored("first")
    Path("first").rename("a")
    Path("link.csv").symlink_to("a/cases.csv")
    shutil.copy("a/cases.csv", "a/final.csv")
    pd.read_csv("a/cases.csv")[1:].to_excel("a/cases_checked.xlsx")
    for each in ("a", "link.csv", "a/final.csv", "a/cases_checked.xlsx", {"b": "a"}, results):
        assert WARNING in findings(each)

    for source, out in ("aa", "ab", "bb", "bc", "ca"):
        assert compare(source, out, report=False).findings == (WARNING,)


def test_unequal_rules_are_remembered_through_a_table_that_has_none():
    scored("a", convention="monai")
    scored("c", "swin", convention="medpy")
    compare(["a", synthetic_cases(["other"], 4, 1)], "b", report=False)
    assert "--convention (medpy and monai)" in findings(["b", "c"])


def test_scores_that_stay_in_the_output_folder_keep_their_record():
    scored("out", convention="monai")
    for _ in range(2):
        results = compare_cohorts({"a": "out"}, "out", report=False)["a"]
        assert (results.findings, results.scores.settings) == ((WARNING,), {"convention": "monai"})

    compare_cohorts({"a": "out"}, "two", report=False)
    with pytest.raises(InputError, match="--cohort a two/a"):
        compare("two")
    for _ in range(2):
        assert compare("two/a", "two", report=False).findings == (WARNING,)


def test_removing_the_folds_is_a_finding():
    scored("a", folds=2)
    pd.read_csv("a/cases.csv").drop(columns="fold").to_csv("a/cases.csv", index=False)
    assert "their folds were removed" in findings("a")
    assert "fold_all" in findings(synthetic_cases(1, 2, 1).assign(fold="all"))


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:200],
        lambda text: json.dumps(json.loads(text) | {"outputs": 7}),
        lambda text: json.dumps(json.loads(text) | {"findings": None}),
        lambda text: json.dumps(json.loads(text) | {"format_version": 99}),
    ],
)
def test_a_record_that_cannot_be_read_is_not_passed_over(damage):
    scored("a")
    path = Path("a/provenance.json")
    path.write_text(damage(path.read_text()))
    for attempt in (lambda: compare("a"), lambda: scored("a")):
        with pytest.raises(InputError, match=r"provenance\.json"):
            attempt()


def test_an_edited_record_is_not_replaced():
    scored("a")
    path = Path("a/provenance.json")
    path.write_text(text := json.dumps(json.loads(path.read_text()) | {"remark": "mine"}))
    with pytest.raises(InputError, match=r"provenance\.json, which organbench did not write"):
        scored("a")
    assert path.read_text() == text


def test_a_folder_of_the_first_format_takes_a_rerun():
    shutil.copytree(Path(__file__).parents[1] / "stored/format-1/scores", "old")
    assert compare("old", "old", report=False).scores.settings["convention"] == "monai"


def test_no_history_of_runs_and_edits_costs_a_users_file():
    names = ["cases.csv", "a/cases.csv", "figures/x.png"]
    for seed in range(25):
        rng, folder, mine = np.random.default_rng(seed), Path(f"out{seed}"), {}
        for _ in range(12):
            files = {name: b"%d" % rng.integers(2) for name in names if rng.random() < 0.5}
            name = names[rng.integers(3)]
            path, action = folder / name, rng.choice(["run", "run", "write", "link", "remove"])
            if action == "run":
                blocked = any(mine.get(each, data) != data for each, data in files.items())
                try:
                    OutputFolder(folder).write(files, {}, [])
                except InputError:
                    assert blocked
                else:
                    assert all((folder / n).read_bytes() == data for n, data in files.items())
            elif action == "remove":
                if mine.pop(name, None):
                    path.unlink()
            elif not path.exists() or action == "write":
                # A new file may happen to equal what a run is about to write.
                mine[name] = b"edited" if path.exists() else b"%d" % rng.integers(2)
                path.parent.mkdir(parents=True, exist_ok=True)
                if action == "link":
                    path.symlink_to(Path(f"target{seed}-{names.index(name)}").absolute())
                path.write_bytes(mine[name])
            assert {each: (folder / each).read_bytes() for each in mine} == mine


def summary(folder, cases, *, made_in=None, tp=3):
    Path(folder).mkdir(parents=True, exist_ok=True)
    rows = [
        {
            "reference_file": f"/gt/{case}.nii.gz",
            "prediction_file": f"/results/{made_in or folder}/{case}.nii.gz",
            "metrics": {"1": {"TP": tp, "FP": 1, "FN": 1}},
        }
        for case in cases
    ]
    for case in cases:
        Path(folder, f"{case}.nii.gz").touch()
    Path(folder, "summary.json").write_text(json.dumps({"metric_per_case": rows}))
    return Path(folder, "summary.json")


def folds(tables):
    cases = read_scores(tables, False).cases
    return {model: list(rows["fold"]) for model, rows in cases.groupby("model")}


def test_fold_all_is_known_through_links_and_under_another_name():
    summary("M/fold_all/validation", "ab", made_in="elsewhere")
    Path("unet").symlink_to("M/fold_all/validation")
    Path("swin.json").symlink_to("M/fold_all/validation/summary.json")
    moved = summary("final", "ab", made_in="M/fold_all/validation")
    Path("M/fold_all/validation/dice.csv").write_text("case,liver\na,0.9\n")
    aside = summary("N/fold_all_v2/validation_raw", "a")
    for each in ("M", "unet", "swin.json", moved, aside, "unet/dice.csv"):
        assert "fold_all" in findings(each)
    assert set(folds(["unet", "swin.json", moved])) == {"unet", "swin", "final"}


def test_a_fold_that_was_put_aside_is_no_model():
    summary("unet/fold_0/validation", "ab")
    summary("unet/fold_1/validation", "c")
    summary("unet/fold_1_old/validation", "c", tp=9)
    scores = read_scores("unet", False)
    assert scores.cases[["model", "dice"]].to_numpy().tolist() == [["unet", 0.75]] * 3
    assert "fold_1_old left out" in scores.notes[0]
    with pytest.raises(InputError, match=r"duplicate rows.*\n.*fold_1_old"):
        compare(sorted(Path().glob("unet/*/validation/summary.json")))


def test_folds_from_two_machines_are_one_model_and_two_runs_are_two():
    one, two = summary("x/unet/fold_0/validation", "a"), summary("y/unet/fold_1/validation", "b")
    assert folds([one, two]) == {"unet": [0, 1]}
    assert folds([one, summary("z/unet/fold_0/validation", "a")]) == {"x": [0], "z": [0]}


def test_ensembles_and_pooled_results_stay_cross_validated():
    for model in ("unet", "swin"):
        summary(f"D/{model}/fold_0/validation", "ab")
        summary(f"D/{model}/fold_1/validation", "c")
    name = "ensemble___unet___swin___0_1"
    summary(f"D/ensembles/{name}", "abc")
    after = summary(f"D/ensembles/{name}/postprocessed", "abc")
    pooled = summary("D/unet/crossval_results_folds_0_1", "abc")
    moved = summary("best", "abc", made_in=f"D/ensembles/{name}")

    assert folds(sorted(Path("D").iterdir())) == {m: [0, 0, 1] for m in (name, "unet", "swin")}
    assert folds([after, pooled]) == {name: [0, 0, 1], "unet": [0, 0, 1]}
    assert folds(moved) == {"best": [-1] * 3}


def test_labels_may_not_contradict_the_models_own():
    summary("unet/fold_0/validation", "a")
    Path("unet/dataset.json").write_text('{"labels": {"background": 0, "liver": 1}}')
    assert list(compare("unet", labels={"Liver": 1}).cases["organ"]) == ["liver"]
    with pytest.raises(InputError, match=r"1 is liver in .*dataset\.json.* but spleen in amos"):
        compare("unet", labels="amos")
