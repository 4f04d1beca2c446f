"""docs/commissioning.md runs as shown, on synthetic DICOM."""

from pathlib import Path

import pandas as pd
import pytest

from tests import manual
from tests.io.dicom_files import BORN, ID, square, write_rtstruct, write_series

PAGE = "docs/commissioning.md"


def structures(cord="SpinalCord", slices=range(2, 6), shift=0, liver=16):
    return {
        cord: [(level, square(26 + shift, 4, 6)) for level in slices],
        "Liver": [(level, square(2, 12, liver)) for level in range(1, 6)],
    }


def export(patients=3):
    """A draws a longer cord. B draws one liver too large. C's cords are 5 mm to one side."""
    for n in range(patients):
        images = write_series(f"ct/Quixley {n}", (40, 36, 8), (1, 1, 2))
        sets = {
            "clinic": structures(),
            "tool_a": structures("Spinal_Cord", range(8)),
            "tool_b": structures(liver=16 if n else 18),
            "tool_c": structures("Myelon", shift=5),
            "observer_2": structures(shift=1, liver=15) if n else None,
            "observer_3": {"Liver": structures(liver=17)["Liver"]} if n < 2 else None,
        }
        for folder, drawn in sets.items():
            if drawn:
                write_rtstruct(f"{folder}/Quixley {n}/RS", images, drawn)
    for name, text in zip(("names", "limits"), manual.blocks(PAGE, "toml"), strict=True):
        Path(f"{name}.toml").write_text(text)


def test_from_three_tools_contours_to_an_acceptance_report(tmp_path, monkeypatch):
    (tmp_path / "Quixley").mkdir()
    monkeypatch.chdir(tmp_path / "Quixley")
    export()
    first, with_observers, with_ratings = manual.commands(PAGE)

    manual.run(f"{first} --no-report")
    rates = pd.read_csv("acceptance/acceptance.csv").set_index(["model", "organ"])
    failing = rates[rates["verdict"] == "fail"]["passed"]
    assert len(rates) == 6 and failing.to_dict() == {("B", "liver"): 2, ("C", "spinal_cord"): 0}
    (large,) = pd.read_csv("acceptance/failures.csv").query("model == 'B'").itertuples()
    assert large.reason == "volume_difference_percent"
    assert large.value == pytest.approx(100 * (18**2 / 16**2 - 1))

    manual.run(with_observers)
    cases = pd.read_csv("acceptance/cases.csv")
    assert set(cases.query("organ == 'spinal_cord'")["tolerance_mm"]) == {1}
    assert len(pd.read_csv("acceptance/observers.csv")) == 2 + (2 + 2 + 1)  # cords and livers
    page = Path("acceptance/report.html").read_text()
    assert page.index("A passes on all 2 organs.") < page.index("has the best mean")
    assert "It fails on spinal_cord." in page and "Check before you use" not in page
    assert len(list(Path().glob("acceptance/figures/failing-*.png"))) == 4

    (ratings,) = manual.blocks(PAGE, "csv")
    Path("ratings.csv").write_text(ratings.replace("case_3fa91c2e07", large.case))
    manual.run(with_ratings, {"compare acceptance": f"compare {Path('acceptance').resolve()}"})
    assert pd.read_csv("rated/cases.csv")["editing_minutes"].dropna().tolist() == [0.5, 6]
    page = Path("rated/report.html").read_text()
    assert all(
        f'data-block="{name}"' in page for name in ("failing-1", "observers-dice", "ratings")
    )

    written = [path for folder in ("acceptance", "rated") for path in Path(folder).rglob("*.*")]
    for path in filter(Path.is_file, written):
        assert not any(detail.encode() in path.read_bytes() for detail in ("Quixley", ID, BORN))
