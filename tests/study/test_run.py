"""Whole studies, through the real commands."""

import subprocess
from dataclasses import replace

import nibabel as nib
import pandas as pd
import pytest

from nnunet_organbench import run_study, study_status
from nnunet_organbench.cli.main import main
from nnunet_organbench.files import read_json
from nnunet_organbench.study.remarks import fairness
from nnunet_organbench.study.study import open_study
from tests import manual
from tests.study.studies import write_study
from tests.tiny import DATASET, make_trainer, run, script

FAULTY = """
from torch.optim import AdamW
from two_level import *

class Broken(TwoLevel):
    def outputs(self, x):
        raise MemoryError("out of memory")

class nnUNetTrainerBroken(OrganBenchTrainer):
    architecture = Architecture(label="Broken", network=Broken, options=Options)

class nnUNetTrainerKeen(nnUNetTrainerTwoLevel):
    architecture = Architecture(label="Keen", network=TwoLevel, options=Options)

    def initialize(self):
        self.initial_lr = 0.05
        super().initialize()

    def configure_optimizers(self):
        return super().configure_optimizers()
"""


@pytest.fixture
def own_trainers(planned):
    (planned / "my_trainers").mkdir()
    (planned / "my_trainers/two_level.py").write_text(
        manual.blocks("docs/adding-a-model.md", "python")[0]
    )
    (planned / "my_trainers/faulty.py").write_text(FAULTY)
    with (planned / "tiny.toml").open("a") as overrides:
        overrides.write("[networks.nnUNetTrainerTwoLevel]\nwidth = 3\n")


def test_a_study_with_the_documented_model_and_a_failing_one(planned, own_trainers, capsys):
    top = manual.blocks("docs/adding-a-model.md", "toml")[0].replace(
        '["', '["nnUNetTrainerBroken", "'
    )
    study = write_study(planned, f'{top}\nfolds = [1]\ncheckpoint = "best"')
    out = planned / "study-results"

    model = planned / "nnUNet_results" / DATASET / "nnUNetTrainerTwoLevel__nnUNetPlans__3d_fullres"
    (model / "fold_0").mkdir(parents=True)  # unfinished, and not part of the study

    # Two launchers at once share the steps, and neither runs one that the other has.
    other = subprocess.Popen([script("organbench"), "run", study], stdout=subprocess.DEVNULL)
    outcome = run_study(study)
    assert other.wait(300) == 1

    assert list(outcome.failed) == ["train-nnUNetTrainerBroken-1"]
    assert "out of memory" in outcome.failed["train-nnUNetTrainerBroken-1"].read_text()
    for log in out.glob("steps/*.log"):
        assert log.read_text().count("$ ") == 1 or "Broken" in log.name
    validation, external = outcome.results.values()
    assert (
        set(validation.cases["model"]) == set(external.cases["model"]) == {"nnU-Net", "Two-level"}
    )
    assert validation.tests.empty
    assert not external.tests.empty
    left_out = "Training has not finished, so the report leaves out Broken."
    assert validation.findings[0] == external.findings[0] == left_out
    assert f"<li>{left_out}</li>" in outcome.report.read_text()
    assert read_json(model / "fold_1/organbench.json")["parameters"] == 90 + 252 + 49
    stock = read_json(model / "fold_1/validation/summary.json")["mean"]
    dice = (
        validation.cases.query("model == 'Two-level'").groupby("organ", sort=False)["dice"].mean()
    )
    assert dice.tolist() == pytest.approx([organ["Dice"] for organ in stock.values()])

    capsys.readouterr()
    assert main(["status", str(study)]) == 0
    log = out / "steps/train-nnUNetTrainerBroken-1.log"
    assert f"failed (MemoryError: out of memory); see {log}" in capsys.readouterr().out
    states = study_status(study).set_index("step")["state"]
    assert states[states != "done"].to_dict() == {
        "train-nnUNetTrainerBroken-1": "failed",
        "predict-nnUNetTrainerBroken": "waiting",
    }

    # A changed map stops the study. Only one that is gone, or whose image changed, is made again.
    study.write_text(study.read_text().replace('"nnUNetTrainerBroken", "plain_unet", ', ""))
    maps = sorted(out.glob("predictions/nnUNetTrainerTwoLevel/*.nii.gz"))
    maps[0].write_bytes(maps[0].read_bytes()[:-9])
    image = nib.load(planned / "held out/images/new_1_0000.nii.gz")
    nib.save(nib.Nifti1Image(image.get_fdata() + 50, image.affine), image.get_filename())
    before = [path.stat().st_mtime_ns for path in maps]
    for flags in ([], ["--dry-run"], ["--report-only"]):
        assert main(["run", str(study), *flags]) == 2
        assert f"{maps[0]} changed after the prediction" in capsys.readouterr().err
    assert study_status(study)["state"].tolist() == ["done", "done", "edited", "done"]
    maps[0].unlink()
    assert run_study(study).failed == {}
    assert [path.stat().st_mtime_ns != then for path, then in zip(maps, before, strict=True)] == [
        True,
        True,
        False,
    ]


def test_runs_under_another_recipe_are_named(planned, own_trainers):
    names = ["nnUNetTrainerPlainUNet", "nnUNetTrainerTwoLevel", "nnUNetTrainerKeen"]
    with open_study(write_study(planned, f'trainers = "my_trainers"\nmodels = {names}')) as study:
        for name in names:
            make_trainer(name).run_training()

    study = replace(study, folds=(0,))
    assert fairness(replace(study, models=study.models[:2])) == ([], {})
    assert fairness(study)[0] == [
        "Not a fair comparison: the runs differ in learning rate: 0.01 for nnU-Net and Two-level; "
        "0.05 for Keen.",
        "Not a fair comparison: the runs differ in what their trainers replace with code of their "
        "own: nothing for nnU-Net and Two-level; the optimiser for Keen.",
    ]


@pytest.mark.slow
def test_the_demo_learns_the_liver(tmp_path):
    run(["organbench", "demo", "-o", tmp_path / "demo"])

    for cohort, rows in (("cross-validation", 3), ("external", 4)):  # the ensemble is the fourth
        cases = pd.read_csv(tmp_path / "demo/results" / cohort / "cases.csv")
        liver = cases.query("organ == 'liver'").groupby("model")["dice"].mean()
        assert len(liver) == rows
        assert liver.min() > 0.8
        assert not pd.read_csv(tmp_path / "demo/results" / cohort / "verdicts.csv").empty
    flags = pd.read_csv(tmp_path / "demo/results/predictions/plain_unet/quality.csv")
    assert flags["flag"].any() and set(flags["voters"]) == {"2 folds"}
