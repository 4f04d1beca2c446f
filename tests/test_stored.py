"""What earlier releases stored still opens.

Everything in `stored/` is synthetic.
"""

from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import torch
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

from nnunet_organbench import compare
from nnunet_organbench.study.study import open_study
from nnunet_organbench.training.record import read_record

STORED = pytest.mark.parametrize("folder", sorted(Path(__file__).parent.glob("stored/format-*")))


@STORED
def test_a_stored_model_gives_the_labels_it_gave(folder, tmp_path):
    stock = nnUNetPredictor(device=torch.device("cpu"), allow_tqdm=False)
    stock.initialize_from_trained_model_folder(str(folder / "model"), [0])
    stock.predict_from_files_sequential(str(folder / "images"), str(tmp_path))
    (path,) = tmp_path.glob("*.nii.gz")

    then, now = (np.asarray(nib.load(p).dataobj) for p in (folder / "predicted.nii.gz", path))
    assert then.any()
    assert (then != now).sum() <= 0.01 * (then > 0).sum()
    assert read_record(folder / "model/fold_0").epochs_done == 1


@STORED
def test_stored_scores_give_the_means_they_gave(folder):
    results = compare([folder / "scores"])

    then = pd.read_csv(folder / "scores/summary.csv").set_index(["model", "organ", "metric"])
    now = results.summary.set_index(["model", "organ", "metric"])
    np.testing.assert_allclose(now["mean"][then.index], then["mean"])
    assert results.scores.settings["convention"] == "monai"


@STORED
def test_a_stored_study_file_opens(folder, workspace):
    with open_study(folder / "study.toml") as study:
        assert (len(study.models), len(study.folds), study.settings.checkpoint) == (10, 5, "best")


def test_a_stored_study_with_seeds_and_cohorts_finds_its_folders(workspace):
    folder = Path(__file__).parent / "stored/study-1"
    with open_study(folder / "study.toml") as study:
        repeats = [repeat for model in study.models for repeat in model.repeats]
        maps = [cohort.predictions(repeats[1].name) for cohort in study.cohorts]

    assert [repeat.folder.name.split("__")[2] for repeat in repeats] == [
        *("3d_fullres_seed0", "3d_fullres_seed1", "unetr_authors_seed0", "unetr_authors_seed1"),
        "3d_fullres",
    ]
    assert maps == [
        folder / "study-results" / cohort / "predictions/plain_unet-seed1"
        for cohort in ("holdout", "hospital_b", "")
    ]
    assert study.cohorts[1].label_set == str(folder / "b/labels.txt")
