"""3D Slicer's segmentations."""

import numpy as np
import pandas as pd
import pytest

from nnunet_organbench import InputError, score_arrays
from nnunet_organbench.scoring.folders import score_folders
from tests.io.samples import AFFINE, LABELS, SPACING_MM, abdomen, save, save_masks
from tests.io.writers import write_segments
from tests.scoring.studies import SHIFTS, assert_same_as_net, score, statuses

NAMES = {(0, 1): "spleen", (0, 2): "right kidney", (0, 3): "left kidney"}
LAYERS = {(n, 1): name for n, name in enumerate(NAMES.values())}


def in_layers(labels):
    return [labels == label for label in (1, 2, 3)]


@pytest.mark.parametrize("crop", [False, True])
def test_slicer_segments_go_by_name_whatever_their_values_and_layers(study, crop):
    names = {(0, 1): "Kidney_L", (0, 2): "Spleen", (0, 3): "right kidney"}
    for case in "ab":
        values = np.array([0, 2, 3, 1])[abdomen(SHIFTS[case])]
        write_segments(study / f"other/{case}.seg.nrrd", [values], names, crop=crop)
    masks = [abdomen(2) > 0, *(abdomen(2) == label for label in (3, 2, 1))]
    layers = {(0, 1): "body", (1, 1): "left kidney", (2, 1): "Kidney_R", (3, 1): "spleen"}
    write_segments(study / "other/c.seg.nrrd", masks, layers, crop=crop)

    assert_same_as_net(study)
    assert "not scored: body" in score(study).notes[-1]
    with pytest.raises(InputError, match="--reference-labels"):
        score(study, labels=None)


def test_a_segment_that_a_prediction_lacks_is_missed(study):
    write_segments(study / "other/a.seg.nrrd", [abdomen() == 1], {(0, 1): "spleen"})
    write_segments(study / "other/b.seg.nrrd", [abdomen() == 2], {(0, 1): "right kidney"})
    write_segments(study / "other/c.seg.nrrd", [abdomen() == 9], {})
    found = score(study).cases.query("status != 'missed'")
    assert found[["case", "organ", "dice"]].to_numpy().tolist() == [
        ["a", "spleen", 1],
        ["b", "right_kidney", 1],
    ]


def test_a_segment_that_a_model_never_draws_is_missed_if_its_label_set_has_it(tmp_path):
    write_segments(tmp_path / "truth/a.seg.nrrd", [abdomen() % 3], {(0, 1): "GTV", (0, 2): "cord"})
    write_segments(tmp_path / "other/a.seg.nrrd", [abdomen() == 2], {(0, 1): "Cord"})
    assert statuses(score(tmp_path, labels=None)) == {"cord": "found"}
    stated = score(tmp_path, labels={"gtv": 1, "cord": 2})
    assert statuses(stated) == {"gtv": "missed", "cord": "found"}


def test_two_cropped_segmentations_are_scored_on_their_images_grid(tmp_path):
    for name, shift in (("truth", 0), ("other", 2)):
        names = {(0, label): f"Segment_{label}" for label in (1, 2, 3)}
        write_segments(tmp_path / name / "a.seg.nrrd", [abdomen(shift)], names)
    expected = score_arrays(abdomen(), abdomen(2), spacing_mm=SPACING_MM)
    pd.testing.assert_frame_equal(score(tmp_path, labels=None).cases[expected.columns], expected)


@pytest.mark.parametrize(
    ("names", "cause"),
    [(("Milz", "Niere", "x"), "is an organ of"), (("spleen", "Spleen", "x"), "two segments")],
)
def test_segments_that_cannot_be_told_are_refused(study, names, cause):
    for case in SHIFTS:
        keyed = {(0, label): name for label, name in enumerate(names, 1)}
        write_segments(study / f"other/{case}.seg.nrrd", [abdomen()], keyed)
    with pytest.raises(InputError, match=cause):
        score(study)


@pytest.mark.parametrize("layered", [False, True])
@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    "without",
    [
        *((), ("ConversionParameters",), ("Name",), ("ID",), ("Layer",)),
        ("ConversionParameters", "Representation", "Layer", "ID"),
    ],
)
def test_whatever_is_missing_and_whatever_the_names(study, layered, named, without):
    for case, shift in SHIFTS.items():
        layers, names = (
            (in_layers(abdomen(shift)), LAYERS) if layered else ([abdomen(shift)], NAMES)
        )
        names = {
            k: name if named else f"Segment_{n}" for n, (k, name) in enumerate(names.items(), 1)
        }
        write_segments(study / f"other/{case}.seg.nrrd", layers, names, without=without)
    assert_same_as_net(study)


def test_files_from_before_layers_were_shared_and_files_with_no_fields(study):
    old = ("Layer", "LabelValue")
    write_segments(study / "other/a.nrrd", in_layers(abdomen()), LAYERS, without=old)
    write_segments(study / "other/b.seg.nrrd", [abdomen(1)], {}, without=("n", "s"))
    save(study / "other/c.nii", abdomen(2))
    assert_same_as_net(study)
    write_segments(study / "other/a.nrrd", [abdomen()], NAMES, without=old)
    with pytest.raises(InputError, match=r"a\.nrrd does not give each segment its own Layer"):
        score(study)


def test_a_cropped_reference_takes_its_grid_from_the_other_files_or_says_that_none_has_one(
    tmp_path,
):
    missing = {"without": ["ConversionParameters"]}
    write_segments(tmp_path / "truth/a.seg.nrrd", [abdomen()], NAMES, **missing)
    write_segments(tmp_path / "other/a.seg.nrrd", [abdomen(2) % 3], NAMES, **missing)
    save(tmp_path / "net/a.nii", abdomen(2) % 3)
    save(tmp_path / "images/a.nii", abdomen())
    expected = score_arrays(abdomen(), abdomen(2) % 3, spacing_mm=SPACING_MM, labels=LABELS)
    for scores in (score(tmp_path, "net"), score(tmp_path, images=tmp_path / "images")):
        pd.testing.assert_frame_equal(scores.cases[expected.columns], expected)
    alone = score(tmp_path)
    assert alone.cases.hd95_mm[:2].tolist() == expected.hd95_mm[:2].tolist()
    assert "gives the size of the whole image" in alone.notes[-1]


@pytest.mark.parametrize("without", [(), ("ConversionParameters",)])
@pytest.mark.parametrize("move", [0.5, 30])
def test_a_box_that_is_not_of_the_references_voxels_is_refused(study, without, move):
    moved = AFFINE + move * AFFINE[0, 0] * np.eye(4, k=3)
    write_segments(study / "other/a.seg.nrrd", [abdomen()], NAMES, moved, without=without)
    with pytest.raises(InputError, match=r"a\.seg\.nrrd is not on the grid"):
        score(study, only_predicted=True)


@pytest.mark.parametrize("name", ["Background", "BG", "_background_"])
@pytest.mark.parametrize("form", ["segment", "mask", "label set"])
def test_background_is_never_an_organ(tmp_path, name, form):
    labels = None
    for side, shift in (("truth", 0), ("other", 1)):
        values = np.where(abdomen(shift) == 1, 1, 2).astype("u1")
        if form == "segment":
            write_segments(tmp_path / side / "a.nrrd", [values], {(0, 1): "Tumor", (0, 2): name})
        elif form == "mask":
            save_masks(tmp_path / side / "a", values, {"Tumor": 1, name: 2})
        else:
            save(tmp_path / side / "a.nii", values)
            labels = {"Tumor": 1, name: 2}
    assert statuses(score(tmp_path, labels=labels)) == {"tumor": "found"}


@pytest.mark.parametrize("name", ["{}", "{}-label", "{}.nii.gz", "{}_1"])
def test_a_segment_named_after_its_file_has_no_name(tmp_path, name):
    for case in ("liver_1", "liver_2", "liver_3"):
        for side, shift in (("truth", 0), ("other", 1)):
            names = {(0, 1): name.format(case)}
            write_segments(tmp_path / side / f"{case}.seg.nrrd", [abdomen(shift) == 1], names)
    assert score(tmp_path, labels=None).cases.organ.tolist() == ["1"] * 3
    assert statuses(score(tmp_path, labels={"liver": 1})) == {"liver": "found"}


def test_lone_segments_that_are_all_named_differently_are_a_finding(tmp_path):
    for case, name in zip("abc", ("Smith", "Jones", "Brown"), strict=True):
        for side, shift in (("truth", 0), ("other", 1)):
            write_segments(tmp_path / side / f"{case}.nrrd", [abdomen(shift) == 1], {(0, 1): name})
    assert "each is named differently" in score(tmp_path, labels=None).findings[0]


def test_a_terminology_name_falls_back_on_the_id(tmp_path):
    ids = {"autochthon_left": 1, "kidney_right": 2, "liver": 3}
    names = {
        (0, 1): ("left deep back muscle", "autochthon_left"),
        (0, 2): ("right kidney", "kidney_right"),
        (0, 3): ("spleen", "liver"),  # renamed by hand
    }
    write_segments(tmp_path / "other/a.seg.nrrd", [abdomen(1)], names)
    expected = {"autochthon_left": "found", "right_kidney": "found", "liver": "missed"}
    truth = save(tmp_path / "truth/a.nii", abdomen())
    assert statuses(score(tmp_path, labels=ids)) == expected
    truth.unlink()
    save_masks(tmp_path / "truth/a", abdomen(), ids)
    del expected["liver"]  # not offered
    assert statuses(score(tmp_path, labels=None)) == expected


@pytest.mark.parametrize(
    ("side", "fact"),
    [
        ("other", "it lacks spleen, and its segment milz has no counterpart (b)"),
        ("truth", "its spleen lies on the reference's segment milz (b)"),
    ],
)
@pytest.mark.parametrize("labels", [None, LABELS])
def test_a_missed_organ_beside_an_unmatched_segment_is_a_finding(tmp_path, side, fact, labels):
    for each, shift in (("truth", 0), ("other", 1)):
        for case in "abc":
            write_segments(tmp_path / each / f"{case}.seg.nrrd", [abdomen(shift)], NAMES)
    assert not score(tmp_path, labels=labels).findings
    typed = NAMES | {(0, 1): "Milz"}
    write_segments(tmp_path / side / "b.seg.nrrd", [abdomen(side == "other")], typed)
    assert fact in score(tmp_path, labels=labels).findings[0]


@pytest.mark.parametrize(("shift", "count"), [(0, 1), (9, 0)])
def test_a_known_organ_is_misnamed_only_if_it_lies_on_the_missed_one(study, shift, count):
    layers = [abdomen() * (abdomen() > 1), abdomen(shift) == 1]
    write_segments(study / "other/a.seg.nrrd", layers, NAMES | {(1, 1): "heart"})
    findings = score(study, only_predicted=True).findings
    assert sum("it lacks spleen, and its segment heart" in each for each in findings) == count


def test_a_file_whose_segments_nobody_named_among_named_ones_is_a_finding(study):
    for case, shift in SHIFTS.items():
        names = NAMES if shift else {key: f"Segment_{key[1]}" for key in NAMES}
        write_segments(study / f"other/{case}.seg.nrrd", [abdomen(shift)], names)
    assert_same_as_net(study)
    assert "nobody named the segments of" in score(study).findings[0]


def test_a_scene_has_each_segmentation_beside_its_image(study):
    for case, shift in SHIFTS.items():
        write_segments(study / f"other/{case}.seg.nrrd", [abdomen(shift)], NAMES)
        save(study / f"other/{case}.nrrd", abdomen().astype("i2") - 1000)
    assert_same_as_net(study)
    scores = score_folders(study / "other", study / "net", labels=LABELS, images=study / "other")
    assert set(scores.cases.dice) == {1.0}
    assert scores.read_case("a").image_parts([np.s_[:1, :1, :1]])[0].item() == -1000


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "table.ctbl",
            "# Color table file C:/t.ctbl\r\n# 6 values\r\n0 Background 0 0 0 0\r\n"
            "1 Spleen 157 108 162 255\r\n2 right_kidney 185 102 83 255\r\n"
            "3 left_kidney 185 102 83 255\r\n4 (none) 0 0 0 0\r\n",
        ),
        (
            "table.csv",
            '"LabelValue","Name","Color_R","Color_G","Color_B","Color_A"\n'
            '1,"spleen",1,2,3,255\n3,"Kidney, left",1,2,3,255\n2,"right kidney",1,2,3,255\n',
        ),
    ],
)
def test_a_colour_table_is_a_label_set(study, name, text):
    (study / name).write_text(text)
    assert_same_as_net(study, "net", labels=study / name)
