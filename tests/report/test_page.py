import io
import re
import shutil
import subprocess
from unicodedata import normalize
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from nnunet_organbench.analysis.writing import write_cohorts, write_results
from nnunet_organbench.scoring.scores import Scores
from tests.report.maps import Maps
from tests.stats.synthetic import synthetic_cases

HOSTILE = ["</script><script>alert(1)</script>", "=1+1", "_a_b & 100% $x^$", r"[c]/..\d|#~{", "*e"]
LONG = [f"nnUNetTrainerFamily{n}__ResEncUNetMPlans__3d_fullres" for n in range(19)]
DICE = ["model", "fold", "case", "organ", "dice"]


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    out = tmp_path_factory.mktemp("hostile")
    cases = synthetic_cases(HOSTILE, HOSTILE + list("uvwxyz"), HOSTILE)
    scores = Scores(cases, findings=(HOSTILE[0],), notes=(HOSTILE[0],), read_case=lambda _: Maps())
    costs = pd.DataFrame({"model": HOSTILE, "parameters": range(1, 6), "device": HOSTILE})
    write_results(scores, out, costs=costs)
    return out


def test_names_stay_text_in_the_page(hostile, visit):
    page = visit(hostile)
    page.click("button[value=all]")
    assert page.locator(".findings li").all_inner_texts() == HOSTILE[:1]
    assert page.locator("[data-block=map-dice] tbody th").all_text_contents() == [
        "overall",
        *HOSTILE,
    ]
    assert set(page.locator(".chooser td:first-child").all_inner_texts()) == set(HOSTILE)


def test_names_stay_out_of_paths_and_markup(hostile):
    for path in hostile.rglob("*"):
        assert path.name.replace("-", "_").replace(".", "_").isidentifier()
        assert path.parent.name in (hostile.name, "figures", "tables")
    assert (
        r"\_a\_b \& 100\% \$x\textasciicircum{}\$" in (hostile / "tables/overall.tex").read_text()
    )
    for path in hostile.glob("figures/*.svg"):
        assert not ElementTree.parse(path).findall(".//{*}script")
    assert r"| \[c\]/..\\d\|#\~{ |" in (hostile / "tables/overall.md").read_text()


def tick(page, organ):
    return page.get_by_role("checkbox", name=organ, exact=True)


def test_the_answer_and_the_chooser_follow_the_test(tmp_path, visit):
    base, jitter = np.linspace(0, 0.05, 30), np.tile([-1, 1], 15) * np.linspace(1e-3, 2e-3, 30)
    scores = {
        ("big", "liver"): (0.9 + base, 2 + base),
        ("big", "duodenum"): (0.8 + base, 9 + base),
        ("lean", "liver"): (0.9 + base - jitter, 5 + base),
        ("lean", "duodenum"): (0.7 + base, 3 + base),
    }
    cases = pd.concat(
        pd.DataFrame({"case": map(str, range(30)), "dice": dice, "hd95_mm": hd95}).assign(
            model=m, organ=o
        )
        for (m, o), (dice, hd95) in scores.items()
    )
    write_results(
        Scores(cases), tmp_path, costs=pd.DataFrame({"model": ["big", "lean"], "seconds": [9, 2]})
    )
    page = visit(tmp_path)
    advice = page.locator(".advice")

    assert "It is behind on duodenum (HD95)" in page.inner_text("#c1")
    assert page.locator("[data-block=map-dice] tbody td").evaluate_all(
        "cells => cells.map((cell) => cell.className)"
    ) == ["leader", "behind3", "leader", "close", "leader", "behind3"]
    assert "Tick at least one" in advice.inner_text()
    tick(page, "duodenum").check()
    assert "Shortlist: lean." in advice.inner_text()
    tick(page, "liver").check()
    assert "every model falls short" in advice.inner_text()
    page.check("[value=surgery]")
    worst = page.locator(".chooser td:nth-child(2)").all_inner_texts()
    assert list(map(float, worst)) == pytest.approx([5.025, 9.025], abs=0.006)
    page.check("[value=volumetry]")
    assert "Shortlist: big." in advice.inner_text()
    tick(page, "duodenum").uncheck()
    assert "Shortlist: big and lean." in advice.inner_text()
    assert "Cheapest: lean." in advice.inner_text()
    before = advice.inner_text()
    page.click("nav >> text=Methods")
    page.reload()
    assert advice.inner_text() == before


def test_cross_validated_verdicts_name_their_test_and_the_chooser_follows_the_margin(
    tmp_path, visit
):
    cases = synthetic_cases(["good"], 40, 1, folds=5)[["model", "fold", "case", "organ", "dice"]]
    noise = np.random.default_rng(0).normal(0, 0.002, (2, 40))
    close = cases.assign(model="close", dice=cases["dice"] - 0.005 + noise[0])
    erratic = cases.assign(model="erratic", dice=cases["dice"] - 0.005 + 0.02 * (cases["fold"] - 2))
    write_results(Scores(pd.concat([cases, close, erratic])), tmp_path, margin={"dice": 0.01})
    page = visit(tmp_path)
    page.click("button[value=all]")

    assert "Shortlist: good and close." in page.inner_text(".advice")
    assert "not shown within the margin: spleen" in page.inner_text(".chooser table")
    assert "Shown to be within the margin of 0.01: close." in page.inner_text("#c1")
    for block in ("map-dice", "gaps-dice", "significance-dice", "overall", "all-pairs-dice"):
        assert "paired t-test over folds" in page.inner_text(f"[data-block={block}]")
    assert "Wilcoxon" not in page.text_content("main")
    assert "needs HD95 scores" in page.inner_text("label:has([value=surgery]:disabled)")
    assert "Costs: needs a table of the models' costs (--costs)." in page.inner_text("#c1-missing")


def test_one_fold_holds_no_verdict(tmp_path, visit):
    write_results(Scores(synthetic_cases(3, 40, 2, folds=1, gap=9)[DICE]), tmp_path)
    page = visit(tmp_path)
    page.click("button[value=all]")
    assert "no verdict" in page.inner_text(".advice")
    assert page.locator(".strong, td[class^=behind], td.close").count() == 0
    assert not any(word in page.inner_text("main") for word in ("beats", "separable", "Shortlist:"))


def test_what_has_no_score_is_named_and_never_counted_or_chosen(tmp_path, visit):
    cases = synthetic_cases(["best", "twin", "poor"], 12, ["liver", "aorta"], gap=9)
    cases = cases[[*DICE, "status", "hd95_mm"]].query("model != 'twin'").assign(status="found")
    cases = cases.fillna({"dice": 0.5, "hd95_mm": 9}).reset_index(drop=True)
    cases.loc[cases["organ"] == "aorta", "hd95_mm"] = np.nan
    cases.loc[cases["case"] > "case_0009", ["status", "dice", "hd95_mm"]] = "absent", np.nan, np.nan
    cases.loc[cases["model"] == "poor", "hd95_mm"] += 900
    twin = cases[cases["model"] == "best"].assign(model="twin")
    invented = cases[:1].assign(organ="prostate", status="spurious", dice=0.0, hd95_mm=np.nan)
    write_results(Scores(pd.concat([cases, twin, invented]), {"left_out_cases": ["x"]}), tmp_path)
    page = visit(tmp_path)
    text = page.text_content("main")

    for sentence in (
        "best and twin share the best mean Dice",
        "best has the best mean in 0 of 3 comparisons, and is tied for it in 3.",
        "We assessed 3 models on 10 cases and 2 organs",
        "We left out 1 case that not every model had (x).",
        "We left out 2 cases with no score (case_0010 and case_0011).",
        "We left out 1 organ that no case's reference had (prostate).",
    ):
        assert sentence in text
    assert page.inner_text("[data-block=top-counts] tbody td >> nth=0").split("\n") == [
        "0",
        "and 2 tied",
    ]
    naming = page.locator("[data-block]:has([data-organ=prostate])")
    assert naming.get_attribute("data-block") == "false-positives"
    assert tick(page, "prostate").count() == 0
    page.click("button[value=all]")
    assert "No shortlist: no model has HD95 scores for aorta." in page.inner_text(".advice")


def test_cohorts_are_matched_by_alias_and_keep_their_own_ranks(tmp_path, visit):
    columns = [*DICE, "nsd", "tolerance_mm"]
    inner = synthetic_cases(["Top", "A", "B", "C"], 8, ["Liver", "gall bladder", "aorta"], gap=30)
    outer = synthetic_cases(["a", "b", "c"], 8, ["liver", "gallbladder"], gap=30)
    cohorts = {
        "inner": Scores(inner[columns], {"convention": "monai"}),
        "outer": Scores(outer[columns].assign(tolerance_mm=2), {"convention": "medpy"}),
    }
    results = write_cohorts(cohorts, tmp_path, reference_model="B")
    page = visit(tmp_path)

    rank = results["inner"].by_organ("dice", "rank").at["overall", "C"]
    row = page.inner_text("[data-block=agreement-1] tr:has([data-model=C])")
    assert rank > 3 and f"rank {rank} of 4" in row
    organs = page.locator("[data-block=agreement-1-organ] tbody th").all_text_contents()
    assert organs == ["Liver", "gall bladder", "overall"]
    text = page.inner_text("#agreement")
    assert "Only inner has 1 model: Top. Only inner has 1 organ: aorta." in text
    assert "--convention monai and outer with medpy" in page.inner_text(".findings")
    assert "different NSD tolerances for Liver and gall bladder" in page.inner_text(".findings")
    assert set(results["outer"].tests["reference"]) == {"b"}
    assert (
        "Cohort: outer, 8 cases. NSD tolerance: 2 mm."
        in (tmp_path / "outer/tables/organ-nsd.tex").read_text()
    )


def test_a_worst_case_without_its_image_says_so(hostile, visit):
    worst = visit(hostile).locator("[data-block^=worst-]:has(img)").first
    assert "There is no image of this case" in worst.inner_text()
    assert worst.locator("img").evaluate("image => image.naturalWidth") > 0


def test_every_table_and_figure_can_be_saved_from_the_page_alone(hostile, visit, tmp_path):
    shutil.copy(hostile / "report.html", tmp_path)
    page = visit(tmp_path)
    page.click("button[value=all]")

    def saved(within, kind):
        with page.expect_download() as download:
            page.locator(f"{within} .saves [value={kind}]").dispatch_event("click")
        return download.value.path().read_bytes()

    assert page.locator(":is(table, svg, img):not(:has(> .caption .saves button) *)").count() == 0
    for file in (
        "tables/overall.tex",
        "figures/gaps-dice.svg",
        "figures/best.png",
        "figures/heat-map.pdf",
    ):
        name, kind = file.split("/")[1].split(".")
        assert saved(f"[data-block={name}]", kind) == (hostile / file).read_bytes()
    for within in ("[data-block=map-dice]", ".chooser"):
        cells = pd.read_csv(io.BytesIO(saved(within, "csv")), header=None).stack()
        assert "'=1+1" in set(cells) and "=1+1" not in set(cells)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    out = tmp_path_factory.mktemp("large")
    write_results(Scores(synthetic_cases(LONG, 14, 6, gap=0.3)[[*DICE, "status", "hd95_mm"]]), out)
    return out


UNFOLD = "document.querySelectorAll('details').forEach((d) => (d.open = true))"


@pytest.mark.parametrize("width", [1280, 375])
def test_the_page_fits_its_window_and_its_headers_stay(large, visit, width):
    page = visit(large)
    page.set_viewport_size({"width": width, "height": 400})
    page.evaluate(UNFOLD)
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.evaluate("all('th .word').every((word) => word.getClientRects().length <= 1)")
    assert page.locator(".lead .word").count() > 0  # in sentences too
    box = page.locator("[data-block=map-dice] .scroll")
    box.evaluate("box => box.scrollTo(9999, 9999)")
    assert box.evaluate("box => box.scrollTop") > 0
    for cell, side in (("thead th >> nth=-1", "y"), ("tbody th >> nth=-1", "x")):
        assert box.locator(cell).bounding_box()[side] == pytest.approx(
            box.bounding_box()[side], abs=1
        )
    page.click("nav >> text=Tests")
    assert page.evaluate("scrollY") > 450 and page.locator("header").bounding_box()["y"] == 0


def test_the_filter_hides_rows_columns_and_panels_and_the_theme_switches(large, visit):
    page = visit(large)
    page.fill("[type=search][name=organ]", "Right Kidney, liver")
    page.fill("[type=search][name=model]", "family1")
    shown = page.locator("[data-block=map-dice] th:visible").all_text_contents()
    assert sorted(shown) == sorted(
        ["Organ", "overall", "right_kidney", "liver", LONG[1], *LONG[10:]]
    )
    assert page.locator("[data-block=gaps-dice] g[data-model]:visible").count() == 3 * 10
    paper = "getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(paper) == "rgb(255, 255, 255)"
    page.emulate_media(color_scheme="dark")
    page.reload()
    assert page.evaluate(paper) == "rgb(20, 24, 30)"
    page.click(".theme")
    assert page.evaluate(paper) == "rgb(255, 255, 255)"


def test_on_a4_nothing_is_folded_hidden_or_cut_off(large, visit):
    page = visit(large)
    tick(page, "liver").check()
    cells = page.locator("td").count()
    page.set_viewport_size({"width": 718, "height": 1000})  # A4, less its margins
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.evaluate("all('td').filter((cell) => cell.checkVisibility()).length") == cells
    assert page.evaluate("all('svg, img, .advice').every((each) => each.checkVisibility())")
    assert (
        page.evaluate(
            "Math.max(...all('table, svg, img').map((e) => e.getBoundingClientRect().right))"
        )
        <= 718
    )
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert page.locator("td").count() == cells


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")
def test_the_printed_pdf_has_the_folded_tables_and_the_shortlist(hostile, visit):
    page = visit(hostile)
    page.click("button[value=all]")
    wanted = [*page.locator("summary").all_inner_texts(), page.inner_text(".advice")[:20]]
    text = subprocess.check_output(["pdftotext", "-raw", "-", "-"], input=page.pdf(format="A4"))
    printed = "".join(normalize("NFKC", text.decode()).split())
    for words in (*wanted, "n.s. not significant", "NSD: who leads"):
        assert "".join(words.split()) in printed


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_every_table_fits_a_latex_page_at_7_pt_or_more(hostile, large, tmp_path):
    paths = [*hostile.glob("tables/*.tex"), *large.glob("tables/*.tex")]
    tables = "\n\\clearpage\n".join(path.read_text() for path in paths)
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "all.tex").write_text(f"{start}\n{tables}\\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-2000:]
    assert not re.findall(r"Float too large.*|Overfull.*\n \[\]\[\] \n", run.stdout)
    assert set(re.findall(r"\\fontsize\{(\d+)", tables)) == {"7", "8"} and "resizebox" not in tables


def test_the_smallest_report_shows_no_missing_value(tmp_path, visit):
    write_results(Scores(synthetic_cases(1, 1, 1)), tmp_path)
    assert not re.search(r"\b(nan|None|NA)\b", visit(tmp_path).text_content("main"))


@pytest.mark.parametrize("metric", ["dice", "assd_mm"])
def test_one_metric_with_gaps_is_enough_for_a_report(tmp_path, metric):
    cases = synthetic_cases(2, 6, 3)[["model", "case", "organ", metric]]
    cases.loc[cases["organ"] == "spleen", metric] = np.nan
    cases.loc[(cases["organ"] == "left_kidney") & (cases["model"] == "Model B"), metric] = np.nan
    write_results(Scores(cases), tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "over different organs" in page
    assert not any(word in page for word in (">nan", " nan", "None<small", "None</td"))


def test_the_methods_state_the_settings_used(tmp_path):
    cases = synthetic_cases(1, 3, 2).assign(tolerance_mm=0.5)
    settings = {"convention": "medpy", "missed": "exclude", "spurious": "exclude"}
    write_results(Scores(cases, settings), tmp_path, seed=7)
    page = (tmp_path / "report.html").read_text()
    for phrase in (
        "as in MedPy",
        "no distances",
        "was left out",
        "tolerance was 0.5 mm",
        "seed 7",
        "exact overlap",
    ):
        assert phrase in page
