"""The sections that limits, observers, studies and further measures add to the page."""

import re
from html import unescape

import numpy as np
import pandas as pd
import pytest

from nnunet_organbench import compare, evaluate
from nnunet_organbench.analysis.writing import write_cohorts, write_results
from nnunet_organbench.io.sheets import csv_bytes
from nnunet_organbench.report import tiles
from nnunet_organbench.scoring.own_metrics import custom_metric
from nnunet_organbench.scoring.scores import Scores
from tests.io.samples import save
from tests.stats.synthetic import synthetic_cases

COLUMNS = ["model", "fold", "case", "organ", "dice"]


def tick(page, organ):
    page.get_by_role("checkbox", name=organ, exact=True).check()


def cells(page, block):
    """Return a table's rows, each as the texts of its cells without their small print."""
    script = "rows => rows.map((r) => [...r.cells].map((c) => c.innerHTML.split('<small')[0]))"
    rows = page.locator(f"[data-block={block}] tbody tr").evaluate_all(script)
    return [[unescape(re.sub("<.*?>", "", cell)) for cell in row] for row in rows]


def test_the_chooser_drops_a_failing_leader_and_tests_the_rest_among_themselves(tmp_path, visit):
    base = np.linspace(0, 0.02, 20)
    dice = {
        "erratic": np.r_[0.7996, 0.7, 0.97 + base[2:]],
        "steady": 0.9 + base,
        "modest": 0.85 + base,
    }
    cases = pd.concat(
        pd.DataFrame({"case": [f"c{n}" for n in range(20)], "dice": scores, "model": model})
        for model, scores in dice.items()
    )
    cases = pd.concat([cases.assign(organ=organ) for organ in ("liver", "aorta", "spleen")])
    limits = {"pass_rate": 0.95, "liver": {"dice": 0.8}, "aorta": {"dice": 0.99}}
    write_results(Scores(cases), tmp_path, limits=limits)
    page = visit(tmp_path)

    assert page.inner_text("main section >> nth=0").startswith("Acceptance")
    assert cells(page, "pass-rates")[0] == ["liver", "✗ fail 90%", "✓ pass 100%", "✓ pass 100%"]
    assert "18 of 20 (68 to 99%)" in page.inner_text("[data-block=pass-rates]")
    assert "There are no limits for spleen." in page.inner_text("#c1-limits-1")
    why = ["liver", "c0", "erratic", "Dice 0.7996 (needs at least 0.8)"]
    assert why in cells(page, "failing-cases")
    tick(page, "spleen")
    assert "Shortlist: erratic." in page.inner_text(".advice")
    tick(page, "liver")
    assert re.match(
        "Shortlist: steady\\..*Dropped by the limits: erratic", page.inner_text(".advice")
    )
    assert page.locator(".chooser td:last-child").all_inner_texts() == [
        *("–", "behind: liver and spleen", "fails the limits: liver")
    ]
    tick(page, "aorta")
    assert "no model passes the limits" in page.inner_text(".advice")


@pytest.fixture(scope="module")
def island(tmp_path_factory):
    """One model, with an island far from the liver in the case that has no image."""
    folder = tmp_path_factory.mktemp("island")
    truth = np.zeros((60, 60, 30), "u1")
    truth[38:52, 38:52, 2:8], truth[24:28, 24:28, 10:13], truth[8, 50, 9] = 1, 2, 2
    predicted = truth.copy()
    predicted[4:14, 4:14, 22:27] = 1  # to the left, at the back and above
    predicted[8, 50, 9] = 0
    for case in ("good", "island"):
        save(folder / f"truth/{case}.nii", truth, np.diag([2, 2, 5, 1]))
        save(
            folder / f"net/{case}.nii",
            truth if case == "good" else predicted,
            np.diag([2, 2, 5, 1]),
        )
    save(folder / "ct/good.nii", truth.astype("i2") * 90 - 100, np.diag([2, 2, 5, 1]))
    quality = {"case": ["good", "island"], "organ": "Liver", "agreement": [0.9, 0.6]}
    (folder / "net/quality.csv").write_bytes(
        csv_bytes(pd.DataFrame(quality).assign(flag=[False, True]))
    )
    evaluate(
        *(folder / "truth", folder / "net", folder / "out"),
        labels={"liver": 1, "tumour": 2},
        images=folder / "ct",
        limits={"liver": {"hd95": 5}},
        metrics=["radiotherapy"],
        lesions=["tumour"],
    )
    return folder / "out"


# Of each tile, the mean row and column of its blue pixels and of its orange ones.
CENTRES = """(image, [side, gap]) => {
  const canvas = new OffscreenCanvas(image.naturalWidth, image.naturalHeight)
    .getContext("2d", { willReadFrequently: true });
  canvas.drawImage(image, 0, 0);
  return [0, 1, 2].map((tile) => {
    const corner = [gap + tile * (side + gap), image.naturalHeight - gap - side];
    const { data } = canvas.getImageData(...corner, side, side);
    const pixels = [...Array(side * side).keys()];
    return [-1, 1].map((warm) => {
      const found = pixels.filter((n) => warm * (data[4 * n] - data[4 * n + 2]) > 80);
      const mean = (of) => found.reduce((sum, n) => sum + of(n), 0) / found.length;
      return [mean((n) => Math.floor(n / side)), mean((n) => n % side)];
    });
  });
}"""


@pytest.mark.parametrize("block", ["failing-1", "worst-1-liver", "worst-1-liver-hd95_mm"])
def test_the_page_shows_a_distant_island_in_three_planes_and_says_that_it_has_no_image(
    island, visit, block
):
    page = visit(island)
    picture = page.locator(f"[data-block={block}]")
    assert picture.locator("img").is_visible() and "island" in picture.inner_text()
    assert "There is no image of this case" in picture.inner_text()
    assert "There is no image" not in page.text_content("[data-block=best]")
    centres = np.array(picture.locator("img").evaluate(CENTRES, [tiles.SIDE, tiles.GAP]))
    assert np.sign(centres[:, 1] - centres[:, 0]).tolist() == [[1, 1], [-1, 1], [-1, 1]]


def test_one_models_further_measures_are_shown_with_their_own_units(island, visit):
    page = visit(island)
    page.set_viewport_size({"width": 375, "height": 700})
    page.evaluate("all('details').forEach((each) => (each.open = true))")

    assert page.evaluate("document.documentElement.scrollWidth") == 375
    assert not re.search(r"\b(nan|None|NA|inf)\b", page.text_content("main"))
    assert all(path.read_text().isascii() for path in island.glob("tables/*.tex"))  # for pdflatex
    assert "net passes on 0 of 1 organ. It fails on liver." in page.inner_text("#c1-limits-1")
    assert ["tumour", "all", "net", "3", "1", "0", "0.750"] in [
        r[:7] for r in cells(page, "lesion-sizes")
    ]
    # The island is 10 mL in one of two cases, so the SD is 10 / sqrt(2).
    limits = ["liver", "net", "mL", "2", "5.00", "7.07", "−8.86", "18.86"]
    assert limits in cells(page, "volume-agreement")
    assert [row[0] for row in cells(page, "organ-lesion_f1")] == ["tumour", "overall"]
    error = 1 - 2 * 1176 / (2 * 1176 + 500)
    areas = [f"{area:.3f}" for area in (error / 4, error / 4, error / 2)]
    assert cells(page, "flags") == [["net", "2", "0", "0", "1", "–", *areas]]


def test_compare_keeps_what_lies_beside_the_scores_and_no_picture_of_other_limits(island, tmp_path):
    compare(island, tmp_path, limits={"liver": {"dice": 0.9}})
    for name in ("flags.csv", "figures/best.png"):
        assert (tmp_path / name).read_bytes() == (island / name).read_bytes()
    assert not list(tmp_path.glob("figures/failing-*"))
    assert "Pictures need the contours" in (tmp_path / "report.html").read_text()


def test_a_users_own_metric_is_shown_under_its_name_unit_and_direction(tmp_path, visit):
    cases = synthetic_cases(["a", "b"], 8, 1)[COLUMNS]
    cases["Dose / <b>"] = np.where(cases["model"] == "a", 30.0, -2.5)
    metric = custom_metric("Dose / <b>", better="lower", unit="Gy")
    compare(cases, tmp_path, metrics=[metric], limits={"default": {"Dose / <b>": 20}})
    page = visit(tmp_path)
    page.click("button[value=all]")
    page.get_by_label("By Dose / <b>").check()

    assert page.inner_text(f"[data-block=map-{metric.column}] td.leader >> nth=0")[:5] == "−2.50"
    assert cells(page, "failing-cases")[0][2:] == ["a", "Dose / <b> 30.00 Gy (needs at most 20 Gy)"]
    assert "Shortlist: b." in page.inner_text(".advice")
    assert "For Dose / <b>, lower is better." in page.text_content("main")


def test_a_study_shows_hours_and_departures_and_gives_chosen_models_no_verdict(tmp_path, visit):
    models = ["unet", "adamw", "top3"]
    inner = synthetic_cases(models, 10, 1, folds=2)[COLUMNS]
    inner.loc[inner["model"] == "top3", "dice"] = 0.999
    cohorts = {"cv": Scores(inner, optimistic=("top3",))}
    cohorts |= {name: Scores(synthetic_cases(models, 6, 1)[COLUMNS]) for name in ("north", "south")}
    runs = pd.MultiIndex.from_product(
        [models[:2], [0, 1], range(1, 4)], names=[*COLUMNS[:2], "epoch"]
    )
    training = pd.DataFrame({"train_loss": -0.5, "pseudo_dice": 0.8, "seconds": 1800}, runs)
    results = write_cohorts(
        cohorts, tmp_path, training=training.reset_index(), departures={"adamw": "AdamW, not SGD"}
    )
    page = visit(tmp_path)

    alone = write_results(Scores(inner[inner["model"] != "top3"]), None)
    pd.testing.assert_frame_equal(results["cv"].verdicts, alone.verdicts)
    assert "top3" not in (tmp_path / "cv/cases.csv").read_text()
    assert "top3" in set(results["north"].verdicts["model"])
    assert cells(page, "optimistic")[0] == ["overall", "top3", "0.999"]
    assert "adamw departs from the shared recipe, as declared: AdamW, not SGD." in page.inner_text(
        "#c3"
    )
    assert page.locator(".findings").count() == 0
    assert {tuple(row[1:5]) for row in cells(page, "training")} == {("2", "3", "1.5", "3.0")}
    assert page.locator("[data-block=learning-curves] img").count() == 1
    assert page.locator("#agreement table").count() >= 3
