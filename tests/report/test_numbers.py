"""With organs missing at random, what the report shows agrees with itself and with pandas."""

import re

import numpy as np
import pytest

from nnunet_organbench.metrics.catalog import METRICS
from nnunet_organbench.report import answer, charts
from nnunet_organbench.report.methods import methods
from nnunet_organbench.report.organ_map import organ_map
from nnunet_organbench.report.score_tables import ScoreTables
from nnunet_organbench.scoring.scores import Scores
from nnunet_organbench.stats.results import analyse
from tests.stats.synthetic import synthetic_cases

SHOWN = ["dice", "hd95_mm"]


def numbers(text):
    return [float(each) for each in re.findall(r"-?\d+\.\d+", text.replace("−", "-"))]


@pytest.fixture(scope="module", params=range(12))
def study(request):
    rng = np.random.default_rng(request.param)
    cases = synthetic_cases(4, 30, 6, folds=3 * (request.param % 3 == 0), gap=3, seed=request.param)
    cases = cases[["model", "fold", "case", "organ", "status", *SHOWN]]
    lacking = rng.random((30, 6)) < rng.choice([0, 0.3, 0.6, 1], 6, p=[0.2, 0.35, 0.35, 0.1])
    lacking[rng.integers(30, size=3)] = True
    lacking = np.tile(lacking.ravel(), 4)
    cases.loc[lacking, ["status", *SHOWN]] = "absent", np.nan, np.nan
    cases.loc[lacking & (rng.random(len(cases)) < 0.02), ["status", "dice"]] = "spurious", 0.0
    cases.loc[rng.random(len(cases)) < 0.02, "hd95_mm"] = np.nan
    tied = (cases["organ"] == "spleen") & cases["dice"].notna()
    cases.loc[tied, "dice"] *= request.param % 2  # in every other study, all models are tied
    referenced = cases["status"].isin(["found", "missed"]).groupby(cases["organ"]).transform("any")
    return analyse(Scores(cases)), cases[referenced]


@pytest.mark.parametrize("metric", [METRICS[column] for column in SHOWN], ids=SHOWN)
def test_every_gap_is_the_difference_of_the_means_shown_and_lies_in_its_interval(study, metric):
    results, cases = study
    runs = cases.fillna({"fold": 0}).groupby(["model", "fold", "organ"])[metric.column].mean()
    means = runs.unstack().assign(overall=lambda t: t.mean(axis=1)).groupby("model").mean()
    organs = ["overall", *results.cube.scored_organs]
    panels = {panel.title: panel for panel in charts.gaps(results, metric, organs).panels}
    shown = {}
    for organ, *cells in organ_map(results, metric, organs).table.cells:
        best = (max if metric.higher_is_better else min)(n for c in cells for n in numbers(c.text))
        for model, cell, line in zip(
            results.ranked_models, cells, panels[organ.text].lines, strict=True
        ):
            (shown[organ.text, model],) = (mean,) = numbers(cell.text)
            assert mean == pytest.approx(
                means.at[model, organ.text], abs=0.0051 if metric.unit else 0.00051
            )
            for text in (cell.detail, line.note):
                assert (numbers(text) or [0]) == pytest.approx([abs(best - mean)])
    tables = [
        t for t in ScoreTables(results).tests() if getattr(t, "name", "").startswith("all-pairs")
    ]
    rows = [row for table in tables if table.name.endswith(metric.column) for row in table.cells]
    assert len(rows) == 3 * len(organs)
    for organ, model, mean, best, gap, interval, *_ in rows:
        assert float(mean.text) == shown[organ.text, model.text]
        assert float(best.text) == shown[organ.text, best.detail]
        assert float(gap.text) == pytest.approx(abs(float(best.text) - float(mean.text)))
        low, high = numbers(interval.text) or (-np.inf, np.inf)
        assert low <= float(gap.text) <= high


def test_every_number_in_the_prose_equals_the_tables(study):
    results, cases = study
    first, second = answer.headline(results)
    best, following, gap, low, high = numbers(first)
    overall = results.verdicts.query("organ == 'overall' and metric == 'dice'")
    assert [best, following] == list(overall["mean"][:2].round(3))
    assert gap == pytest.approx(best - following) and low <= gap <= high
    if behind := re.search(r"favours .* over (\d+) model", first):
        assert int(behind[1]) == (overall["verdict"] == "behind").sum()

    scored = cases.dropna(subset=SHOWN, how="all")
    counts = f"4 models on {scored['case'].nunique()} cases and {scored['organ'].nunique()} organs"
    assert counts in next(methods(results))
    leads = [
        row[1].detail
        for column in SHOWN
        for row in organ_map(results, METRICS[column], results.cube.scored_organs).table.cells
    ]
    assert f"in {leads.count('★ best')} of {len(leads)} comparisons" in second
    assert re.findall(r"tied for it in (\d+)", second) == [
        str(n) for n in [leads.count("★ tied")] if n
    ]
