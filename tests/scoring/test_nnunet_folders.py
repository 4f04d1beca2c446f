import json
import shutil

import numpy as np
import pandas as pd
import pytest

from nnunet_organbench import InputError, evaluate
from nnunet_organbench.scoring.folders import score_folders
from tests.io.samples import LABELS, abdomen, save, save_json

SPLIT = [{"val": ["a", "b"]}, {"val": ["c"]}, {"val": ["d"]}]


@pytest.fixture
def truth(tmp_path, monkeypatch):
    monkeypatch.delenv("nnUNet_preprocessed", raising=False)
    for case in "abcd":
        save(tmp_path / f"raw/labelsTr/{case}.nii.gz", abdomen())
    return tmp_path / "raw/labelsTr"


@pytest.fixture
def model(tmp_path):
    """Two folds of three, as nnU-Net leaves them."""
    folder = tmp_path / "nnUNet_results/Dataset001_X/Trainer__Plans__3d"
    save_json(folder / "dataset.json", {"labels": LABELS})
    save_json(folder / "plans.json", {})
    save_json(folder / "splits_final.json", SPLIT)
    for fold, cases in enumerate(SPLIT[:2]):
        for case in cases["val"]:
            save(folder / f"fold_{fold}/validation/{case}.nii.gz", abdomen(1))
    return folder


def folds(scores):
    return scores.cases.groupby("case").fold.first().to_dict()


def test_a_model_folder_and_its_folds_are_expected_to_hold_their_splits_cases(truth, model):
    save_json(model / "fold_0/validation/organbench.json", {"checkpoint": "best"})
    scores = score_folders(truth, {"m": model})
    assert folds(scores) == {"a": 0, "b": 0, "c": 1}
    assert scores.cases.organ[0] == "spleen"
    assert scores.notes[0].startswith("m: the best checkpoint was scored.")
    assert "2 of 3 folds" in scores.notes[1]
    twice = score_folders(truth, {"m": model, "n": model})
    assert [note.partition(":")[0] for note in twice.notes] == ["Every model"] * 2
    for fold in ("fold_1", "fold_1/validation"):
        assert folds(score_folders(truth, model / fold)) == {"c": 1}
    (model / "fold_0/validation/b.nii.gz").unlink()
    (model / "fold_2").mkdir()
    with pytest.raises(InputError, match="lacks 2 cases: b and d"):
        score_folders(truth, model)


@pytest.mark.parametrize("place", ["raw", "nnUNet_preprocessed/Dataset001_X", "set/Dataset001_X"])
def test_a_stock_models_split_is_found_where_nnunet_keeps_it(
    truth, model, tmp_path, monkeypatch, place
):
    monkeypatch.setenv("nnUNet_preprocessed", str(tmp_path / "set"))
    (model / "splits_final.json").unlink()
    with pytest.raises(InputError, match=r"lacks 1 case: d\. No splits_final\.json"):
        score_folders(truth, model)
    save_json(tmp_path / place / "splits_final.json", SPLIT)
    assert folds(score_folders(truth, model)) == {"a": 0, "b": 0, "c": 1}


def test_a_case_that_its_fold_trained_on_is_refused(truth, model):
    save(model / "fold_0/validation/d.nii.gz", abdomen())
    with pytest.raises(InputError, match=r"does not hold these cases out.*fold_0/validation/d"):
        score_folders(truth, model)
    save(model / "fold_1/validation/d.nii.gz", abdomen())
    with pytest.raises(InputError, match="same case in two folds"):
        score_folders(truth, model)


def test_models_with_different_folds_are_not_compared_on_different_cases(truth, model):
    with pytest.raises(InputError, match="fold_0 lacks 1 case: c"):
        score_folders(truth, [model, model / "fold_0"])


def test_the_folder_that_nnunet_gathers_from_the_folds_is_still_cross_validated(truth, model):
    gathered = model / "crossval_results_folds_0_1/postprocessed"
    for case in "abc":
        save(gathered / f"{case}.nii.gz", abdomen())
    scores = score_folders(truth, gathered)
    assert folds(scores) == {"a": 0, "b": 0, "c": 1}
    assert set(scores.cases.dice) == {1.0}


def test_fold_all_is_no_cross_validation(truth, model):
    shutil.copytree(truth, model / "fold_all/validation")
    assert set(score_folders(truth, model).cases.case) == {"a", "b", "c"}
    scores = score_folders(truth, model / "fold_all")
    assert scores.cases.fold.isna().all()
    assert "trained on the very cases" in scores.findings[0]


@pytest.mark.parametrize("regions", [[1, 2, 3], [(1, 2, 3), (2, 3), 3]])
def test_dice_equals_nnunets_summary(tmp_path, regions):
    from nnunetv2.evaluation.evaluate_predictions import compute_metrics_on_folder
    from nnunetv2.imageio.nibabel_reader_writer import NibabelIOWithReorient

    missed, spurious = np.array([0, 1, 2, 0], "u1"), np.array([0, 0, 2, 3], "u1")
    ignored = abdomen()
    ignored[:, 14:] = 4
    cases = [(abdomen(), missed[abdomen(1)]), (spurious[abdomen()], abdomen(2))]
    cases += [(missed[abdomen()], missed[abdomen(3)]), (ignored, abdomen(1))]
    for case, pair in enumerate(cases):
        for side, labels in zip(("truth", "net"), pair, strict=True):
            save(tmp_path / f"{side}/{case}.nii.gz", labels)
    truth, net, summary = (str(tmp_path / name) for name in ("truth", "net", "summary.json"))
    compute_metrics_on_folder(
        truth, net, summary, NibabelIOWithReorient(), ".nii.gz", regions, 4, 1
    )
    theirs = json.loads((tmp_path / "summary.json").read_text())

    labels = {**dict(zip("xyz", regions, strict=True)), "ignore": 4}
    ours = evaluate(truth, net, labels=labels).summary.query("metric == 'dice'").set_index("organ")
    expected = [each["Dice"] for each in (*theirs["mean"].values(), theirs["foreground_mean"])]
    assert ours["mean"][["x", "y", "z", "overall"]].tolist() == pytest.approx(expected, abs=1e-12)


def summarise(folder):
    maps = sorted(folder.glob("*.nii.gz"))
    rows = [{"prediction_file": str(path)} for path in maps]
    save_json(folder / "summary.json", {"metric_per_case": rows})


def disguise(validation, how, tmp_path):
    """Return a path to a fold's maps that does not show where they are from."""
    path = tmp_path / "elsewhere/unet"
    path.parent.mkdir()
    if how == "link":
        path.symlink_to(validation)
    elif how == "link to the fold":
        path.symlink_to(validation.parent)
    elif how == "linked files":
        path.mkdir()
        for file in validation.iterdir():
            (path / file.name).symlink_to(file)
    elif how == "put aside":
        path = validation.parent.rename(f"{validation.parent}_old")
    elif how == "renamed fold":
        fold = validation.parent.name.removeprefix("fold_")
        save_json(validation.parent / "debug.json", {"fold": fold})
        validation.parent.rename(path)
    else:
        if how == "summary":
            summarise(validation)
        else:
            fold = validation.parent.name.removeprefix("fold_")
            save_json(validation / "organbench.json", {"fold": fold})
        validation.rename(path)
    return path


DISGUISES = [
    "link",
    "link to the fold",
    "linked files",
    "put aside",
    "renamed fold",
    "summary",
    "record",
]


@pytest.mark.parametrize("how", DISGUISES)
def test_fold_all_keeps_its_warning_under_any_name(truth, model, tmp_path, how):
    for case in "abcd":
        save(model / f"fold_all/validation/{case}.nii.gz", abdomen(1))
    path = disguise(model / "fold_all/validation", how, tmp_path)
    assert "trained on the very cases" in score_folders(truth, path).findings[0]


@pytest.mark.parametrize("how", DISGUISES)
def test_a_fold_stays_cross_validated_under_any_name(truth, model, tmp_path, how):
    shutil.copy(model / "splits_final.json", truth.parent)
    path = disguise(model / "fold_0/validation", how, tmp_path)
    assert folds(score_folders(truth, path)) == {"a": 0, "b": 0}


def test_linked_files_with_no_split_are_expected_to_be_all_the_cases(truth, model, tmp_path):
    (model / "splits_final.json").unlink()
    with pytest.raises(InputError, match="lacks 2 cases: c and d"):
        score_folders(truth, disguise(model / "fold_0/validation", "linked files", tmp_path))


def test_fold_all_renamed_to_a_number_is_still_fold_all(truth, model):
    shutil.rmtree(model / "fold_1")
    summarise(shutil.copytree(truth, model / "fold_all/validation"))
    shutil.rmtree(model / "fold_0")
    (model / "fold_all").rename(model / "fold_0")
    assert "trained on the very cases" in score_folders(truth, model).findings[0]


def test_listed_files_keep_their_folds(truth, model):
    files = {"reference": truth.glob("[abc].*"), "m": model.glob("*/validation/*")}
    rows = [(f.name[0], source, f) for source, paths in files.items() for f in paths]
    scores = score_folders(cases=pd.DataFrame(rows, columns=["case", "source", "path"]))
    assert folds(scores) == {"a": 0, "b": 0, "c": 1}
    assert scores.cases.organ[0] == "spleen"


def test_ensembles_of_folds_are_cross_validated_models(truth, model, tmp_path):
    (model.parent / "ensembles").mkdir()
    assert {*score_folders(truth, sorted(model.parent.iterdir())).cases.model} == {model.name}
    ensemble = model.parent / f"ensembles/ensemble___{model.name}___Other___0_1"
    for case in "abc":
        save(ensemble / f"{case}.nii.gz", abdomen(2))

    results = evaluate(truth, sorted(model.parent.iterdir()))

    assert results.cases.groupby("model").fold.agg(set).to_dict() == {
        model.name: {0, 1},
        ensemble.name: {0, 1},
    }
    assert results.tests.empty
    summarise(ensemble)
    ensemble.rename(tmp_path / "best")
    assert folds(score_folders(truth, tmp_path / "best")) == {"a": 0, "b": 0, "c": 1}
    shutil.rmtree(model)
    alone = score_folders(truth, tmp_path / "best", only_predicted=True)
    assert folds(alone) == dict.fromkeys("abc", -1)


def test_folds_copied_into_one_folder_are_not_all_the_last_one(truth, model, tmp_path):
    for fold in (0, 1):
        summarise(model / f"fold_{fold}/validation")
        shutil.copytree(model / f"fold_{fold}/validation", tmp_path / "all", dirs_exist_ok=True)
    scores = score_folders(truth, tmp_path / "all", only_predicted=True)
    assert folds(scores) == {"a": 0, "b": 0, "c": 1}
