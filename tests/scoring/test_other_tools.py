"""Predictions as MONAI, TotalSegmentator, ITK-SNAP and public data sets store them."""

import shutil

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk

from nnunet_organbench import InputError, evaluate, score_arrays
from nnunet_organbench.io.file_names import match_cases
from nnunet_organbench.scoring.folders import score_folders
from tests.io.samples import AFFINE, LABELS, SPACING_MM, abdomen, save, save_masks
from tests.scoring.studies import SHIFTS, assert_same_as_net, score

ONE_HOT = np.eye(4, dtype="f4")


@pytest.mark.parametrize("source", ["{}.nii.gz", "{}_0000.nii.gz"])
@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"output_postfix": "seg", "separate_folder": False}, {"output_postfix": "v2"}]
)
def test_what_monai_saves(study, source, one_hot, options):
    from monai.data import MetaTensor
    from monai.transforms import SaveImage

    for case, shift in SHIFTS.items():
        channels = np.moveaxis(ONE_HOT[abdomen(shift)], -1, 0) if one_hot else abdomen(shift)[None]
        meta = {"filename_or_obj": source.format(case), "affine": AFFINE}
        SaveImage(study / "other", print_log=False, **options)(MetaTensor(channels, meta=meta))
    assert_same_as_net(study)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mhd"])
def test_probabilities_are_scored_by_their_argmax(study, suffix):
    (study / "other").mkdir()
    for case, shift in SHIFTS.items():
        scores = ONE_HOT[abdomen(shift)] + np.random.default_rng(0).random((70, 20, 10, 4))
        shares = (scores / scores.sum(axis=-1, keepdims=True)).astype("f4")
        image = sitk.GetImageFromArray(shares.transpose(2, 1, 0, 3), isVector=True)
        image.CopyInformation(sitk.ReadImage(study / f"net/{case}.nii.gz"))
        sitk.WriteImage(image, study / f"other/{case}{suffix}")
    assert_same_as_net(study)


def test_channels_without_a_background_are_not_guessed_at(study):
    save(study / "net/b.nii.gz", ONE_HOT[abdomen()][..., 1:])
    with pytest.raises(InputError, match=r"b\.nii\.gz has 3 values a voxel that do not add up"):
        score(study, "net")


@pytest.mark.parametrize(
    ("labels", "image"), [("segmentation", "imaging"), ("{}-seg", "{}-t1"), ("label", "image")]
)
def test_a_folder_for_each_case_with_its_image_and_its_map(study, labels, image):
    for case, shift in SHIFTS.items():
        save(study / "other" / case / f"{labels.format(case)}.nii.gz", abdomen(shift))
        save(study / "other" / case / f"{image.format(case)}.nii.gz", abdomen().astype("i2") - 99)
    assert_same_as_net(study)


def test_totalsegmentators_folder_for_one_case(study):
    masks = save_masks(
        study / "out", abdomen(1), {"spleen": 1, "kidney_right": 2, "kidney_left": 3}
    )
    cases = score_folders(study / "truth/a.nii.gz", masks, labels=LABELS).cases
    expected = score_arrays(abdomen(), abdomen(1), spacing_mm=SPACING_MM, labels=LABELS)
    pd.testing.assert_frame_equal(cases[expected.columns], expected)


def test_accents_match_however_macos_spells_them(study):
    save(study / "truth/M\u00fcller.nii.gz", abdomen())
    save(study / "net/Mu\u0308ller.nii.gz", abdomen())
    (study / "meta.csv").write_text("case,sex\na,m\nMu\u0308ller,f\n", encoding="utf-8")

    results = evaluate(study / "truth", study / "net", case_table=study / "meta.csv")

    assert set(results.subgroups.query("level == 'f' and metric == 'dice'")["mean"]) == {1}


def test_a_missing_case_is_named_as_the_reference_names_it(study):
    for case in "acz":
        save(study / f"other/{case}_seg/{case}_seg.nii.gz", abdomen())
    with pytest.raises(InputError, match="other lacks 1 case: b"):
        score(study)
    assert set(score(study, only_predicted=True).cases.case) == {"a", "c"}


@pytest.mark.parametrize(
    ("names", "cases", "expected"),
    [
        (["c_1_seg", "c_10_seg"], ["c_1", "c_10"], {"c_1": "c_1_seg", "c_10": "c_10_seg"}),
        (["c_10_seg"], ["c_1"], {}),
        (["img01_seg", "img02_seg"], ["label01"], {"label01": "img01_seg"}),
        (["0000_0000", "0001_0000"], ["0000", "0001"], {"0000": "0000_0000", "0001": "0001_0000"}),
        (["P 1"], ["p_1_gt"], {"p_1_gt": "P 1"}),
        (["test_1", "test_2"], ["train_1", "train_2"], {}),
        (["a_best", "a_final"], ["a"], {}),
        (["a_seg", "a-seg"], ["a"], {}),
        (["1_2"], ["1", "2"], {}),
        (["a_pred"], ["a_gt", "a_mask"], {}),
    ],
)
def test_names_are_matched_only_where_there_is_one_reading(names, cases, expected):
    assert match_cases(names, cases) == expected


def test_itk_snaps_label_descriptions_name_the_ids(study):
    shutil.copytree(study / "net", study / "other")
    (study / "labels.txt").write_text(
        "# ITK-SnAP Label Description File\r\n# IDX   -R-  -G-  -B-  -A--  VIS MSH  LABEL\r\n"
        '    0     0    0    0        0  0  0    "Clear Label"\r\n'
        '    1   255    0    0        1  1  1    "Spleen"\r\n'
        '    2     0  255    0     0.50  1  1    "Right kidney"\r\n'
        '    3     0    0  255        1  1  1    "Left kidney"\r\n'
    )
    assert_same_as_net(study, labels=study / "labels.txt")
