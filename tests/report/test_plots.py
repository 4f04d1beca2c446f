import io

import numpy as np
import pytest
from matplotlib.figure import Figure

from nnunet_organbench import InputError, compare
from nnunet_organbench.metrics.catalog import METRICS
from nnunet_organbench.report import charts
from tests.stats.synthetic import synthetic_cases


@pytest.fixture(scope="module")
def results():
    return compare(synthetic_cases(["$a^$", "b", "c"], 30, 2, gap=4))


@pytest.mark.parametrize("kind", ["map", "cases", "gaps", "significance", "ranks"])
def test_each_chart_is_a_matplotlib_figure(results, kind):
    figure = results.plot(kind, "HD95", ["Spleen", "overall"])
    assert isinstance(figure, Figure)
    figure.savefig(io.BytesIO(), dpi=30)
    axes = figure.axes[0]
    names = axes.get_xticklabels() if kind == "map" else axes.get_yticklabels()
    assert [name.get_text().split()[0] for name in names] == results.ranked_models


def test_the_gaps_plot_holds_the_verdicts_numbers(results):
    intervals, dots = results.plot("gaps", organs="spleen").axes[0].collections
    rows = results.verdicts.query("organ == 'spleen' and metric == 'dice'").set_index("model")
    rows = rows.loc[results.ranked_models]
    np.testing.assert_allclose(dots.get_offsets()[:, 0], rows["mean_difference"].fillna(0))
    ends = [segment[:, 0] for segment in intervals.get_segments()]
    np.testing.assert_allclose(ends, rows[["ci_low", "ci_high"]].dropna())


def test_the_significance_map_holds_the_pairs(results):
    (panel,) = charts.significance(results, METRICS["hd95_mm"], ["overall"]).panels
    drawn = {
        (line.name, results.ranked_models[int(mark.start)])
        for line in panel.lines
        for mark in line.marks
        if mark.tone == "blue"
    }
    pairs = results.pairs.query("organ == 'overall' and metric == 'hd95_mm' and p_all_pairs < 0.05")
    wins = pairs[pairs["p_one_sided"] < 0.5]
    assert drawn == set(zip(wins["reference"], wins["challenger"], strict=True)) != set()


def test_a_metric_goes_by_its_label_too(results):
    assert results.by_organ("Dice").equals(results.by_organ("dice"))
    assert results.by_organ("hd95").equals(results.by_organ("hd95_mm"))


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda r: r.by_organ("dise"), "Did you mean 'dice'"),
        (lambda r: r.by_organ("HD95"), "have no HD95. They have Dice"),
        (lambda r: r.by_organ("dice", "meen"), "Did you mean 'mean'"),
        (lambda r: r.plot("gap"), "Did you mean 'gaps'"),
        (lambda r: r.plot("gaps"), "There is one model"),
        (lambda r: r.plot("cases", organs="splen"), "Did you mean 'spleen'"),
    ],
)
def test_what_cannot_be_given_says_why(ask, message):
    with pytest.raises(InputError, match=message):
        ask(compare(synthetic_cases(1, 3, 1)[["model", "case", "organ", "dice"]]))
