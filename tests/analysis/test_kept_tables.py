import shutil
from pathlib import Path

from nnunet_organbench import compare

STORED = Path(__file__).parents[1] / "stored/acceptance-1"
KEPT = ("observers", "ratings", "flags", "training", "optimistic")


def test_a_stored_folder_opens_whole(tmp_path):
    results = compare(STORED, tmp_path, limits={"liver": {"dice": 0.8}}, report=False)
    for name in (*KEPT, "cases", "acceptance", "failures"):
        assert (tmp_path / f"{name}.csv").read_text() == (STORED / f"{name}.csv").read_text()
    assert results.departures == {"net": "AdamW in place of SGD"}


def test_a_table_that_was_edited_or_no_longer_fits_the_scores_is_not_kept(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "scores")
    observers = folder / "observers.csv"
    observers.write_text(observers.read_text().replace("0.92", "0.5"))
    assert compare(folder).observers.empty and len(compare(folder).flags) == 2
    assert compare({"renamed": folder}).flags.empty
