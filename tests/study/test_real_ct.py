"""The documented commands, as typed, on a real CT."""

import json
import re

import nibabel as nib
import numpy as np
import pandas as pd

from tests.tiny import DATASET, run, write_overrides

ORGANS = {"spleen": 1, "kidney_right": 2, "kidney_left": 3, "liver": 5}  # TotalSegmentator v2's ids


def write_crops(source, folder):
    image, labels = (nib.load(source / f"{name}.nii.gz") for name in ("ct", "labels_v2"))
    ids = np.asarray(labels.dataobj)
    ours = sum((ids == theirs) * label for label, theirs in enumerate(ORGANS.values(), start=1))
    labels = nib.Nifti1Image(ours.astype(np.uint8), labels.affine)
    for part in ("imagesTr", "labelsTr"):
        (folder / part).mkdir(parents=True)
    for number in range(4):
        crop = np.s_[number::4, 10:90:3, 70 + number : 106 + number : 3]
        nib.save(image.slicer[crop], folder / f"imagesTr/crop_{number}_0000.nii.gz")
        nib.save(labels.slicer[crop], folder / f"labelsTr/crop_{number}.nii.gz")
    names = {name: label for label, name in enumerate(["background", *ORGANS])}
    description = {"channel_names": {"0": "CT"}, "numTraining": 4, "file_ending": ".nii.gz"}
    (folder / "dataset.json").write_text(json.dumps(description | {"labels": names}))


def test_swin_unetr_trains_predicts_and_is_scored(shared, workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    monkeypatch.delenv("nnUNet_extTrainer")
    monkeypatch.delenv("ORGANBENCH_ENGINE")
    source = shared / "data/totalsegmentator"
    write_crops(source, workspace / "nnUNet_raw" / DATASET)
    write_overrides(workspace / "small.toml", epochs=1)
    model = f"nnUNet_results/{DATASET}/nnUNetTrainerSwinUNETR__nnUNetPlans__3d_fullres_iso"

    run("organbench plan -d 901 --overrides small.toml")
    trained = run(
        "nnUNetv2_train Dataset901_Test 3d_fullres_iso 0 -tr nnUNetTrainerSwinUNETR -device cpu"
    )
    run(
        ["organbench", "convert", "totalsegmentator", source / "per_structure", "OUT", "--cases", 1]
    )
    predicted = run(
        "nnUNetv2_predict -i OUT/images -o PRED -d 901 -c 3d_fullres_iso -f 0 "
        "-tr nnUNetTrainerSwinUNETR -device cpu"
    )
    run("organbench-evaluate OUT/labels PRED -o external --no-report")
    run(f"organbench-evaluate nnUNet_raw/{DATASET}/labelsTr {model} -o validation --no-report")

    # Every part is right. Which of them are also fast enough depends on the machine.
    said = r"Training engine: (data path|steps|layers) (on|off) \((?:passed|it is slower)"
    states = dict(re.findall(said, trained.stdout))
    record = json.loads((workspace / model / "fold_0/organbench.json").read_text())
    assert len(states) == 3, trained.stdout
    assert record["engine"] == [part for part, state in states.items() if state == "on"]
    if "Prediction engine: layers on" in trained.stdout:
        assert "Engine: layers on (passed the check" in predicted.stderr

    external = pd.read_csv("external/cases.csv").set_index("organ")
    assert list(external.index) == ["spleen", "right_kidney", "left_kidney", "liver"]
    truth = (
        np.asarray(nib.load(source / "per_structure/s0001/segmentations/liver.nii.gz").dataobj) > 0
    )
    predicted = np.asarray(nib.load("PRED/s0001.nii.gz").dataobj) == 4
    dice = 2 * (truth & predicted).sum() / (truth.sum() + predicted.sum())
    np.testing.assert_allclose(external.at["liver", "dice"], dice)
    assert pd.read_csv("validation/cases.csv")["fold"].tolist() == [0] * 8
