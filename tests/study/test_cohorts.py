"""The holdout, several external sets, and what is found out about them before any training."""

import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from nnunet_organbench import InputError, run_study, study_status
from nnunet_organbench.datasets.synthetic import ORGANS, write_cases, write_training_set
from nnunet_organbench.files import read_json, write_json
from nnunet_organbench.study.run import remaining_commands
from tests.study import studies
from tests.tiny import DATASET, write_overrides

RAW = Path("nnUNet_raw", DATASET)
IMAGE, LABELS = Path("held out/images/new_1_0000.nii.gz"), Path("held out/labels/new_1.nii.gz")
STUDY = """
dataset = 901
overrides = "../tiny.toml"
models = ["plain_unet"]
folds = [0]
holdout = 0.25
groups = "patients.csv"
execution.device = "cpu"

[[external]]
name = "same_ids"
images = "../a/images"
labels = "../a/labels"
case_table = "sites.csv"

[[external]]
name = "other-ids"
images = "../a/images"
labels = "../b"
label_set = "ids.txt"
"""


def rewrite(path, change=lambda voxels: voxels, affine=None, to=None):
    volume = nib.load(path)
    affine = volume.affine if affine is None else affine
    nib.save(nib.Nifti1Image(change(np.asarray(volume.dataobj)), affine), to or path)


def copy_a_training_scan(image=IMAGE, labels=LABELS):
    """Another name, orientation and number type do not make it another scan."""
    pairs = {image: "imagesTr/synthetic_002_0000", labels: "labelsTr/synthetic_002"}
    for copy, name in pairs.items():
        turned = sitk.DICOMOrient(sitk.ReadImage(RAW / f"{name}.nii.gz", sitk.sitkFloat32), "SRA")
        sitk.WriteImage(turned, copy)


def test_a_holdout_and_two_external_sets_give_one_report(workspace, monkeypatch):
    monkeypatch.chdir(workspace)  # which is not the study file's folder
    studies.run_steps_here(monkeypatch)
    write_training_set(RAW, 8, spacing_mm=(16.0, 16.0, 16.0))
    write_overrides(Path("tiny.toml"), patch=(8, 8, 16), epochs=1)
    folders = Path("a/images"), Path("a/labels")
    write_cases(*folders, "xyz", spacing_mm=(20.0, 20.0, 20.0), orientation="PSR", seed=1)
    for folder in ("b", "study"):
        Path(folder).mkdir()
    for file in folders[1].iterdir():
        rewrite(file, lambda ids: ids * 10, to=Path("b", file.name))
    rows = (f'{10 * n} 0 0 0 1 1 1 "{organ}"' for n, organ in enumerate(ORGANS, 1))
    Path("study/ids.txt").write_text("\n".join(rows))
    rows = (f"synthetic_{n:03d},p{n % 4}" for n in range(8))
    Path("study/patients.csv").write_text("\n".join(["case,patient", *rows]))
    Path("study/sites.csv").write_text("case,site\nx,north\ny,north\nz,south")
    Path("study/s.toml").write_text(STUDY)

    outcome = run_study("study/s.toml")

    assert outcome.failed == {}
    assert [*outcome.results] == ["cross-validation", "holdout", "same_ids", "other-ids"]
    _, holdout, same, other = outcome.results.values()
    first, second = sorted(int(case[-1]) for case in holdout.cases["case"].unique())
    assert second - first == 4  # one patient
    (split, _) = read_json(Path("nnUNet_preprocessed", DATASET, "splits_final.json"))
    assert len({*split["train"], *split["val"], *holdout.cases["case"]}) == 8
    assert len(split["train"] + split["val"]) == 6
    assert same.cases["reference_ml"].min() > 0
    assert same.cases.equals(other.cases)
    assert not same.subgroups.empty and other.subgroups.empty
    assert Path("study/s-results/holdout/predictions/plain_unet/quality.csv").is_file()
    assert set(study_status("study/s.toml")["state"]) == {"done"}

    # A leak that no check could refuse beforehand is kept out of the scores.
    trained_on = split["train"][0]
    shutil.copy(RAW / f"imagesTr/{trained_on}_0000.nii.gz", "a/images/x_0000.nii.gz")
    shutil.copy(RAW / f"labelsTr/{trained_on}.nii.gz", "a/labels/x.nii.gz")
    Path("study/s.toml").write_text(STUDY.rpartition("[[external]]")[0])
    monkeypatch.setattr("nnunet_organbench.study.run.check_inputs", lambda _: None)
    same = run_study("study/s.toml").results["same_ids"]
    assert set(same.cases["case"]) == {"y", "z"}
    assert any(f"x (as {trained_on})" in finding for finding in same.findings)


@pytest.mark.parametrize("is_planned", [False, True])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (copy_a_training_scan, r"1 scan of the training set: new_1 \(as synthetic_002\)"),
        (lambda: rewrite(LABELS, affine=np.eye(4)), "new_1_0000.nii.gz"),
        (lambda: rewrite(LABELS, lambda ids: ids * 9), "not in the label set .* with label_set"),
        (lambda: IMAGE.write_bytes(IMAGE.read_bytes()[:-9]), "new_1_0000.nii.gz cannot be read"),
        (lambda: LABELS.write_bytes(LABELS.read_bytes()[:-9]), "new_1.nii.gz cannot be read"),
        (lambda: rewrite(IMAGE, lambda hu: (hu + 1100) / 1500), "skip_input_checks = true"),
        (
            lambda: write_json(
                LABELS.with_name("dataset.json"), {"labels": {f"x{n}": n for n in range(1, 7)}}
            ),
            "no organ in common",
        ),
    ],
)
def test_a_dry_run_refuses_what_would_fail_after_the_training(
    planned, monkeypatch, is_planned, change, message
):
    monkeypatch.chdir(planned)
    study = studies.write_study(planned)
    if not is_planned:
        shutil.rmtree("nnUNet_preprocessed")
    assert remaining_commands(study)

    change()

    with pytest.raises(InputError, match=message) as refusal:
        remaining_commands(study)
    assert "--" not in str(refusal.value).replace(str(planned), "")


def test_unusual_scans_can_be_let_through(planned, monkeypatch):
    monkeypatch.chdir(planned)
    study = studies.write_study(planned)
    rewrite(IMAGE, lambda hu: (hu + 1100) / 1500)
    study.write_text(
        study.read_text().replace("[external]", "[external]\nskip_input_checks = true")
    )

    assert remaining_commands(study)[-2].endswith("--skip_input_checks")
