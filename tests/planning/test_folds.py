"""Copies of a scan and a patient's cases stay together, and held-out cases stay unseen."""

import itertools
import shutil

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from nnunet_organbench import InputError, plan
from nnunet_organbench.files import read_json, write_json
from nnunet_organbench.planning import fingerprint
from nnunet_organbench.planning.folds import divide
from nnunet_organbench.planning.holdout import holdout_folder
from nnunet_organbench.planning.overrides import Overrides
from nnunet_organbench.planning.raw import read_raw_dataset
from nnunet_organbench.planning.scans import scan_digest, training_scans
from tests.tiny import DATASET, write_overrides


def save(path, voxels):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(voxels, np.diag([4.0, 4, 4, 1])), path)
    return path


def scan(seed):
    return np.random.default_rng(seed).integers(0, 99, (16, 18, 20)).astype(np.int16) + 100 * seed


def raw_set(root, seeds):
    folder = root / "nnUNet_raw" / DATASET
    for number, seed in enumerate(seeds):
        save(folder / f"imagesTr/{number:03d}_0000.nii", scan(seed))
        save(folder / f"labelsTr/{number:03d}.nii", (scan(seed) % 2).astype(np.uint8))
    description = {"channel_names": {"0": "CT"}, "labels": {"background": 0, "liver": 1}}
    write_json(
        folder / "dataset.json", description | {"numTraining": len(seeds), "file_ending": ".nii"}
    )
    return read_raw_dataset(DATASET)


def divided(root, raw, groups=None, **overrides):
    return divide(raw, root / "nnUNet_preprocessed" / DATASET, Overrides(**overrides), groups)


def test_a_scan_is_known_in_any_form_and_by_any_voxel(tmp_path):
    voxels = scan(0)
    expected = scan_digest([save(tmp_path / "plain.nii.gz", voxels)])
    sitk.WriteImage(sitk.GetImageFromArray(voxels.astype(np.float64)), tmp_path / "other.nrrd")
    scaled = nib.Nifti1Image(2 * voxels + 10, np.eye(4))
    scaled.header.set_slope_inter(0.5, -5)
    nib.save(scaled, tmp_path / "scaled.nii")
    assert {scan_digest([tmp_path / name]) for name in ("other.nrrd", "scaled.nii")} == {expected}
    for order, flipped in itertools.product(itertools.permutations(range(3)), [(), 0, (1, 2)]):
        turned = np.flip(voxels.transpose(order), flipped)
        assert scan_digest([save(tmp_path / "turned.nii", turned)]) == expected

    changed = voxels.copy()
    changed[3, 4, 5] += 1
    for other in (changed, np.roll(voxels, 1, 2)):
        assert scan_digest([save(tmp_path / "changed.nii", other)]) != expected


@pytest.mark.parametrize("seed", range(5))
def test_no_copy_or_patient_crosses_a_fold_or_the_holdout(workspace, seed):
    random = np.random.default_rng(seed)
    scans, patients = random.integers(0, 90, 30).tolist(), random.integers(0, 40, 30).tolist()
    raw = raw_set(workspace, scans)
    rows = (f"{number},P{patient}" for number, patient in enumerate(patients))
    (raw.folder / "groups.csv").write_text("\n".join(["Case,Patient ID", *rows]))

    division = divided(workspace, raw, folds=3, holdout=0.2)

    parts = [division.held_out, *(split["val"] for split in division.splits)]
    assert sorted(itertools.chain(*parts)) == sorted(raw.cases)
    assert len(division.held_out) == pytest.approx(6, abs=1)
    assert np.ptp([*map(len, parts[1:])]) <= 2
    for split in division.splits:
        assert sorted(split["train"] + split["val"] + division.held_out) == sorted(raw.cases)
    for keys in (scans, patients):
        sides = [{keys[int(case)] for case in part} for part in parts]
        assert sum(map(len, sides)) == len(set(keys))
    write_json(raw.folder / "splits_final.json", division.splits)
    assert divided(workspace, raw, folds=3, holdout=0.2) == division


@pytest.mark.parametrize(
    ("seeds", "table", "holdout", "message"),
    [
        ([0, 0, 1, 2], "2,x", None, "fold 0 validates on 000 after training on 001, .* same scan"),
        ([0, 1, 2, 3], "0,a\n2, A", None, "000 after training on 002, .* one group in .*t.csv"),
        ([0, 1, 2, 0], "2,x", 0.25, "the holdout has 003 after training on 000"),
        ([0, 1, 2, 3], "2,x", 0.5, "leaves out 1 of 4 cases, but .* Set holdout to 0.25"),
        ([0, 1, 2, 3], "case0,a\n1,a", None, "names case0, which the data set lacks"),
    ],
)
def test_an_existing_split_that_leaks_is_refused(workspace, seeds, table, holdout, message):
    raw = raw_set(workspace, seeds)
    write_json(raw.folder / "splits_final.json", [{"train": ["001", "002"], "val": ["000"]}])
    (workspace / "t.csv").write_text(f"case,group\n{table}")

    with pytest.raises(InputError, match=message):
        divided(workspace, raw, workspace / "t.csv", holdout=holdout)


def test_held_out_cases_reach_neither_the_fingerprint_nor_the_data(workspace, monkeypatch):
    monkeypatch.setattr(fingerprint, "SAMPLES", 10**4)
    raw, overrides = raw_set(workspace, range(4)), write_overrides(workspace / "o.toml")

    file = plan(DATASET, overrides, holdout=0.25)

    (held_out,) = read_json(file)["organbench"]["held_out"]
    assert len(read_json(file.with_name("dataset_fingerprint.json"))["spacings"]) == 3
    assert sorted(file.parent.rglob(f"{held_out}*")) == [
        holdout_folder(file.parent) / name
        for name in (f"images/{held_out}_0000.nii", f"labels/{held_out}.nii")
    ]
    assert plan(DATASET, write_overrides(overrides, batch_size=3), holdout=0.25) == file
    with pytest.raises(InputError, match="the held-out cases"):
        plan(DATASET, overrides)
    expected = {name: scan_digest(case.images) for name, case in raw.cases.items()}
    shutil.rmtree(raw.folder)
    assert training_scans(DATASET) == expected
