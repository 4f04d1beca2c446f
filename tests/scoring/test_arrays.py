import math

import numpy as np
import pandas as pd
import pytest

from nnunet_organbench import InputError, score_arrays
from tests.io.samples import SPACING_MM, abdomen
from tests.metrics.oracles import assert_agrees

SCORES = ["dice", "iou", "precision", "recall", "nsd", "hd95_mm", "hd_mm", "assd_mm"]
DIAGONAL_MM = math.hypot(70 * 0.75, 20 * 1.25, 10 * 2.5)
EMPTY = math.nan


def score(reference, prediction, **options):
    return score_arrays(reference, prediction, spacing_mm=SPACING_MM, **options).set_index("organ")


@pytest.mark.parametrize(
    ("options", "organ", "status", "expected"),
    [
        ({}, "right_kidney", "missed", [0, 0, EMPTY, 0, 0, *[DIAGONAL_MM] * 3]),
        ({"missed": "exclude"}, "right_kidney", "missed", [0, 0, EMPTY, 0, 0, *[EMPTY] * 3]),
        ({}, "gallbladder", "spurious", [0, 0, 0, EMPTY, 0, *[EMPTY] * 3]),
        ({"spurious": "exclude"}, "gallbladder", "spurious", [EMPTY] * 8),
        ({}, "liver", "absent", [EMPTY] * 8),
        ({}, "spleen", "found", [1, 1, 1, 1, 1, 0, 0, 0]),
    ],
)
def test_empty_organs(options, organ, status, expected):
    prediction = np.array([0, 1, 4, 3])[abdomen()]
    row = score(abdomen(), prediction, labels="amos", **options).loc[organ]
    assert row.status == status
    assert row[SCORES].tolist() == pytest.approx(expected, nan_ok=True)


def test_without_a_label_set_organs_are_named_by_id():
    ids = np.array([0, 2, 300, 70_000])
    table = score(ids[abdomen()], np.array([0, 2, 300, 10])[abdomen()])
    assert table.status.to_dict() == {
        "2": "found",
        "10": "spurious",
        "300": "found",
        "70000": "missed",
    }
    assert score(abdomen() * 0, abdomen() * 0).empty


def test_types_views_and_memory_orders_give_the_same_table():
    expected = score(abdomen(), abdomen(1))
    frozen = abdomen(1)
    frozen.flags.writeable = False
    forms = [abdomen(1).astype(dtype, order="F") for dtype in ("f2", "f8", ">i4", "u8")]
    forms += [frozen, abdomen(1)[..., None], abdomen(1).repeat(2, 1)[:, ::2], abdomen(1).tolist()]
    for prediction in forms:
        pd.testing.assert_frame_equal(score(abdomen(), prediction), expected)


def test_nested_regions_are_scored_whole():
    regions = {"all": [1, 2, 3], "kidney": [2, 3], "spleen": 1}
    table = score(abdomen(), abdomen(2), labels=regions)
    for organ, ids in regions.items():
        masks = np.isin(abdomen(), ids), np.isin(abdomen(2), ids)
        assert_agrees(table.loc[organ], "deepmind", *masks, SPACING_MM, 1.0)


def test_what_is_predicted_on_the_ignore_label_does_not_count():
    reference = abdomen()
    reference[58:] = 9
    row = score(reference, abdomen(2), labels={"all": [1, 2, 3], "ignore": 9}).loc["all"]
    masks = np.isin(reference, [1, 2, 3]), (abdomen(2) > 0) & (reference != 9)
    assert_agrees(row, "deepmind", *masks, SPACING_MM, 1.0)


def test_each_organ_has_its_own_tolerance(tmp_path):
    (tmp_path / "own.toml").write_text('default = 0\n"Kidney_R" = 2.5\nliver = 9\n')
    choices = {"flare22": [3, 3, 3], tmp_path / "own.toml": [0, 2.5, 0], "2 mm": [2, 2, 2]}
    for choice, expected in choices.items():
        table = score(abdomen(), abdomen(2), labels="amos", tolerance=choice)
        assert table.tolerance_mm[:3].tolist() == expected
        for label, mm in enumerate(expected, 1):
            masks = abdomen() == label, abdomen(2) == label
            assert_agrees(table.iloc[label - 1], "deepmind", *masks, SPACING_MM, mm)
    assert table.nsd_2mm.equals(table.nsd)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"spacing_mm": (1, 1)}, "three positive numbers"),
        ({"spacing_mm": (1, 0, 1)}, "three positive numbers"),
        ({"spacing_mm": None}, "three positive numbers"),
        ({"prediction": abdomen().T}, "shape"),
        ({"prediction": abdomen()[None]}, "3-D"),
        ({"prediction": abdomen() / 2}, "probabilities"),
        ({"prediction": abdomen() * 6, "labels": "amos"}, "not in the label set amos: 18"),
        ({"prediction": np.arange(14_000).reshape(70, 20, 10)}, "not an image"),
        ({"reference": np.broadcast_to(0, (2000, 2000, 2000))}, "limits"),
        ({"convention": "monia"}, "Did you mean 'monai'"),
        ({"missed": "zero"}, "diagonal, exclude"),
        ({"tolerance": -1}, "tolerance"),
        ({"tolerance": "nan"}, "tolerance"),
        ({"tolerance": "flare22"}, "labels have no names"),
        ({"tolerance": {"livr": 2}, "labels": "amos"}, "Did you mean 'liver'"),
        ({"tolerance": {"liver": 2}, "labels": {"tumor": [1, 2, 3]}}, "none of the organs"),
        ({"tolerance": {"arota": 2, "aorta": 3}, "labels": "amos"}, "same organ"),
    ],
)
def test_bad_input_is_refused(options, cause):
    arguments = {"reference": abdomen(), "prediction": abdomen(), "spacing_mm": SPACING_MM}
    with pytest.raises(InputError, match=cause):
        score_arrays(**arguments | options)


def test_spacing_has_no_default():
    with pytest.raises(TypeError, match="spacing_mm"):
        score_arrays(abdomen(), abdomen())
