import shlex
import shutil
from pathlib import Path

import pytest
import torch

from nnunet_organbench import InputError, progress
from nnunet_organbench.cli.main import main
from nnunet_organbench.discovery import bundled_folder
from nnunet_organbench.study.demo import write_demo
from nnunet_organbench.study.local import device_slots
from nnunet_organbench.study.run import remaining_commands
from nnunet_organbench.study.schedule import study_steps
from nnunet_organbench.study.settings import Execution
from nnunet_organbench.study.steps import Step
from nnunet_organbench.study.study import open_study
from tests.datasets.test_totalsegmentator import release
from tests.study.studies import write_study


def test_the_papers_study_is_fifty_runs_and_ten_ensembles(workspace):
    with open_study(Path(bundled_folder("plans"), "studies/amos.toml")) as study:
        commands = [" ".join(step.command()) for step in study_steps(study)]

    assert len(set(commands)) == 3 + 50 + 10
    assert commands[1] == "organbench plan -d Dataset218_AMOS --overrides amos"
    assert (
        "nnUNetv2_train Dataset218_AMOS 3d_fullres_iso 4 -tr nnUNetTrainerSwinUNETR "
        "-p nnUNetPlans -device cuda --c --val_best"
    ) in commands
    assert all(command.startswith("organbench predict") for command in commands[-10:])
    assert all("-f 0 1 2 3 4 -chk checkpoint_best.pth" in command for command in commands[-10:])


def test_a_dry_run_writes_nothing_and_quotes_what_it_lists(planned):
    study = write_study(planned, 'models = ["plain_unet@3d_fullres_iso"]\nfolds = [1]')
    before = set(planned.rglob("*"))

    *_, train, predict, _ = map(shlex.split, remaining_commands(study))

    assert train[:4] == ["nnUNetv2_train", "Dataset901_Test", "3d_fullres_iso", "1"]
    assert predict[3] == str(planned / "held out/images")
    assert set(planned.rglob("*")) == before


@pytest.mark.parametrize(
    ("top", "tables", "message"),
    [
        ('model = ["plain_unet"]', "", "Did you mean 'models'?"),
        ('models = ["plain_unett"]', "", "Did you mean 'plain_unet'?"),
        ("models = []", "", "models is empty"),
        ('models = ["unetr_authors@3d_fullres"]', "", "is a variant"),
        ("seeds = [1, 1]", "", "seeds has a number twice"),
        ("holdout = 20", "", "holdout: Input should be less than 1"),
        ('groups = "nobody.csv"', "", "nobody.csv is not a file"),
        ('modality = "mri"', "", "Add amos"),
        ("", '[baselines]\n"../up" = "model"', "Use only letters"),
        ("", '[baselines]\nmine = "nowhere"', "nowhere has no plans.json"),
        ('models = ["plain_unet", "nnUNetTrainerPlainUNet"]', "", "comes twice"),
        ('models = ["plain_unet@2d"]', "", "unknown configuration '2d'"),
        ("folds = [0, 2]", "", "no fold 2"),
        ("format = 2", "", "format"),
        ('trainers = "~no-such-user"', "", "is not a folder"),
        ('output = "a\\u0000"', "", "null character"),
        ("", '[scoring]\nreference_model = "swin"', "unknown model 'swin'"),
        ("", '[scoring]\ntolerance = "flare"', "Did you mean 'flare22'?"),
        ("", '[scoring]\nconvention = "moani"', "Did you mean 'monai'?"),
        ("", "[slurm]\nminutes = 1", "slurm.minutes"),
    ],
)
def test_a_faulty_study_is_refused_before_any_work(planned, capsys, top, tables, message):
    assert main(["run", str(write_study(planned, top, tables))]) == 2

    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (planned / "nnUNet_results").exists()


@pytest.mark.parametrize(
    ("names", "message"),
    [(["a", "A"], "a name of its own"), (["Steps"], "needs the name"), (["a/b"], "only letters")],
)
def test_cohorts_cannot_share_a_folder(planned, names, message):
    tables = (f'[[external]]\nname = "{name}"\nimages = "i"\nlabels = "l"' for name in names)
    (planned / "study.toml").write_text("\n".join(["dataset = 901", *tables]))

    with pytest.raises(InputError, match=message):
        remaining_commands(planned / "study.toml")


def test_a_dry_run_finds_too_few_external_subjects(planned):
    release(planned / "ts")
    (planned / "study.toml").write_text('dataset = 901\nexternal.totalsegmentator = "ts"')

    with pytest.raises(InputError, match=r"has 6 subject\(s\), and 100 cases"):
        remaining_commands(planned / "study.toml")


def test_a_steps_progress_and_failure_come_from_its_latest_attempt(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(progress, "LOG_EVERY_S", 0)
    with progress.progress("Predicting", 8) as advance:
        advance(2)
    step = Step(name="a", arguments=(), folder=tmp_path, environment={})
    step.file("log").write_text(f"$ first\n{capsys.readouterr().err}error: the disk is full\n")

    assert step.progress() == "Predicting: 25% of 8, 1 min left"
    assert step.failure() == f"failed (the disk is full); see {tmp_path}/a.log"
    step.file("log").write_text(step.file("log").read_text() + "$ second\n")
    assert (step.progress(), step.failure()) == (None, f"failed; see {tmp_path}/a.log")


def test_an_external_case_without_labels_is_found_before_training(planned):
    study = write_study(planned)
    (planned / "held out/labels/new_1.nii.gz").unlink()

    with pytest.raises(InputError, match="do not both have new_1"):
        remaining_commands(study)


def test_runs_share_out_the_visible_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 5)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7,6,3,2,0")

    def shares(**settings):
        return [slot["CUDA_VISIBLE_DEVICES"] for slot in device_slots(Execution(**settings))]

    assert shares() == ["7", "6", "3", "2", "0"]
    assert shares(gpus_per_run=2) == ["7,6", "3,2"]
    with pytest.raises(InputError, match="torch finds 5"):
        shares(gpus_per_run=6)


def test_the_demo_is_a_study_that_keeps_to_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("nnUNet_results", str(tmp_path / "the user's"))
    commands = remaining_commands(write_demo(tmp_path / "demo"))

    assert f"export nnUNet_results={tmp_path}/demo/nnUNet_results" in commands
    assert sum(command.startswith("nnUNetv2_train") for command in commands) == 6
    shutil.rmtree(tmp_path / "demo/nnUNet_raw")
    with pytest.raises(InputError, match="holds other files"):
        write_demo(tmp_path / "demo")
