import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nnunet_organbench import InputError, compare, custom_metric, evaluate, score_arrays
from nnunet_organbench.cli.main import main
from nnunet_organbench.metrics.catalog import METRICS
from tests.io.samples import LABELS, ORIENTATIONS, SPACING_MM, abdomen, save


def wrong_ml(reference, prediction, spacing_mm):
    return (reference ^ prediction).sum() * math.prod(spacing_mm) / 1000


WRONG = custom_metric("Wrong volume", wrong_ml, better="lower", unit="mL", lowest=0)


def score(metric, prediction=None, **options):
    prediction = np.array([0, 1, 4, 3])[abdomen(1)] if prediction is None else prediction
    options |= {"spacing_mm": SPACING_MM, "labels": "amos", "metrics": metric}
    return score_arrays(abdomen(), prediction, **options).set_index("organ")


def test_every_record_is_whole():
    for column, metric in METRICS.items():
        assert column == metric.column and callable(metric.compute)
        assert metric.lowest < metric.highest
        assert (metric.lowest < 0) == (metric.higher_is_better is None)
    assert len({metric.label for metric in METRICS.values()}) == len(METRICS)


def test_the_function_gets_whole_masks_on_the_references_axes(tmp_path):
    seen = []
    spy = custom_metric("spy", lambda *given: seen.append(given) or 3, better="higher")
    truth = save(tmp_path / "truth.nii", (abdomen() == 1).astype(np.uint8))
    turned = save(
        tmp_path / "net.nii", (abdomen(1) == 1).astype("u1"), orientation=ORIENTATIONS[29]
    )
    assert evaluate(truth, turned, metrics=spy).cases.spy.tolist() == [3]
    ((reference, prediction, spacing_mm),) = seen
    assert reference.dtype == bool and spacing_mm == SPACING_MM
    assert np.array_equal(reference, abdomen() == 1) and np.array_equal(prediction, abdomen(1) == 1)


def test_empty_organs_follow_the_record():
    organs = ["right_kidney", "gallbladder", "liver"]  # missed, spurious and absent
    kidney_ml = 13 * 7 * 4 * math.prod(SPACING_MM) / 1000
    found = score(WRONG).wrong_volume[organs].tolist()
    assert found == pytest.approx([kidney_ml, kidney_ml, math.nan], nan_ok=True)
    assert np.isnan(score(WRONG, spurious="exclude").wrong_volume["gallbladder"])
    rows = score(custom_metric("m", wrong_ml, better="lower", missed="diagonal", spurious=7))
    assert rows.m[organs[:2]].tolist() == [rows.diagonal_mm.iloc[0], 7]


@pytest.mark.parametrize("value", [math.inf, -1, "good", None, np.ones(2)])
def test_a_value_that_is_no_score_is_refused(value):
    with pytest.raises(InputError, match=r"spleen: the metric 'm' returned .* from 0 to inf"):
        score(custom_metric("m", lambda *_: value, better="higher", lowest=0))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ("Dice", "HD95", "case", "nsd_2mm", "--")),
        ("m", {"better": "more"}),
        ("m", {"missed": "worst"}),
        ("m", {"lowest": 0, "spurious": -1}),
    ],
)
def test_a_faulty_record_is_refused(name, options):
    with pytest.raises(InputError, match="the metric"):
        custom_metric(name, wrong_ml, **{"better": "lower", **options})


def test_an_own_metric_is_tested_reported_and_read_again(study):
    for case in "abc":
        save(study / f"far/{case}.nii.gz", abdomen(3))
    out, folders = study / "out", (study / "truth", [study / "net", study / "far"])
    options = {"labels": LABELS, "margin": {"wrong volume": 0.5}}
    results = evaluate(*folders, out, metrics=[WRONG, "assd"], **options)
    tested = ["dice", "hd95_mm", "nsd", "assd_mm", "wrong_volume"]
    assert list(results.pairs.metric.unique()) == tested
    assert results.verdict_rows["overall", "wrong_volume"][0]["model"] == "net"
    assert "Wrong volume (mL)" in (out / "report.html").read_text()
    json.loads((out / "provenance.json").read_text(), parse_constant=pytest.fail)

    again = compare(out)
    assert again.cube.headline == results.cube.headline
    pd.testing.assert_frame_equal(again.summary, results.summary)
    with pytest.raises(InputError, match="lower is better for wrong_volume"):
        compare(out, metrics="wrong_volume:higher")

    changed = custom_metric("Wrong volume", lambda *_: 1, better="lower")
    rerun = evaluate(*folders, out, labels=LABELS, metrics=changed, report=False)
    assert {*rerun.cases.wrong_volume} == {1}


LONG = pd.DataFrame(
    [
        (model, f"c{case}", organ, 3 * case + len(model) + len(organ) - 20)
        for model in ("unet", "swinunetr")
        for case in range(8)
        for organ in ("liver", "spleen")
    ],
    columns=["model", "case", "organ", "Edit time (min)"],
)
WIDE = LONG.pivot(index=["model", "case"], columns="organ", values="Edit time (min)")
LAYOUTS = {
    "scores.csv": LONG,
    "rows.csv": LONG.melt(["model", "case", "organ"], var_name="metric"),
    "before.csv": WIDE.add_prefix("edit_time_min_").reset_index(),
    "after.csv": WIDE.add_suffix(" Edit time (min)").reset_index(),
    "edit_time_min.csv": WIDE.reset_index(),
}


@pytest.mark.parametrize("file", LAYOUTS)
def test_compare_takes_any_column_in_any_layout(file, tmp_path):
    LAYOUTS[file].to_csv(tmp_path / file, index=False)
    results = compare(tmp_path / file, metrics={"Edit time (min)": "lower"})
    assert results.by_organ("edit_time_min").loc["liver"].to_dict() == {
        "unet": -0.5,
        "swinunetr": 4.5,
    }
    assert [row["verdict"] for row in results.verdict_rows["overall", "edit_time_min"]] == [
        "leader",
        "behind",
    ]


def test_the_command_names_the_column_and_its_direction(tmp_path, capsys):
    LONG.assign(dice=0.5).to_csv(path := tmp_path / "scores.csv", index=False)
    main(["compare", str(path), "--metric", "edit time (min):Higher"])
    assert "swinunetr *" in capsys.readouterr().out
    for name, message in (
        ("edit time (min)", "say which values are better"),
        ("time:lower", r"no scores of time.*not used: Edit time \(min\)"),
        ("DSC:lower", "higher is better for dice"),
    ):
        with pytest.raises(InputError, match=message):
            compare(path, metrics=name)


def test_our_own_added_columns_need_no_option():
    counts = LONG.iloc[:, :3].assign(false_lesions=3, extent_left_mm=-2.5)
    results = compare(counts)
    assert [metric.column for metric in results.cube.headline] == ["false_lesions"]
    assert results.by_organ("extent_left_mm", "rank").isna().all(axis=None)
    with pytest.raises(InputError, match="outside 0 to 1"):
        compare(counts.assign(lesion_f1=3))
    # With no column of organs, this is the Dice of an organ called lesion.
    wide = pd.DataFrame({"case": ["a", "b"], "liver_dice": 0.9, "lesion_dice": 0.6})
    assert compare({"unet": wide}).cube.organs == ["liver", "lesion"]


def test_limits_of_agreement():
    table = LONG.rename(columns={"Edit time (min)": "volume_difference_ml"}).assign(dice=0.5)
    row = compare(table).volume_agreement.iloc[0]
    sd = 3 * math.sqrt(6)
    assert row.tolist()[:4] == ["unet", "liver", "mL", 8]
    assert row.tolist()[4:] == pytest.approx([-0.5, sd, -0.5 - 1.96 * sd, -0.5 + 1.96 * sd])


def test_runs_that_cropped_differently_are_not_compared_in_silence(study):
    runs = {
        name: evaluate(study / "truth", study / "net", labels=LABELS, crop=crop)
        for name, crop in (("whole", ()), ("cropped", "spleen"))
    }
    assert "--crop (none and spleen)" in " ".join(compare(runs).findings)


def test_stored_measures_open_whole():
    results = compare(Path(__file__).parents[1] / "stored/measures-1")
    own = results.cube.headline[-1]
    assert (own.label, own.unit, own.higher_is_better) == ("Wrong voxels", "voxels", False)
    assert METRICS["assd_mm"] in results.cube.headline and len(results.cube.metrics) == 41
    assert results.lesions.case.tolist() == ["007"] * 4
    assert results.lesion_sizes.iloc[-1][["found", "missed", "false"]].tolist() == [2, 1, 1]
