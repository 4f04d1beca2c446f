import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from nnunet_organbench.analysis.writing import write_results
from nnunet_organbench.report.overlays import overlays
from nnunet_organbench.scoring.folders import score_folders
from nnunet_organbench.scoring.scores import Scores
from tests.io.samples import save
from tests.stats.synthetic import synthetic_cases

HOSTILE = ["</script><script>alert(1)</script>", "=1+1", "_a_b & 100% $x^$", r"[c]/..\d|#~{", "*e"]


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    """Open a report, and fail on any error, dialog or request for another file."""
    page, events = browser.new_page(viewport={"width": 1280, "height": 900}), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda happened: events.append(happened))
    page.on("request", lambda r: r.url.endswith("report.html") or events.append(r.url))

    def open_report(folder):
        page.goto((folder / "report.html").as_uri())
        return page

    yield open_report
    page.close()
    assert events == []


class Maps:
    """The first organ lies at the patient's right and front; every prediction is at the back."""

    spacing_mm = (2, 2, 5)

    def __init__(self, _):
        self.reference = np.zeros((40, 40, 8), bool)
        self.reference[26:34, 26:34, 2:6] = True

    def masks(self, model):
        return lambda _: self.reference[::-1, ::-1] if model else self.reference

    def image(self, _):
        return None


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    out = tmp_path_factory.mktemp("hostile")
    cases = synthetic_cases(HOSTILE, HOSTILE + list("uvwxyz"), HOSTILE)
    scores = Scores(cases, findings=(HOSTILE[0],), notes=(HOSTILE[0],), read_case=Maps)
    costs = pd.DataFrame({"model": HOSTILE, "parameters": range(1, 6), "device": HOSTILE})
    write_results(scores, out, costs=costs)
    return out


def test_names_stay_text_in_the_page(hostile, visit):
    page = visit(hostile)
    page.click("button[value=all]")
    assert page.locator("h1 + .findings li").all_inner_texts() == HOSTILE[:1]
    assert page.locator(".answer tbody th").all_inner_texts() == ["overall", *HOSTILE]
    assert set(page.locator(".chooser td:first-child").all_inner_texts()) == set(HOSTILE)


def test_names_stay_out_of_paths_and_markup(hostile):
    for path in hostile.rglob("*"):
        assert path.name.replace("-", "_").replace(".", "_").isidentifier()
        assert path.parent.name in (hostile.name, "figures", "tables")
    assert (
        r"\_a\_b \& 100\% \$x\textasciicircum{}\$" in (hostile / "tables/overall.tex").read_text()
    )
    assert r"| \[c\]/..\\d\|#\~{ |" in (hostile / "tables/overall.md").read_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_every_table_compiles(hostile, tmp_path):
    tables = "\n\\clearpage\n".join(path.read_text() for path in hostile.glob("tables/*.tex"))
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "all.tex").write_text(f"{start}\n{tables}\\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-2000:]
    assert "Float too large" not in run.stdout


def test_overlays_are_in_the_radiological_orientation(hostile):
    picture = imread(next(hostile.glob("figures/worst-1-*.png")))
    panel = picture[:, : picture.shape[1] // 5]
    blue = np.argwhere(panel[..., 2] - panel[..., 0] > 0.3).mean(axis=0)
    orange = np.argwhere(panel[..., 0] - panel[..., 2] > 0.3).mean(axis=0)
    assert (blue + 20 < orange).all()  # above, and to the left


def test_the_worst_case_is_shown_where_its_errors_are(tmp_path):
    reference = np.zeros((12, 12, 9), "u1")
    reference[2:10, 2:10, 2], reference[4:8, 4:8, 3:7] = 1, 1
    prediction = reference * (np.arange(9) != 5).astype("u1")
    scores = score_folders(
        save(tmp_path / "a.nii", reference), save(tmp_path / "b.nii", prediction)
    )

    _, worst = overlays(write_results(scores, None), scores.read_case)

    assert "slice 6 of 9 from the feet" in worst.caption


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

    assert "big is behind on duodenum (HD95)" in page.inner_text("#c1")
    assert "not separable: lean" in page.inner_text(".answer tr:has-text('liver')")
    page.check(".intervals")
    assert "lean (−0.000" in page.inner_text(".answer tr:has-text('liver')")
    assert "Tick at least one" in advice.inner_text()
    page.get_by_label("duodenum", exact=True).check()
    assert "Shortlist: lean." in advice.inner_text()
    page.get_by_label("liver", exact=True).check()
    assert "Every model is behind" in advice.inner_text()
    page.check("[value=surgery]")
    worst = page.locator(".chooser td:nth-child(2)").all_inner_texts()
    assert list(map(float, worst)) == pytest.approx([5.025, 9.025], abs=0.006)
    page.check("[value=volumetry]")
    assert "Shortlist: big." in advice.inner_text()
    page.get_by_label("duodenum", exact=True).uncheck()
    assert "Shortlist: big and lean." in advice.inner_text()
    assert "Cheapest: lean." in advice.inner_text()


def test_a_cross_validated_report_holds_no_verdict(tmp_path, visit):
    write_results(Scores(synthetic_cases(3, 40, 2, folds=5, gap=9)), tmp_path)
    page = visit(tmp_path)
    page.click("button[value=all]")
    assert "no verdict" in page.inner_text(".advice")
    assert page.locator(".strong, .upset, .clear").count() == 0
    assert not any(word in page.inner_text("main") for word in ("beats", "separable", "Shortlist:"))


@pytest.mark.parametrize(("models", "cases", "organs"), [(1, 1, 1), (10, 8, 15)])
def test_nothing_is_cut_off(tmp_path, visit, models, cases, organs):
    write_results(Scores(synthetic_cases(models, cases, organs)), tmp_path)
    page = visit(tmp_path)
    page.evaluate("document.querySelectorAll('details').forEach((d) => (d.open = true))")
    wide = "[...document.querySelectorAll('html, .scroll, td')].filter((e) => e.scrollWidth > e.clientWidth + 1)"  # noqa: E501
    assert page.evaluate(f"{wide}.length") == 0
    assert not {"nan", "None", "<NA>"} & set(page.inner_text("table").split())


@pytest.mark.parametrize("metric", ["dice", "assd_mm"])
def test_one_metric_with_gaps_is_enough_for_a_report(tmp_path, metric):
    cases = synthetic_cases(2, 6, 3)[["model", "case", "organ", metric]]
    cases.loc[cases["organ"] == "spleen", metric] = np.nan
    cases.loc[(cases["organ"] == "left_kidney") & (cases["model"] == "Model B"), metric] = np.nan
    write_results(Scores(cases), tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "over different organs" in page
    assert not any(f">{word}" in page for word in ("nan", "None<small", "None</td"))


def test_the_methods_state_the_settings_used(tmp_path):
    cases = synthetic_cases(1, 3, 2).assign(tolerance_mm=0.5)
    settings = {"convention": "medpy", "missed": "exclude", "spurious": "exclude"}
    write_results(Scores(cases, settings), tmp_path, seed=7)
    page = (tmp_path / "report.html").read_text()
    for phrase in (
        "as in MedPy",
        "no distances",
        "was left out",
        "NSD at 0.5 mm",
        "seed 7",
        "exact overlap",
    ):
        assert phrase in page
