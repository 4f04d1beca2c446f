"""The manual's pages on lesions, radiotherapy and users' own metrics run as shown."""

import pandas as pd
import pytest

from nnunet_organbench import score_arrays
from tests import manual
from tests.io.samples import abdomen, save, save_json


@pytest.fixture
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels = {"background": 0, "tumour": 1, "spinal_cord": 2, "left_kidney": 3}
    for shift, names in enumerate([("labelsTs", "clinic"), ("pred/unet", "a"), ("pred/swin", "b")]):
        for name in names:
            save(tmp_path / name / "x.nii.gz", abdomen(shift))
            save_json(tmp_path / name / "dataset.json", {"labels": labels})


@pytest.mark.parametrize("page", ["lesions", "radiotherapy"])
def test_a_page_names_every_column_that_its_command_adds(page, folders):
    (line,) = manual.commands(f"docs/{page}.md")
    manual.run(f"{line} --no-report")
    text = (manual.ROOT / f"docs/{page}.md").read_text()
    added = pd.read_csv("results/cases.csv").columns[22:]
    assert len(added) >= 12
    assert all(f"`{c}`" in text or f"`{c.split('_')[1]}`" in text for c in added)


def test_the_python(folders):
    results = manual.run_python("docs/metrics.md")["results"]
    assert results.by_organ("wrong_volume", "rank").loc["overall"].to_dict() == {
        "unet": 1,
        "swin": 2,
    }
    arrays = {"truth": abdomen(), "predicted": abdomen(1), "score_arrays": score_arrays}
    table = manual.run_python("docs/radiotherapy.md", **arrays)["table"]
    assert table.loc[0, ["centroid_superior_mm", "centroid_left_mm"]].tolist() == pytest.approx(
        [6, 0]
    )
