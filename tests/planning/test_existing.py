"""Planning on a data set that stock nnU-Net has planned, preprocessed and trained on."""

import json
import multiprocessing
import re
import shutil
from pathlib import Path

import nibabel as nib
import pytest
import torch
from nnunetv2.experiment_planning.dataset_fingerprint.fingerprint_extractor import (
    DatasetFingerprintExtractor,
)
from nnunetv2.experiment_planning.experiment_planners.default_experiment_planner import (
    ExperimentPlanner,
)
from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor
from nnunetv2.run.run_training import get_trainer_from_args

from nnunet_organbench import InputError, plan
from nnunet_organbench.cli.main import main
from nnunet_organbench.datasets.synthetic import write_training_set
from nnunet_organbench.files import read_json, write_json
from nnunet_organbench.planning import fingerprint
from nnunet_organbench.planning.existing import data_folders
from nnunet_organbench.training.fairness import compare_folders, compare_runs
from nnunet_organbench.training.runs import read_run
from tests.tiny import DATASET, make_trainer, use_workspace

BASELINE = f"nnUNet_results/{DATASET}/nnUNetTrainer__nnUNetPlans__3d_fullres"
SMALL = """
[recipe]
epochs = 2
iterations_per_epoch = 1
validation_iterations = 1
[networks.plain_unet]
base_features = 2
max_features = 4
"""


@pytest.fixture(scope="module")
def stock_once(tmp_path_factory):
    root = tmp_path_factory.mktemp("stock")
    write_training_set(raw := root / "nnUNet_raw" / DATASET, 5, spacing_mm=(14.0, 14.0, 20.0))
    description = read_json(raw / "dataset.json")
    del description["overwrite_image_reader_writer"]
    write_json(raw / "dataset.json", description)
    with pytest.MonkeyPatch.context() as monkeypatch:
        use_workspace(root, monkeypatch)
        monkeypatch.setenv("nnUNet_n_proc_DA", "1")
        monkeypatch.setattr(
            "multiprocessing.get_context", lambda _: multiprocessing.context.ForkContext()
        )
        extractor = DatasetFingerprintExtractor(901, 1)
        extractor.num_foreground_voxels_for_intensitystats = 10**4
        extractor.run()
        ExperimentPlanner(901).plan_experiment()
        DefaultPreprocessor(False).run(901, "3d_fullres", "nnUNetPlans", 1)
        shutil.copytree(
            raw / "labelsTr",
            root / "nnUNet_preprocessed" / DATASET / "gt_segmentations",
        )
        monkeypatch.setenv("nnUNet_n_proc_DA", "0")
        trainer = get_trainer_from_args(DATASET, "3d_fullres", 0, device=torch.device("cpu"))
        trainer.num_epochs = trainer.num_iterations_per_epoch = 1
        trainer.num_val_iterations_per_epoch = 1
        trainer.logger.plot_progress_png = lambda folder: None
        trainer.run_training()
    return root


@pytest.fixture
def preprocessed(stock_once, workspace, monkeypatch):
    monkeypatch.setattr(fingerprint, "SAMPLES", 10**4)
    shutil.copytree(stock_once, workspace, dirs_exist_ok=True)
    return workspace / "nnUNet_preprocessed" / DATASET


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def plan_with(root, text, **options):
    (root / "o.toml").write_text(text)
    return plan(DATASET, root / "o.toml", **options)


def test_the_advised_command_only_adds_and_our_trainers_then_run(workspace, preprocessed, capsys):
    before, file = contents(workspace), preprocessed / "nnUNetPlans.json"
    stock = json.loads(before.pop(file))
    with pytest.raises(SystemExit, match="2"):
        make_trainer()
    advice = re.search("organbench (plan .*)", capsys.readouterr().err)[1]

    assert main(advice.split()) == 0
    plan_with(workspace, SMALL, seeds=[0, 1], variants=["unetr_authors"])
    (trainer := make_trainer(configuration="3d_fullres_seed1")).run_training()

    assert contents(workspace).items() >= before.items()
    plans = read_json(file)
    assert plans["configurations"].items() > stock["configurations"].items()
    assert plans | stock == plans | {"configurations": stock["configurations"]}
    data = sorted(preprocessed.glob("nnUNetPlans_*"))
    assert data_folders(file) == data and len(data) == 2
    image = nib.load(workspace / "nnUNet_raw" / DATASET / "imagesTr/synthetic_000_0000.nii.gz")
    assert tuple(plans["organbench"]["orientation"]) == nib.aff2axcodes(image.affine)

    baseline, ours = workspace / BASELINE / "fold_0", Path(trainer.output_folder)
    assert len(read_run(baseline).curves["val_loss"]) == 1
    fairness = compare_runs({"Mine": [baseline], "Ours": [ours]}, declared=["Mine"])
    assert fairness.findings == ()
    assert fairness.notes == (
        "Mine departs from the shared recipe: epochs 1 in place of 2; no loss on the coarsest "
        "output, as in stock nnU-Net.",
    )
    assert compare_folders({"Mine": baseline.parent, "Ours": ours.parent}).findings == (
        "Not a fair comparison: the runs differ in epochs: 1 for Mine; 2 for Ours.",
    )


@pytest.mark.parametrize(
    ("text", "data"),
    [
        ("[recipe]\nbatch_size = 7", "nnUNetPlans"),
        ("[configurations.3d_fullres]\npatch_size = [8, 8, 8]", "nnUNetPlans"),
        ("[configurations.3d_fullres]\nspacing = [24, 24, 24]", "nnUNetPlans_organbench"),
    ],
)
def test_overrides_that_contradict_get_plans_of_their_own(
    workspace, preprocessed, capsys, text, data
):
    before = contents(workspace)

    file = plan_with(workspace, text)

    assert file.name == "nnUNetPlans_organbench.json"
    assert data_folders(file)[0].name == f"{data}_3d_fullres"
    assert contents(workspace).items() >= before.items()
    assert plan_with(workspace, text + "\n[networks.unetr]\nnum_heads = 2") == file
    with pytest.raises(SystemExit, match="2"):
        make_trainer()
    assert "Train with -p nnUNetPlans_organbench" in capsys.readouterr().err


def test_the_data_of_a_residual_encoders_plans_is_shared(workspace, preprocessed):
    stock = read_json(preprocessed / "nnUNetPlans.json") | {"plans_name": "nnUNetResEncUNetMPlans"}
    write_json(preprocessed / "nnUNetResEncUNetMPlans.json", stock)
    (preprocessed / "nnUNetPlans.json").unlink()
    shutil.rmtree(workspace / BASELINE)
    before = contents(workspace)

    assert plan(DATASET) == plan(DATASET) == preprocessed / "nnUNetPlans.json"
    assert contents(workspace).items() >= before.items()


def test_stale_stock_data_is_refused_with_advice_that_works(preprocessed):
    plans = read_json(preprocessed / "nnUNetPlans.json")
    plans["foreground_intensity_properties_per_channel"]["0"]["mean"] += 5
    write_json(preprocessed / "nnUNetPlans.json", plans)

    with pytest.raises(InputError, match=r"nnUNetPlans_3d_fullres is out of date.*--name MyPlans"):
        plan(DATASET)

    assert read_json(plan(DATASET, name="MyPlans"))["image_reader_writer"].endswith("Reorient")


def test_a_holdout_cannot_take_cases_that_the_baseline_has_seen(preprocessed):
    with pytest.raises(InputError, match=r"leaves out 0 of 5 cases.*Leave holdout out"):
        plan(DATASET, holdout=0.2)
