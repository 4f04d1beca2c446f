"""What a finished study notices, and what it makes of one that 0.2.0 finished."""

import shutil
import time
from pathlib import Path

import nibabel as nib
import pytest
import torch

from nnunet_organbench import InputError, study_status
from nnunet_organbench.cli.main import main
from nnunet_organbench.files import read_json, write_json
from nnunet_organbench.io.checksums import ends_digest
from nnunet_organbench.study.demo import write_demo
from nnunet_organbench.study.run import remaining_commands
from nnunet_organbench.study.schedule import plan_step, prediction_steps
from nnunet_organbench.study.study import open_study
from tests.study.studies import write_study
from tests.tiny import DATASET, make_trainer, use_workspace

FOLD = Path(f"nnUNet_results/{DATASET}/nnUNetTrainerPlainUNet__nnUNetPlans__3d_fullres/fold_0")
MAPS = Path("study-results/predictions/plain_unet")


def predict_step(status=0):
    """Run the step as its worker does, in this process."""
    with open_study("study.toml") as study:
        (step,) = prediction_steps(study, study.cohorts[0])
        step.before()
        assert main(step.command()[1:]) == status
        if not status:
            step.after()


@pytest.fixture(scope="module")
def finished_once(planned_once, tmp_path_factory):
    root = shutil.copytree(planned_once, tmp_path_factory.mktemp("study") / "root")
    with pytest.MonkeyPatch.context() as monkeypatch:
        use_workspace(root, monkeypatch)
        monkeypatch.chdir(root)
        write_study(root, 'models = ["plain_unet"]\nfolds = [0]')
        trainer = make_trainer()
        trainer.run_training()
        trainer.inference_allowed_mirroring_axes = None
        change_checkpoint("best", inference_allowed_mirroring_axes=None)
        change_checkpoint("final", inference_allowed_mirroring_axes=None)
        trainer.perform_actual_validation()
        predict_step()
    return root


@pytest.fixture
def finished(finished_once, workspace, monkeypatch):
    shutil.copytree(finished_once, workspace, dirs_exist_ok=True)
    monkeypatch.chdir(workspace)
    with open_study("study.toml") as study:
        plan_step(study).after()


def change_checkpoint(name, **changes):
    file = FOLD / f"checkpoint_{name}.pth"
    torch.save(torch.load(file, weights_only=False) | changes, file)


def states():
    return study_status("study.toml")["state"].tolist()[:3]


def change_image(path):
    image = nib.load(path)
    nib.save(nib.Nifti1Image(image.get_fdata() + 50, image.affine), path)


@pytest.mark.parametrize(
    ("change", "done"),
    [
        (lambda: None, [True, True]),
        (lambda: (FOLD / "checkpoint_final.pth").unlink(), [True, True]),  # archived
        (lambda: change_checkpoint("final", current_epoch=9), [False, False]),
        (lambda: next(FOLD.glob("validation/*.nii.gz")).unlink(), [False, True]),
        (lambda: change_image("held out/images/new_1_0000.nii.gz"), [True, False]),
        (lambda: Path("held out/images/new_1_0000.nii.gz").unlink(), [True, False]),
    ],
)
def test_a_step_is_done_only_while_its_files_hold(finished, change, done):
    change()

    assert [state == "done" for state in states()] == [True, *done]


def test_a_corrected_validation_map_is_not_scored_as_the_models(finished):
    shutil.copy(*sorted(FOLD.glob("validation/*.nii.gz")))

    assert states() == ["done", "edited", "done"]
    with pytest.raises(InputError, match="cannot be scored as the model's"):
        remaining_commands("study.toml")


def test_labels_are_checked_even_if_their_images_are_predicted(finished):
    labels = nib.load("held out/labels/new_1.nii.gz")
    nib.save(nib.Nifti1Image(labels.get_fdata(), 2 * labels.affine), labels.get_filename())

    with pytest.raises(InputError, match="is not on the grid"):
        remaining_commands("study.toml")


def test_a_split_that_was_added_after_planning_is_noticed(finished):
    write_json(Path(f"nnUNet_raw/{DATASET}/splits_final.json"), [{"train": [], "val": []}])

    with pytest.raises(InputError, match="differs from"):
        remaining_commands("study.toml")


def test_other_weights_replace_the_studys_maps_and_no_other_file(finished):
    shutil.copy(MAPS / "new_0.nii.gz", MAPS / "mine.nii.gz")
    Path("held out/images/new_2_0000.nii.gz").unlink()
    change_checkpoint("final", current_epoch=9)

    predict_step()

    assert sorted(path.name[:5] for path in MAPS.glob("*.gz")) == ["mine.", "new_0", "new_1"]
    assert states()[2] == "done"


def as_0_2_0_left_it():
    plans = Path(f"nnUNet_preprocessed/{DATASET}/nnUNetPlans.json")
    content = read_json(plans)
    del content["organbench"]["content"]
    write_json(plans, content)
    shutil.rmtree(MAPS / ".organbench")
    (MAPS / "quality.csv").unlink()
    last = MAPS / "predict_from_raw_data_args.json"
    here = {"output_folder_or_list_of_truncated_output_files": str(MAPS.absolute())}
    write_json(last, read_json(last) | here)
    for path in MAPS.iterdir():
        path.chmod(0o644)  # changed after the run began
    images = {p.name[:5]: [ends_digest(p)] for p in Path("held out/images").iterdir()}
    weights = ["final", read_json(FOLD / "organbench.json")["run_id"]]
    mark = Path("study-results/steps/predict-plain_unet.done")
    write_json(mark, {"checkpoint": "final", "weights": weights, "images": images})
    time.sleep(0.02)  # a tick of the file system's clock
    return plans


def test_a_study_that_0_2_0_finished_is_done_and_gains_its_checksums(finished):
    plans = as_0_2_0_left_it()
    assert states() == ["done"] * 3

    with open_study("study.toml") as study:
        study.take_stock()
        prediction_steps(study, study.cohorts[0])[0].take_stock()

    assert states() == ["done"] * 3
    assert "content" in read_json(plans)["organbench"]
    shutil.copy(MAPS / "new_0.nii.gz", MAPS / "new_1.nii.gz")
    assert states()[2] == "edited"


@pytest.mark.parametrize("corrected", [False, True])
def test_its_maps_give_way_to_other_weights_unless_corrected(finished, corrected, capsys):
    as_0_2_0_left_it()
    if corrected:
        (MAPS / "new_1.nii.gz").write_text("mine")
    Path("study.toml").write_text('checkpoint = "best"\n' + Path("study.toml").read_text())

    predict_step(2 * corrected)

    assert ("holds new_1.nii.gz, which may have been" in capsys.readouterr().err) == corrected
    assert ((MAPS / "new_1.nii.gz").read_bytes() == b"mine") == corrected


def test_the_demo_completes_its_data_and_keeps_what_is_there(tmp_path):
    write_demo(tmp_path).unlink()
    edited = [next(tmp_path.rglob(name)) for name in ("dataset.json", "held_out_000.nii.gz")]
    for path in edited:
        path.write_text("mine")

    assert write_demo(tmp_path).is_file()
    assert [path.read_text() for path in edited] == ["mine", "mine"]
