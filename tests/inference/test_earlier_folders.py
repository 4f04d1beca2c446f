"""Output folders that 0.2.0 or stock nnU-Net began, which have no record of single files."""

import os
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from nnunet_organbench import InputError, predict
from nnunet_organbench.files import read_json, write_json
from tests.inference.models import labels_of

STORED = Path(__file__).parents[1] / "stored/format-1"
MAP, ARGUMENTS = Path("out/synthetic_000.nii.gz"), Path("out/predict_from_raw_data_args.json")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """One case is done, and one is new."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(STORED / "images", "in")
    shutil.copytree(STORED / "predictions", "out")
    shutil.copy("in/synthetic_000_0000.nii.gz", "in/new_0000.nii.gz")
    last_run(list_of_lists_or_source_folder=str(tmp_path / "in"))


def last_run(**changes):
    """Make the map newer than its image, and older than the last run."""
    write_json(ARGUMENTS, read_json(ARGUMENTS) | changes)
    for seconds, path in enumerate(("in/synthetic_000_0000.nii.gz", MAP, ARGUMENTS)):
        os.utime(path, (seconds, seconds))


def run(**options):
    return predict("in", "out", STORED / "model", device="cpu", **options)


def paint(region):
    image = nib.load(MAP)
    labels = labels_of(MAP)
    labels[region] += 1
    nib.save(nib.Nifti1Image(labels, image.affine), MAP)
    return MAP.read_bytes()


def test_it_goes_on_without_touching_what_is_there(capsys):
    edited = paint(np.s_[:5])

    for left in (1, 0):
        run(continue_prediction=True)
        assert f"Predicting {left} of 2" in capsys.readouterr().out
    assert MAP.read_bytes() == edited


def test_a_map_that_comes_out_the_same_again_is_ours_from_then_on():
    run()
    run(mirroring=False, step_size=1)

    np.testing.assert_array_equal(labels_of(MAP), labels_of("out/new.nii.gz"))


@pytest.mark.parametrize("options", [{}, {"mirroring": False}, {"save_probabilities": True}])
@pytest.mark.parametrize("continued", [False, True])
def test_a_corrected_map_is_never_replaced(options, continued):
    edited = paint(np.s_[:5])
    if continued:
        run(continue_prediction=True)

    with pytest.raises(InputError, match=r"0\.2\.0|no checksums"):
        run(**options)
    assert MAP.read_bytes() == edited


def test_a_map_that_differs_only_as_two_runs_do_is_kept():
    edited = paint(np.s_[0, 0, 0])

    run()

    assert MAP.read_bytes() == edited


@pytest.mark.parametrize("change", [{"num_parts": 2}, {"list_of_lists_or_source_folder": "/other"}])
def test_a_map_that_the_last_run_may_have_passed_over_is_checked(change):
    paint(np.s_[:5])  # as another model's would differ
    last_run(**change)

    for _ in range(2):
        with pytest.raises(InputError, match="is not what this model predicts now"):
            run(continue_prediction=True)


def test_earlier_probabilities_are_made_again_on_the_files_axes():
    for ending in ("npz", "pkl"):
        Path(f"out/synthetic_000.{ending}").write_text("turned to RAS")

    run(continue_prediction=True)
    assert Path("out/synthetic_000.npz").read_text() == "turned to RAS"
    run(continue_prediction=True, save_probabilities=True)

    probabilities = np.load("out/synthetic_000.npz")["probabilities"]
    np.testing.assert_array_equal(probabilities.argmax(0).T, labels_of("out/new.nii.gz"))


def test_stock_nnunets_folder_is_refused_since_it_names_no_model():
    last_run(organbench=None)

    with pytest.raises(InputError, match="filled by nnUNetv2_predict"):
        run(continue_prediction=True)
    assert not Path("out/.organbench").exists()
