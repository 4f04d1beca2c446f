import io
import json
import math
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

from nnunet_organbench import InputError, compare, evaluate, score_arrays
from nnunet_organbench.cli.main import main
from nnunet_organbench.metrics.lesions import MATCHINGS
from nnunet_organbench.scoring.choices import LESION_MATCHINGS
from tests.io.samples import ORIENTATIONS, SPACING_MM, save
from tests.metrics.lesion_masks import lesion_masks

COUNTS = ["found_lesions", "missed_lesions", "false_lesions"]
VOXEL_ML = math.prod(SPACING_MM) / 1000
CUBE = np.ones((3, 3, 3))
# What panoptica 2.1.7 and BraTS 2023's own code gave on `lesion_masks`, by rule and seed.
PEERS = json.loads(Path(__file__).with_name("lesion_peers.json").read_text())


def score(reference, prediction, spacing_mm=SPACING_MM, **options):
    return score_arrays(reference, prediction, spacing_mm=spacing_mm, lesions=1, **options).iloc[0]


@pytest.mark.parametrize("rule", LESION_MATCHINGS)
def test_each_rule_equals_its_own_code(rule):
    assert tuple(MATCHINGS) == LESION_MATCHINGS
    convention = "medpy" if rule == "panoptica" else "deepmind"
    for seed, expected in enumerate(PEERS[rule]["rows"]):
        row = score(*lesion_masks(seed), lesion_matching=rule, convention=convention)
        assert row[PEERS[rule]["columns"]].tolist() == pytest.approx(expected, abs=1e-6), seed


@pytest.mark.parametrize(("rule", "steps"), [("brats", 3), ("brats-men", 1)])
@pytest.mark.parametrize("seed", range(5))
def test_growth_equals_scipys_dilation(rule, steps, seed):
    reference, prediction = np.random.default_rng(seed).random((2, 66, 30, 20)) < 0.01 / steps**2
    grown = ndimage.binary_dilation(reference, ndimage.generate_binary_structure(3, 2), steps)
    (lesions, true), (parts, drawn) = (ndimage.label(each, CUBE) for each in (grown, prediction))
    found, finders = (len({*each[grown & prediction]}) for each in (lesions, parts))
    row = score(reference, prediction, (4, 4, 4), lesion_matching=rule)
    assert row[COUNTS].tolist() == [found, true - found, drawn - finders]


@pytest.mark.parametrize("share", [0.02, 0.1, 0.5])
def test_parts_equal_scipys(share):
    mask = np.random.default_rng(0).random((130, 9, 11)) < share
    assert score(mask, mask)[COUNTS].tolist() == [ndimage.label(mask, CUBE)[1], 0, 0]


def tumours():
    reference, prediction = np.zeros((2, 70, 30, 20), np.uint8)
    reference[4:14, 4:14, 2:12] = prediction[6:16, 4:14, 2:12] = 1  # found, with Dice 0.8
    reference[30:34, 4:6, 2:4] = prediction[30:32, 4:6, 2:4] = 1  # found, at an IoU of just 0.5
    reference[50:53, 20:22, 2:4] = prediction[50, 20:22, 2:4] = 1  # missed, and false
    prediction[60, 25, 15] = prediction[61, 26, 16] = 1  # one false lesion
    return reference, prediction


def test_each_measure_equals_the_hand_in_every_orientation(tmp_path):
    for place, orientation in enumerate(ORIENTATIONS):
        reference, prediction = tumours()
        save(tmp_path / f"truth/{place}.nii", reference, orientation=orientation)
        save(tmp_path / f"net/{place}.nii", prediction, orientation=ORIENTATIONS[place * 5 % 48])
    results = evaluate(tmp_path / "truth", tmp_path / "net", lesions=1)
    diagonal_mm = math.hypot(70 * 0.75, 30 * 1.25, 20 * 2.5)
    expected = {
        **dict(zip(COUNTS, (2, 1, 2), strict=True)),
        **{"lesion_f1": 4 / 7, "lesion_sensitivity": 2 / 3, "lesion_precision": 0.5},
        **{"lesion_dice": (0.8 + 2 / 3) / 5, "matched_dice": (0.8 + 2 / 3) / 2},
        **{"lesion_hd95_mm": (2 * 1.5 + 3 * diagonal_mm) / 5, "matched_hd95_mm": 1.5},
        **{"missed_lesion_ml": 12 * VOXEL_ML, "false_lesion_ml": 6 * VOXEL_ML},
    }
    for column, value in expected.items():
        assert results.cases[column].tolist() == pytest.approx([value] * 48), column
    lesions = results.lesions
    assert lesions.status.tolist() == ["found", "found", "missed", "false", "false"] * 48
    assert (lesions.predicted_ml / VOXEL_ML).tolist() == pytest.approx([1000, 8, 0, 4, 2] * 48)
    assert lesions.filter(like="centre").iloc[4].tolist() == [60.5, 25.5, 15.5]
    sizes = results.lesion_sizes.set_index("size")
    assert sizes.found.tolist() == [48, 0, 48, 0, 96]  # 16 voxels are 4.2 mm, and 1000 are 16.5
    assert sizes.loc["under 5 mm", ["sensitivity", "false_per_case"]].tolist() == [0.5, 2]


@pytest.fixture
def healthy(tmp_path):
    """No case has a tumour. `eager` finds four in case a, and `calm` none."""
    liver = np.zeros_like(tumours()[0])
    liver[20:26, 20:26, 10:16] = 2
    for folder in ("truth", "calm", "eager"):
        for case in "ab":
            false = tumours()[1] * ((folder, case) == ("eager", "a"))
            save(tmp_path / folder / f"{case}.nii", np.roll(liver, len(folder), 1) | false)
    return tmp_path / "truth", [tmp_path / "calm", tmp_path / "eager"]


LABELS = {"tumour": 1, "liver": 2}


def test_false_lesions_count_where_no_case_has_a_true_one(healthy):
    results = evaluate(*healthy, labels=LABELS, lesions="Tumour")
    assert results.by_organ("false_lesions").loc["tumour"].to_dict() == {"calm": 0, "eager": 2}
    assert results.cases.lesion_f1.dropna().tolist() == [0]
    leaders = results.verdicts.query("organ == 'tumour' and verdict == 'leader'")
    assert leaders[["metric", "model"]].to_numpy().tolist() == [["false_lesions", "calm"]]
    assert results.cases.query("organ == 'liver'").false_lesions.isna().all()
    assert results.lesion_sizes.query("size == 'all'").false_per_case.tolist() == [0, 2]

    unlabelled = evaluate(*healthy, labels=LABELS, lesions="tumour", spurious="exclude")
    assert unlabelled.lesions.empty and unlabelled.cases.false_lesions.isna().all()
    with pytest.raises(InputError, match="unknown organ '7'"):
        evaluate(*healthy, lesions=7)


def test_no_lesion_at_all_is_perfect_only_for_brats():
    nothing, columns = np.zeros((3, 3, 3)), ["lesion_dice", "lesion_hd95_mm"]
    assert score(nothing, nothing, lesion_matching="brats")[columns].tolist() == [1, 0]
    assert score(nothing, nothing)[columns].isna().all()


def test_the_tables_survive_the_cache_and_compare(healthy, tmp_path):
    out, (truth, models) = tmp_path / "out", healthy
    line = ["evaluate", *map(str, [truth, *models]), "-o", str(out), "--no-report"]

    def tables(*options):
        main([*line, *options])
        return {path.name: path.read_bytes() for path in out.glob("*.csv")}

    plain = tables()
    first = tables("--lesions", "1", "--metrics", "radiotherapy", "--crop", "2")
    assert first.keys() - plain == {"lesions.csv", "lesion_sizes.csv", "volume_agreement.csv"}
    assert tables("--lesions", "1", "--metrics", "radiotherapy", "--crop", "2") == first

    renamed = compare({"run": out})
    assert renamed.lesions.model.tolist() == ["run/eager"] * 4
    compare(out, out, report=False)
    assert {path.name: path.read_bytes() for path in out.glob("*.csv")} == first
    assert tables() == plain
    wide = pd.read_csv(io.BytesIO(first["cases.csv"]))
    assert list(wide)[:22] == list(pd.read_csv(out / "cases.csv"))


@pytest.mark.parametrize("rule", ["panoptica", "brats-met"])
def test_a_hundred_thousand_specks_take_little_memory(rule):
    reference, prediction = np.zeros((2, 100, 100, 100), bool)
    reference[:4, :4, :4] = True
    prediction[::2, ::2, :80:2] = True
    score(reference, reference)  # loads the kernels
    tracemalloc.start()
    row = score(reference, prediction, lesion_matching=rule)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert row.false_lesions == 100_000 - (26 if rule == "brats-met" else 0)
    assert peak < 150e6
