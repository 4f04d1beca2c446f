"""The charts with a panel for each organ: cases, gaps, the significance map and rank stability."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.ticker import MaxNLocator

from nnunet_organbench.metrics.catalog import Metric
from nnunet_organbench.metrics.wording import gap, heading, score
from nnunet_organbench.report.panels import Chart, Line, Mark, Panel
from nnunet_organbench.report.parts import Row, named_test
from nnunet_organbench.stats import missing
from nnunet_organbench.stats.bootstrap import REPLICATES, Bootstrap
from nnunet_organbench.stats.cube import OVERALL, by_case, with_overall
from nnunet_organbench.stats.design import MIN_CASES
from nnunet_organbench.stats.results import Results
from nnunet_organbench.stats.summary import ranks
from nnunet_organbench.stats.verdicts import AHEAD, BEHIND, LEADER, NOT_SEPARABLE, NOT_TESTED
from nnunet_organbench.wording import EMPTY

_VERDICT_TONES = {
    LEADER: "blue",
    NOT_SEPARABLE: "sky",
    BEHIND: "orange",
    AHEAD: "ink",
    NOT_TESTED: "soft",
}
BOX_KEY = [("soft", "a case beyond the whiskers"), ("orange", "cases beyond the axis")]


def cases(results: Results, metric: Metric, organs: Sequence[str]) -> Chart:
    """Chart each model's scores on the cases as a box plot."""
    values = with_overall(by_case(results.cube.values(metric.column)))
    order = _order(results)
    panels = [
        boxes(organ, values[order, :, place], results.ranked_models, metric)
        for organ, place in _places(results, metric, organs)
    ]
    return Chart(
        f"cases-{metric.column}",
        f"{heading(metric)} on each case",
        "The box holds the middle half of the cases, and its line is the median. The whiskers "
        "reach up to 1.5 box lengths. The number at the right is the worst case. Overall shows "
        "each case's mean over its organs.",
        panels,
        BOX_KEY,
    )


def boxes(
    organ: str, values: np.ndarray, models: list[str], metric: Metric, rules: Sequence[float] = ()
) -> Panel:
    """Make a panel of box plots, from scores of shape (models, cases)."""
    q1, median, q3 = missing.quantiles(values, (0.25, 0.5, 0.75), 1)[..., None]
    outside = (values < q1 - 1.5 * (q3 - q1)) | (values > q3 + 1.5 * (q3 - q1))
    inside = np.hstack([np.where(outside, np.nan, values), q1, q3])
    first, last = np.fmin.reduce(inside, 1), np.fmax.reduce(inside, 1)
    # One failure must not squeeze the boxes, so the axis ends not far beyond the whiskers.
    reach = (np.nanmax(last) - np.nanmin(first)) / 2 or math.inf
    low = max(np.nanmin(values), np.nanmin(first) - reach)
    high = min(np.nanmax(values), np.nanmax(last) + reach)
    limits, ticks = axis(min([low, *rules]), max([high, *rules]))
    pixel = (limits[1] - limits[0]) / Panel.plot_px
    least, most = np.fmin.reduce(values, 1), np.fmax.reduce(values, 1)
    is_signed = metric.higher_is_better is None
    worst = np.where(-least > most if is_signed else bool(metric.higher_is_better), least, most)
    lines = []
    for m, model in enumerate(models):
        far = values[m, outside[m]]
        near = np.unique(np.round(far[(far >= low) & (far <= high)] / pixel)) * pixel
        edges = [
            end
            for end, any_past in zip(limits, (far < low, far > high), strict=True)
            if any_past.any()
        ]
        marks = [
            Mark(first[m], last[m], 1, "blue"),
            Mark(q1[m, 0], q3[m, 0], 9, "sky"),
            Mark(median[m, 0] - pixel, median[m, 0] + pixel, 12, "ink"),
            *(Mark(at, at, 3.5, "soft") for at in near),
            *(Mark(at, at, 5, "orange") for at in edges),
        ]
        lines.append(
            Line(model, [] if np.isnan(worst[m]) else marks, score(float(worst[m]), metric))
        )
    return Panel(organ, lines, limits, ticks, rules)


def gaps(results: Results, metric: Metric, organs: Sequence[str]) -> Chart:
    """Chart each model's gap to the leader, with its interval and verdict."""
    table = results.verdicts[results.verdicts["metric"] == metric.column]
    rows = results.verdict_rows
    panels = [
        _gaps(organ, rows[organ, metric.column], results.ranked_models, metric)
        for organ, _ in _places(results, metric, organs)
    ]
    margin = " The dashed line is the margin." if table["margin"].notna().any() else ""
    return Chart(
        f"gaps-{metric.column}",
        f"Gap to the leader on {heading(metric)}",
        f"How far each mean is behind the organ's best, with its 95% interval.{margin} Colours are "
        f"the verdicts of the {named_test(results)}. The intervals are not corrected.",
        panels,
        [(tone, name) for name, tone in _VERDICT_TONES.items() if name in {*table["verdict"]}],
    )


def _gaps(organ: str, rows: list[Row], models: list[str], metric: Metric) -> Panel:
    best, by_model, lines = rows[0], {row["model"]: row for row in rows}, []
    rules = [0.0] if math.isnan(best["margin"]) else [0.0, best["margin"]]
    for model in models:
        if not (row := by_model.get(model)):
            lines.append(Line(model, [], EMPTY))
            continue
        tone, behind = _VERDICT_TONES[row["verdict"]], abs(best["mean"] - row["mean"])
        marks = [Mark(row["ci_low"], row["ci_high"], 2, tone), Mark(behind, behind, 7, tone)]
        note = LEADER if row is best else gap(best["mean"], row["mean"], metric)
        mark = "▼ " if row["verdict"] == BEHIND else ""
        lines.append(Line(model, [m for m in marks if not math.isnan(m.start)], mark + note))
    ends = [*rules, *(end for line in lines for mark in line.marks for end in mark[:2])]
    return Panel(organ, lines, *axis(min(ends), max(ends)), rules)


def significance(results: Results, metric: Metric, organs: Sequence[str]) -> Chart:
    """Chart, for every pair of models, which of them the test favours."""
    order, panels = _order(results), []
    for organ, place in _places(results, metric, organs):
        beats = results.beats[metric.column][place][np.ix_(order, order)]
        tones = np.where(beats, "blue", np.where(beats.T, "orange", "faint")).tolist()
        # Height is a second cue, so that the map can be read without colour.
        sizes = np.where(beats.T, 6, 13).tolist()
        lines = [
            Line(
                model,
                [
                    Mark(c + 0.58, c + 1.42, sizes[r][c], tones[r][c])
                    for c in range(len(order))
                    if c != r
                ],
                f"beats {beats[r].sum()}",
            )
            for r, model in enumerate(results.ranked_models)
        ]
        panels.append(_numbered(organ, lines, numbered_rows=True))
    return Chart(
        f"significance-{metric.column}",
        f"Significance map on {metric.label}",
        f"Every two models are compared by the {named_test(results)}. Column 1 is the model in "
        "row 1, and so on. Two models that are not separable may still differ.",
        panels,
        [
            ("blue", "the row beats the column"),
            ("orange", "the column beats the row"),
            ("faint", "not separable, or not tested"),
        ],
    )


def rank_stability(results: Results, metric: Metric, organs: Sequence[str]) -> Chart:
    """Chart how often each model takes each rank in the bootstrap samples."""
    cube, order = results.cube, _order(results)
    wanted = {place: organ for organ, place in _places(results, metric, organs)}
    enough = results.by_organ(metric.column, "n").to_numpy(float) >= MIN_CASES
    bootstrap = Bootstrap(cube, results.design, results.seed)
    panels = {}
    for place, drawn in enumerate(bootstrap.replicates(cube.values(metric.column))):
        if place not in wanted:
            continue
        lines = []
        for row, taken in enumerate(ranks(drawn.T, metric)[order]):
            taken = taken[~np.isnan(taken)].astype(int)
            shares = np.bincount(taken, minlength=2) / max(len(taken), 1) * enough[place, row]
            sizes = {rank: round(26 * math.sqrt(share)) / 2 for rank, share in enumerate(shares)}
            marks = [Mark(rank, rank, size, "blue") for rank, size in sizes.items() if size]
            note = f"{shares[1]:.0%}" if enough[place, row] else "too few"
            lines.append(Line(results.ranked_models[row], marks, note))
        panels[wanted[place]] = _numbered(wanted[place], lines)
    return Chart(
        f"ranks-{metric.column}",
        f"Rank stability on {metric.label}",
        f"A dot's area is how often the model takes that rank in {REPLICATES} bootstrap samples of "
        f"the {results.design.resampled}. The number at the right is how often it is first, or "
        f"tied for first. This needs {MIN_CASES} cases, and is not a test.",
        [panels[organ] for organ in wanted.values()],
    )


KINDS = {"cases": cases, "gaps": gaps, "significance": significance, "ranks": rank_stability}


def lack(results: Results, kind: str, metric: Metric) -> str | None:
    """Say why a kind of chart cannot be drawn from these results, if it cannot."""
    if kind != "cases" and len(results.cube.models) == 1:
        return "There is one model, and it needs two."
    if kind != "cases" and metric.higher_is_better is None:
        return f"{metric.label} has a sign, so it is not ranked."
    if kind == "ranks" and not results.design.intervals:
        return results.untested
    if kind in ("gaps", "significance") and results.untested:
        return results.untested
    if kind not in ("cases", "ranks") and metric not in results.cube.headline:
        return f"{metric.label} is not tested. To test it, give it a margin."
    return None


def _numbered(organ: str, lines: list[Line], *, numbered_rows: bool = False) -> Panel:
    """Make a panel whose axis counts from 1 to the number of models."""
    last = len(lines)
    ticks = [(n, str(n)) for n in range(1, last + 1)]
    wide = last * (16 if last > 6 else 26)
    return Panel(organ, lines, (0.5, last + 0.5), ticks, plot_px=wide, numbered=numbered_rows)


def _order(results: Results) -> list[int]:
    return [results.cube.models.index(model) for model in results.ranked_models]


def _places(results: Results, metric: Metric, organs: Sequence[str]) -> Iterator[tuple[str, int]]:
    """Yield those of the organs that have the metric, each with its place in the cube."""
    places = {organ: place for place, organ in enumerate([*results.cube.organs, OVERALL])}
    scored = results.by_organ(metric.column).notna().any(axis=1)
    return ((organ, places[organ]) for organ in organs if scored[organ])


def axis(low: float, high: float) -> tuple[tuple[float, float], list[tuple[float, str]]]:
    """Return the limits of an axis that holds this range, and its ticks."""
    room = (high - low) / 25 if high - low > 1e-9 else abs(high) / 50 or 0.01
    low, high = low - room, high + room
    ticks = np.round(MaxNLocator(5, steps=(1, 2, 5, 10)).tick_values(low, high), 9) + 0.0
    return (low, high), [(t, f"{t:g}".replace("-", "−")) for t in ticks if low <= t <= high]
