"""`organbench predict` as users meet it: flags, folds, bad cases and what it will not touch."""

import json
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import torch
from nnunetv2.imageio.nibabel_reader_writer import NibabelIO

from nnunet_organbench.cli.main import main
from tests.inference.models import blobs, description, stock_plans, write_images, write_model
from tests.odd_files import break_checksum

MODEL = Path("nnUNet_results/Dataset007_Stock/nnUNetTrainer__nnUNetPlans__3d_fullres")
FINAL = MODEL / "fold_0/checkpoint_final.pth"


@pytest.fixture
def run(workspace, monkeypatch, capsys):
    monkeypatch.chdir(workspace)
    write_model(MODEL, folds=(0, 1), mirror_axes=None)
    write_images(Path("in"), **{name: blobs((9, 8, 7)) for name in "abc"})

    def run(flags="", status=0, model=f"-m {MODEL}"):
        capsys.readouterr()
        code = main(f"predict -i in -o out -device cpu {model} {flags}".split())
        said = "".join(capsys.readouterr())
        assert code == status, said
        return said

    return run


def written():
    return sorted(path.name.removesuffix(".nii.gz") for path in Path("out").glob("*.nii.gz"))


def change_plans(**changes):
    (MODEL / "plans.json").write_text(json.dumps(stock_plans() | changes))


def change_checkpoint(**changes):
    torch.save(torch.load(FINAL, weights_only=False) | changes, FINAL)


def test_a_model_is_found_with_only_nnunet_results_set(run, monkeypatch):
    monkeypatch.delenv("nnUNet_raw")
    assert "folds 0, 1" in run("-npp 0 -nps 0 --disable_progress_bar", model="-d 7 -c 3d_fullres")
    assert written() == ["a", "b", "c"]
    assert "-tr nnUNetTrainer -p nnUNetPlans -c 3d_fullres" in run(
        "-c 2d", 2, "-d Dataset007_Stock"
    )


def test_default_folds_never_leave_out_an_unfinished_one(run):
    shutil.copytree(MODEL / "fold_0", MODEL / "fold_all")
    FINAL.rename(FINAL.with_name("checkpoint_latest.pth"))
    assert "leave it out with -f 1" in run(status=2)
    assert "fold 0 (checkpoint_latest.pth)" in run("-f 0 0 -chk checkpoint_latest.pth")
    for fold in (0, 1):
        shutil.rmtree(MODEL / f"fold_{fold}")
    assert "fold all" in run()


def test_parts_are_nnunets_and_a_rerun_keeps_what_is_done(run):
    run("-num_parts 2 -part_id 0")
    assert written() == ["a", "c"]
    before = Path("out/a.nii.gz").stat().st_ino
    assert "Predicting 1 of 3" in run("--continue_prediction")
    assert (written(), Path("out/a.nii.gz").stat().st_ino) == (["a", "b", "c"], before)
    assert "Predicting 3 of 3" in run("--continue_prediction --save_probabilities")
    assert "folds ['0', '1'], not ['0']" in run("--continue_prediction -f 0", 2)
    shutil.copy(MODEL / "fold_1" / FINAL.name, FINAL)
    assert "was predicted with weights" in run("--continue_prediction", 2)


def test_a_run_that_ends_early_leaves_no_other_models_files_to_continue_from(run):
    run("--save_probabilities")
    Path("in/b_0000.nii.gz").write_text("damaged")

    run("-f 0", 2)

    assert written() == ["a", "c"]
    assert not any(Path("out").glob("*.npz"))


def test_a_rerun_clears_a_killed_runs_files_but_not_another_parts(run):
    Path("out").mkdir()
    for name in "ab":
        Path(f"out/.partial-1-{name}.nii.gz").write_text("half")
    run("-num_parts 2 -part_id 0")
    assert written() == [".partial-1-b", "a", "c"]


def test_bad_cases_are_named_and_the_rest_go_on(run):
    image = blobs((9, 8, 7))
    values = image.get_fdata()
    write_images(
        Path("in"),
        cut=blobs(),
        nan=nib.Nifti1Image(np.where(values > 50, np.nan, values), image.affine),
        twice=[image, image],
        film=nib.Nifti1Image(np.stack([values] * 2, -1), image.affine),
        vast=blobs((9, 8, 7), (900, 900, 900)),
        metres=blobs((9, 8, 7), (0.001, 0.001, 0.002)),
    )
    cut = Path("in/cut_0000.nii.gz")
    cut.write_bytes(cut.read_bytes()[:-2000])
    for name in ("text_0000.nii.gz", "unnumbered.nii.gz", "._a_0000.nii.gz", "notes.txt"):
        Path("in", name).write_text("no image")

    summary = run(status=2).partition("error: ")[2]

    assert written() == ["a", "b", "c"]
    named = sorted(Path(line.split()[0]).name[:4] for line in summary.splitlines()[1:])
    assert named == ["cut_", "film", "metr", "nan_", "text", "twic", "unnu", "vast"]


@pytest.mark.parametrize("engine", ["fast", "stock"])
def test_a_network_that_overflows_writes_no_map(run, monkeypatch, engine):
    monkeypatch.setenv("ORGANBENCH_ENGINE", engine)
    weights = torch.load(FINAL, weights_only=False)["network_weights"]
    change_checkpoint(network_weights={name: w * torch.inf for name, w in weights.items()})
    assert "c: the network's output is not finite" in run(status=2)
    assert written() == []


def test_a_full_disk_leaves_no_partial_file(run, monkeypatch):
    def write_half(self, labels, path, properties):
        Path(path).write_text("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(NibabelIO, "write_seg", write_half)
    assert "No space left" in run(status=2)
    assert {path.suffix for path in Path("out").glob("*?.*")} == {".json"}


@pytest.mark.parametrize("out", ["in", "labels", MODEL])
def test_only_predictions_are_ever_overwritten(run, out):
    Path("labels").mkdir()
    shutil.copy("in/a_0000.nii.gz", "labels/b.nii.gz")
    before = {path: path.read_bytes() for path in Path().rglob("*.*") if path.is_file()}
    assert "Give another folder" in run(f"-o {out}", 2)
    assert {path: path.read_bytes() for path in Path().rglob("*.*") if path.is_file()} == before


def test_an_image_linked_from_the_output_folder_is_kept(run):
    run()
    Path("in/a_0000.nii.gz").replace("out/a.nii.gz")
    Path("in/a_0000.nii.gz").symlink_to("../out/a.nii.gz")
    assert "holds the images" in run(status=2)


def test_a_checkpoints_code_is_not_run(run):
    class Marker:
        def __reduce__(self):
            return open, ("ran", "w")

    change_checkpoint(extra=Marker())
    assert "could run code" in run(status=2)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: FINAL.write_bytes(FINAL.read_bytes()[:900]), "damaged or cut short"),
        (lambda: FINAL.write_bytes(b""), "damaged or cut short"),
        (lambda: torch.save({}, FINAL), "not a checkpoint"),
        (lambda: change_checkpoint(trainer_name="Absent"), "nnUNet_extTrainer"),
        (lambda: (MODEL / "dataset.json").write_text(json.dumps(description(2))), "does not fit"),
        (lambda: (MODEL / "dataset.json").write_text("[1]"), "not in nnU-Net v2's form"),
        (lambda: change_plans(transpose_backward=[1]), "transpose_backward"),
        (lambda: change_plans(label_manager="Absent"), "this nnU-Net lacks"),
        (
            lambda: change_plans(configurations={"3d_fullres": {"architecture": {}}}),
            "plans.json lacks",
        ),
    ],
)
def test_a_broken_model_is_named(run, damage, message):
    damage()
    assert message in run(status=2)


@pytest.mark.parametrize("change", [{"patch_size": [8, 8]}, {"previous_stage": "3d_lowres"}])
def test_what_is_not_covered_gets_the_stock_command(run, change):
    (MODEL / "plans.json").write_text(json.dumps(stock_plans(**change)))
    assert "nnUNetv2_predict_from_modelfolder -m" in run(status=2)


@pytest.mark.parametrize(
    "flags", ["-step_size 0", "-step_size nan", "-part_id 1", "-npp -1", "-f 7", "-c 2d", "-i none"]
)
def test_a_bad_flag_writes_nothing(run, flags):
    assert len(run(flags, 2).splitlines()) == 1
    assert not Path("out").exists()


def test_one_part_of_another_model_clears_the_other_parts_maps_too(run):
    run()
    run("-f 0 -num_parts 2 -part_id 0")

    assert written() == ["a", "c"]
    assert "Predicting 1 of 3" in run("-f 0 --continue_prediction")


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("plans.json", stock_plans(spacing=[3.0, 3.0, 3.0])),
        ("dataset.json", description() | {"labels": {"background": 0, "c": 1, "b": 2, "a": 3}}),
    ],
)
def test_the_same_weights_under_other_plans_or_labels_are_another_model(run, file, content):
    run("-f 0")
    shutil.copytree(MODEL, "moved")
    assert "Predicting 0 of 3" in run("-f 0 --c", model="-m moved")

    Path("moved", file).write_text(json.dumps(content))
    assert "was predicted with plans and labels" in run("-f 0 --c", 2, "-m moved")


def test_continuing_makes_a_map_again_when_its_image_changed(run):
    run("-f 0 --save_probabilities")
    write_images(Path("in"), b=blobs((9, 8, 7), seed=1))

    assert "Predicting 1 of 3" in run("-f 0 --continue_prediction")
    assert sorted(path.stem for path in Path("out").glob("*.npz")) == ["a", "c"]


@pytest.mark.parametrize("name", ["a.nii.gz", "a.npz", "predict_from_raw_data_args.json"])
def test_an_edited_file_stops_every_run_that_would_replace_it(run, name):
    run("-f 0 --save_probabilities")
    Path("out", name).write_text("{}")
    before = {path: path.read_bytes() for path in Path("out").glob("[!.]*")}

    for flags in ("-f 0 --save_probabilities", "-f 1", "-f 1 -num_parts 3 -part_id 1"):
        assert f"{name}, which changed after organbench wrote it" in run(flags, 2)
    assert {path: path.read_bytes() for path in Path("out").glob("[!.]*")} == before


def test_continuing_keeps_a_corrected_map_and_names_a_damaged_one(run):
    run("-f 0")
    nib.save(nib.Nifti1Image(np.ones((3, 3, 3), np.uint8), np.eye(4)), "out/a.nii.gz")
    assert "Keeping a, edited" in run("-f 0 --continue_prediction")

    Path("out/b.nii.gz").write_bytes(Path("out/b.nii.gz").read_bytes()[:-9])
    assert "b.nii.gz, which changed after" in run("-f 0 --continue_prediction", 2)


def test_a_folder_of_other_cases_labels_is_refused(run):
    Path("out").mkdir()
    shutil.copy("in/a_0000.nii.gz", "out/other.nii.gz")

    assert "other.nii.gz, which organbench has no record" in run(status=2)
    assert [path.name for path in Path("out").iterdir()] == ["other.nii.gz"]


def test_an_image_whose_checksum_fails_is_not_predicted(run):
    break_checksum(Path("in/b_0000.nii.gz"))

    assert "b_0000.nii.gz cannot be read" in run("-f 0", 2)
    assert written() == ["a", "c"]


def test_a_folder_that_was_copied_without_its_records_goes_on(run):
    run("-f 0 -num_parts 2")
    shutil.rmtree("out/.organbench")

    assert "predicted with folds" in run("-f 1", 2)
    assert "Predicting 1 of 3" in run("-f 0 --continue_prediction")
