import numpy as np
import pandas as pd
import pytest

from nnunet_organbench import InputError, compare, evaluate, score_arrays
from nnunet_organbench.metrics.catalog import METRICS
from nnunet_organbench.stats.observers import spreads
from tests.io.samples import LABELS, SPACING_MM, abdomen, save

# How far each person's contours are moved, in the cases that they drew.
SHIFTS = {
    "reference": {"a": 0, "b": 0, "c": 0, "d": 0},
    "first": {"a": 1, "b": 2, "c": 1},
    "second": {"b": -1, "c": 2},
    "third": {"d": 1},
    "net": {"a": 1, "b": 1, "c": 3, "d": -1},
}
PEOPLE = ["first", "second", "third"]


def drawn(who, case):
    labels = abdomen(SHIFTS[who][case])
    return np.where(labels == 1, 0, labels) if (who, case) == ("second", "c") else labels


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("observers")
    for who, cases in SHIFTS.items():
        for case in cases:
            save(folder / who / f"{case}.nii.gz", drawn(who, case))

    def run(people=PEOPLE, out=None, **options):
        observers = {name: folder / name for name in people}
        return evaluate(
            folder / "reference", folder / "net", out, labels=LABELS, observers=observers, **options
        )

    return run


def between_people(**options):
    pairs = [(name, "reference") for name in PEOPLE] + [("second", "first")]
    table = pd.concat(
        score_arrays(
            drawn(against, case), drawn(name, case), spacing_mm=SPACING_MM, labels=LABELS, **options
        ).assign(observer=name, against=against, case=case)
        for name, against in pairs
        for case in sorted(SHIFTS[name].keys() & SHIFTS[against])
    )
    return table[table["status"] == "found"].reset_index(drop=True)


def test_every_two_people_are_scored_on_what_both_drew_and_the_models_scores_stay(run):
    results, expected = run(), between_people()
    columns = ["observer", "against", "case", "organ", "dice", "hd95_mm", "recall", "nsd"]
    pd.testing.assert_frame_equal(results.observers[columns], expected[columns], check_dtype=False)
    pd.testing.assert_frame_equal(results.cases, run(people=()).cases)
    assert not results.findings

    spread = spreads(results.cube, results.observers, METRICS["dice"])["spleen"]
    assert spread.bound == pytest.approx(expected.query("organ == 'spleen'")["dice"].quantile(0.05))
    dice = results.cases.query("organ == 'spleen'")["dice"]
    assert spread.within.tolist() == [(dice >= spread.bound).sum()]


def test_the_tolerance_is_each_organs_median_hd95_between_people(run, tmp_path):
    results = run(out=tmp_path, tolerance="observers", report=False)
    medians = between_people().groupby("organ")["hd95_mm"].median()
    used = results.cases.groupby("organ")["tolerance_mm"].first()
    assert ((used - medians).between(0, 0.01)).all()
    assert results.observers["nsd"].tolist() == between_people(tolerance=dict(used))["nsd"].tolist()

    again = compare(tmp_path, tmp_path / "again", report=False)
    assert (tmp_path / "again/observers.csv").read_text() == (
        tmp_path / "observers.csv"
    ).read_text()
    assert again.scores.settings["tolerance"] == "observers"


def test_an_observer_who_is_a_copy_is_a_warning_and_none_at_all_an_error(run, tmp_path):
    for folder in ("reference", "net", "copy"):
        save(tmp_path / folder / "a.nii.gz", abdomen(folder == "net"))
    results = evaluate(
        tmp_path / "reference", tmp_path / "net", observers={"copy": tmp_path / "copy"}
    )
    assert any("identical contours" in finding for finding in results.findings)
    with pytest.raises(InputError, match="Add --observers NAME=FOLDER"):
        run(people=(), tolerance="observers")
