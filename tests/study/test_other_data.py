"""Nothing is specific to AMOS: two MRI channels in NRRD files, with regions and an ignore label."""

import json

import numpy as np
import pytest
import SimpleITK as sitk

from nnunet_organbench import compare, evaluate, plan
from nnunet_organbench.files import read_json
from tests.tiny import DATASET, make_trainer, write_overrides

DESCRIPTION = {
    "channel_names": {"0": "T2", "1": "ADC"},
    "labels": {"background": 0, "gland": [1, 2], "lesion": 2, "ignore": 3},
    "regions_class_order": [1, 2],
    "numTraining": 2,
    "file_ending": ".nrrd",
}


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = sitk.GetImageFromArray(array)
    image.SetSpacing((3.0, 1.0, 1.0))  # sagittal slices
    sitk.WriteImage(image, path)


def test_another_kind_of_data_set_plans_trains_and_scores_as_nnunet_does(workspace):
    raw, rng = workspace / "nnUNet_raw" / DATASET, np.random.default_rng(0)
    labels = np.zeros((24, 30, 12), np.uint8)
    labels[4:18, 5:22, 2:9], labels[8:12, 8:14, 4:7], labels[20:] = 1, 2, 3
    for case in "ab":
        save(raw / f"labelsTr/{case}.nrrd", labels)
        for channel in range(2):
            save(raw / f"imagesTr/{case}_000{channel}.nrrd", rng.normal(labels * 50.0 + 200, 10))
    (raw / "dataset.json").write_text(json.dumps(DESCRIPTION))

    plans = read_json(plan(901, write_overrides(workspace / "tiny.toml"), workers=1))
    trainer = make_trainer("nnUNetTrainerResEncM")
    trainer.run_training()
    trainer.perform_actual_validation()
    results = evaluate(raw / "labelsTr", trainer.output_folder_base)

    assert plans["configurations"]["3d_fullres"]["spacing"] == [3, 1, 1]
    stock = read_json(trainer._fold_folder / "validation/summary.json")["mean"]
    assert results.cases["organ"].tolist() == ["gland", "lesion"]
    assert results.cases["dice"].tolist() == pytest.approx([r["Dice"] for r in stock.values()])
    read_back = compare([trainer._fold_folder / "validation/summary.json"]).cases
    assert read_back.set_index("organ")["dice"].to_dict() == pytest.approx(
        results.cases.set_index("organ")["dice"].to_dict()
    )
