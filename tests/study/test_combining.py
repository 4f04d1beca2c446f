"""Ensembles, filtering and export in a study, and the curves of its status."""

import json
import os
import shutil
import subprocess
import zipfile

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import torch

from nnunet_organbench import InputError, export, predict, run_study, study_status
from nnunet_organbench.cli.main import main
from nnunet_organbench.files import read_json
from nnunet_organbench.inference.manifest import MANIFEST
from nnunet_organbench.study import worker
from nnunet_organbench.study.agenda import all_steps
from nnunet_organbench.study.combining.choosing import choose_members
from nnunet_organbench.study.combining.hooks import check_combinations
from nnunet_organbench.study.combining.rows import combinations
from nnunet_organbench.study.study import open_study
from tests import manual
from tests.study.studies import write_study
from tests.tiny import DATASET, make_trainer, script, use_workspace

MODELS = 'models = ["plain_unet", "resenc_m"]'
ENSEMBLES = 'ensembles = ["best_per_organ", ["plain_unet", "resenc_m"]]\npostprocess = true'
FOLDER = "nnUNet_results/" + DATASET + "/nnUNetTrainer{}__nnUNetPlans__3d_fullres"


def voxels(path):
    return np.asarray(nib.load(path).dataobj)


def finish(file):
    """Do the study's steps in this process."""
    with open_study(file) as study:
        for step in all_steps(study):
            step.folder.mkdir(parents=True, exist_ok=True)
            assert worker.work(step) == 0


@pytest.fixture(scope="module")
def finished_once(planned_once, tmp_path_factory):
    root = tmp_path_factory.mktemp("combined")
    shutil.copytree(planned_once, root, dirs_exist_ok=True)
    with pytest.MonkeyPatch.context() as monkeypatch:
        use_workspace(root, monkeypatch)
        monkeypatch.setattr("sys.argv", [])
        for seed, (name, fold) in enumerate(
            (n, f) for n in ("PlainUNet", "ResEncM") for f in (0, 1)
        ):
            torch.manual_seed(seed)
            trainer = make_trainer(f"nnUNetTrainer{name}", fold=fold)
            trainer.run_training()
            trainer.perform_actual_validation()
        finish(write_study(root, f"{MODELS}\n{ENSEMBLES}"))
    return root


@pytest.fixture
def root(finished_once, monkeypatch, tmp_path):
    use_workspace(finished_once, monkeypatch)
    monkeypatch.setattr("sys.argv", [])
    monkeypatch.chdir(tmp_path)
    return finished_once


def test_an_ensembles_cross_validation_uses_only_the_fold_that_held_the_case_out(root, tmp_path):
    splits = read_json(root / "nnUNet_preprocessed" / DATASET / "splits_final.json")
    models = [root / FOLDER.format(name) for name in ("PlainUNet", "ResEncM")]
    ensemble = root / "study-results/ensembles/plain_unet+resenc_m"
    case = splits[1]["val"][0]
    image = root / "nnUNet_raw" / DATASET / f"imagesTr/{case}_0000.nii.gz"

    (expected,) = predict(image, tmp_path / "out", models, folds=1, device="cpu")

    for fold, split in enumerate(splits):
        maps = ensemble.glob(f"fold_{fold}/validation/*.nii.gz")
        assert sorted(path.name[:-7] for path in maps) == split["val"]
    assert np.array_equal(voxels(ensemble / f"fold_1/validation/{case}.nii.gz"), voxels(expected))


def test_what_was_chosen_gets_a_verdict_only_on_the_other_cohort(root):
    outcome = run_study(root / "study.toml")

    listed, results = "nnU-Net + ResEnc M", outcome.results
    tested = {name: {*each.verdicts["model"]} for name, each in results.items()}
    assert tested["cross-validation"] == {"nnU-Net", "ResEnc M", listed}
    assert tested["external"] > tested["cross-validation"] | {"Best per organ"}
    marked = {*pd.read_csv(root / "study-results/cross-validation/optimistic.csv")["model"]}
    assert marked == tested["external"] - tested["cross-validation"]
    assert "Best per organ takes each organ from the model with" in outcome.report.read_text()
    assert {*study_status(root / "study.toml")["state"]} == {"done"}


@pytest.mark.parametrize("name", ["best_per_organ", "plain_unet+resenc_m+filtered"])
def test_an_exported_zip_gives_the_studys_maps_with_no_nnunet_variable(root, name, monkeypatch):
    exporting, predicting = manual.commands("docs/handover.md", "organbench")
    manual.run(exporting, {"study.toml": root / "study.toml", "best_per_organ": name})
    shutil.copy(root / "held out/images/new_0_0000.nii.gz", "scan.nii.gz")
    for kind in ("raw", "preprocessed", "results"):
        monkeypatch.delenv(f"nnUNet_{kind}")

    manual.run(predicting)

    scored = root / "study-results/predictions" / name / "new_0.nii.gz"
    assert np.array_equal(voxels("predicted/scan.nii.gz"), voxels(scored))
    assert "liver" in {*pd.read_csv("predicted/quality.csv")["organ"]}


def test_a_zip_has_the_card_and_the_weights_alone(root):
    with zipfile.ZipFile(export(root / "study.toml", "resenc_m", "one.zip")) as archive:
        files = {name.split("/", 2)[2]: archive.read(name) for name in archive.namelist()}
        archive.extractall("unpacked")

    checkpoints = [f"fold_{fold}/checkpoint_final.pth" for fold in (0, 1)]
    assert {*files} == {"card.html", MANIFEST, "plans.json", "dataset.json", *checkpoints}
    assert not any(b"synthetic_0" in data or os.fsencode(root) in data for data in files.values())
    place = FOLDER.format("ResEncM") + "/" + checkpoints[1]
    saved = torch.load(place.replace("nnUNet_results", "unpacked"), weights_only=True)
    trained = torch.load(root / place, weights_only=False)
    assert "optimizer_state" in trained.keys() - saved.keys()
    torch.testing.assert_close(saved["network_weights"], trained["network_weights"], rtol=0, atol=0)

    volumes = json.loads(files[MANIFEST])["volumes_ml"]["liver"]
    references = (root / "nnUNet_raw" / DATASET).glob("labelsTr/*")
    livers = [(voxels(path) == 1).sum() * 1.6 for path in references]
    assert (volumes["least"], volumes["most"]) == pytest.approx((min(livers), max(livers)))
    dice = []
    for path in (root / "held out/labels").iterdir():
        true, found = (
            voxels(path) == 1,
            voxels(root / "study-results/predictions/resenc_m" / path.name) == 1,
        )
        dice.append(2 * (true & found).sum() / (true.sum() + found.sum()))
    row = next(line for line in files["card.html"].decode().splitlines() if ">liver<" in line)
    assert f"<td>{np.mean(dice):.3f}</td>" in row


@pytest.mark.slow
def test_a_single_models_zip_installs_and_predicts_with_stock_nnunet(root, tmp_path, monkeypatch):
    export(root / "study.toml", "plain_unet", "plain_unet.zip")
    use_workspace(tmp_path, monkeypatch)

    manual.run(*manual.commands("docs/handover.md", "nnUNetv2"))
    options = (
        "-o out -d 901 -c 3d_fullres -tr nnUNetTrainerPlainUNet -f 0 1 -device cpu -npp 0 -nps 0"
    )
    images = root / "held out/images"
    subprocess.run([script("nnUNetv2_predict"), "-i", images, *options.split()], check=True)

    ours = voxels(root / "study-results/predictions/plain_unet/new_0.nii.gz")
    assert (voxels("out/new_0.nii.gz") == ours).mean() > 0.999


def test_an_export_refuses_a_wrong_name_and_keeps_a_users_file(root, tmp_path):
    (tmp_path / "mine.zip").write_text("mine")

    with pytest.raises(InputError, match="no record of writing"):
        export(root / "study.toml", "plain_unet", "mine.zip")
    with pytest.raises(InputError, match="Did you mean 'best_per_organ'"):
        export(root / "study.toml", "best-per-organ", "new.zip")
    assert [path.read_text() for path in tmp_path.glob("*.zip")] == ["mine"]


def test_a_combination_follows_its_members_and_its_own_maps(root):
    def state():
        return study_status(root / "study.toml").set_index("step")["state"][
            "combine-best_per_organ"
        ]

    own = root / "study-results/predictions/best_per_organ/new_1.nii.gz"
    content = own.read_bytes()
    own.write_bytes(content + b"\0")
    assert state() == "edited"
    own.write_bytes(content)

    for folder in ("images", "labels"):
        next((root / "held out" / folder).glob("new_2*")).unlink()
    assert state() != "done"
    with pytest.raises(InputError, match="best_per_organ has not finished"):
        export(root / "study.toml", "best_per_organ", "stale.zip")
    finish(root / "study.toml")
    assert state() == "done"
    assert not [*(root / "study-results/predictions").glob("*/new_2.nii.gz")]


def test_status_draws_the_curves(root, capsys):
    assert main(["status", str(root / "study.toml"), "--curves"]) == 0

    assert "combine-best_per_organ: done" in capsys.readouterr().out
    assert (root / "study-results/learning-curves.png").read_bytes().startswith(b"\x89PNG")


def test_members_are_chosen_by_their_cross_validated_dice(planned):
    """Each made-up model misses the organs that it is given here, and is exact on all others."""
    missed = {
        "PlainUNet": [2],
        "ResEncM": [1, 3, 4],
        "SegResNet": [3, 4],
        "UMambaBot": [1, 2, 3, 5],
    }
    preprocessed = planned / "nnUNet_preprocessed" / DATASET
    for name, organs in missed.items():
        grid = "_iso" * (name == "SegResNet")
        for fold, split in enumerate(read_json(preprocessed / "splits_final.json")):
            folder = planned / (FOLDER.format(name) + grid) / f"fold_{fold}/validation"
            folder.mkdir(parents=True)
            for case in split["val"]:
                true = nib.load(preprocessed / f"gt_segmentations/{case}.nii.gz")
                labels = np.where(np.isin(true.dataobj, organs), 0, true.dataobj)
                nib.save(nib.Nifti1Image(labels, true.affine), folder / f"{case}.nii.gz")
    models = 'models = ["umamba_bot", "resenc_m", "segresnet", "plain_unet"]'
    file = write_study(planned, f'{models}\nensembles = ["top3", "best_per_organ"]')

    with open_study(file) as study:
        top3, by_organ = (choose_members(study, row) for row in combinations(study))

    assert [*top3] == ["nnU-Net", "SegResNet", "ResEnc M"]
    assert {label: [*organs] for label, organs in by_organ.items()} == {
        "nnU-Net": ["liver", "spleen", "pancreas", "aorta", "gallbladder"],
        "SegResNet": ["stomach"],
    }


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ('"best_per_organ"', ["best_per_organ"]),
        ('["resenc_m", "plain_unet"]', ["resenc_m+plain_unet"]),
        ("[]", []),
        ('"top3"', '"top3" needs at least 3 models, and the study has 2'),
        ('"top5"', "'top5' is no ensemble"),
        ("true", "a list of two or more models"),
        ('["top3", "plain_unet"]', "'plain_unet' is no ensemble"),
        ('[["plain_unet"]]', "is no ensemble"),
        ('["plain_unet", "resenc"]', "Did you mean 'resenc_m'"),
        ('["plain_unet", "plain_unet"]', "has plain_unet twice"),
        ('["best_per_organ", "best_per_organ"]', "best_per_organ comes twice"),
    ],
)
def test_each_form_of_ensembles(planned, given, expected):
    def names():
        with open_study(write_study(planned, f"{MODELS}\nensembles = {given}")) as study:
            check_combinations(study)
            return [row.name for row in combinations(study)]

    if isinstance(expected, list):
        assert names() == expected
    else:
        with pytest.raises(InputError, match=expected):
            names()
