"""The opening of a report with limits: the pass rates, and the cases that fail."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from nnunet_organbench.report.panels import Chart, Line, Mark, Panel
from nnunet_organbench.report.parts import Block, Picture, labelled, shown_organs
from nnunet_organbench.report.tables import Cell, Table
from nnunet_organbench.stats.acceptance import FAIL, MISSED, NOT_CHECKED, PASS, SPURIOUS, Acceptance
from nnunet_organbench.stats.limits import Limit
from nnunet_organbench.stats.results import Results
from nnunet_organbench.wording import EMPTY, count, decimal, listing

MAX_ROWS = 1000
_NAMED = 5
_TICKS = [(share / 4, f"{25 * share}%") for share in range(5)]
_WHY = {MISSED: "The organ was missed", SPURIOUS: "The reference has no such organ"}


def pass_rates(results: Results, judged: Acceptance) -> Iterator[Block]:
    """Yield each model's verdict, its pass rates, and the limits."""
    if judged.rates.empty:
        yield f"No limit in {judged.limits.name} applies to these scores, so nothing was checked."
        return
    models = results.ranked_models
    own = {model: judged.rates[judged.rates["model"] == model] for model in models}
    if len(models) <= _NAMED:
        yield from (_verdict(model, rates) for model, rates in own.items())
    else:
        passing = [model for model, rates in own.items() if (rates["verdict"] == PASS).all()]
        yield (
            f"Of {len(models)} models, {len(passing)} pass{'es' * (len(passing) == 1)} on every "
            f"organ that has limits{': ' * bool(passing)}{listing(passing, _NAMED)}."
        )
    rows = {(row.organ, row.model): row for row in judged.rates.itertuples()}
    organs = [organ for organ in shown_organs(results) if organ in judged.applied]
    yield Table(
        "pass-rates",
        "Share of cases that meet the limits",
        "A case passes if it meets all its organ's limits. A model passes if enough of its cases "
        "do. Under each share are its counts and its exact 95% interval.",
        ["Organ", *models],
        [[organ, *(_cell(rows[organ, model]) for model in models)] for organ in organs],
        by_model=True,
        style="tight",
    )
    yield from _remarks(results, judged)
    yield Table(
        "limits",
        "The limits",
        f"From {judged.limits.name}. A missed organ always fails.",
        ["Organ", "Each case needs", "Cases that must pass"],
        [
            [
                organ,
                "; ".join(f"{limit.metric.label} {limit}" for limit in judged.applied[organ]),
                f"{100 * judged.limits.pass_rate(organ):g}%",
            ]
            for organ in organs
        ],
        style="prose",
    )
    yield Chart(
        "pass-rate-intervals",
        "Pass rates and their intervals",
        "The dot is the share of cases that pass, and the line is its exact 95% interval. The "
        "dashed line is the share that is required.",
        [_panel(organ, [rows[organ, model] for model in models]) for organ in organs],
        [("blue", PASS), ("orange", FAIL)],
        folded=True,
    )


def _verdict(model: str, rates: pd.DataFrame) -> str:
    organs = {v: rates.loc[rates["verdict"] == v, "organ"] for v in (PASS, FAIL, NOT_CHECKED)}
    if len(organs[PASS]) == len(rates):
        which = f"all {len(rates)} organs" if len(rates) > 1 else rates["organ"].iloc[0]
        return f"{model} passes on {which}."
    text = f"{model} passes on {len(organs[PASS])} of {count(len(rates), 'organ')}."
    for verdict, words in ((FAIL, "It fails on"), (NOT_CHECKED, "It could not be checked on")):
        if len(organs[verdict]):
            text += f" {words} {listing(organs[verdict], _NAMED)}."
    return text


def _cell(row: Any) -> Cell:
    if row.verdict == NOT_CHECKED:
        return Cell(EMPTY, NOT_CHECKED, tone="untested1")
    sign, tone = ("✓", "close") if row.verdict == PASS else ("✗", "behind2")
    # With enough decimals that 89.6% does not seem to reach 90%, nor 99.6% to be all.
    rate, marks = 100 * row.pass_rate, (100 * row.required, 100)
    places = next(
        n for n in range(9) if all((round(rate, n) < x) == (rate < x) for x in marks) or n == 8
    )
    return Cell(f"{sign} {row.verdict} {decimal(rate, places)}%", evidence(row), tone=tone)


def evidence(row: Any) -> str:
    """Word the counts and the interval of a row of `acceptance.csv`. It is rounded outwards."""
    interval = f" ({_percent(row.ci_low)} to {-_percent(-row.ci_high)}%)" if row.n else ""
    unchecked = f", {row.not_checked} {NOT_CHECKED}" * bool(row.not_checked)
    return f"{row.passed} of {row.n}{interval}{unchecked}"


def _percent(share: float) -> int:
    return math.floor(round(100 * share, 9))


def _remarks(results: Results, judged: Acceptance) -> Iterator[str]:
    rates = judged.rates
    if judged.limits.is_preset:
        yield "These limits are our example, and come from no guideline. Set your own."
    passes = rates[rates["verdict"] == PASS]
    if len(unsure := passes[passes["ci_low"] < passes["required"]]):
        text = (
            f"For {len(unsure)} of the {len(passes)} passes, the interval reaches below the "
            "required share. So the model may not do as well on new patients."
        )
        if (least := unsure["required"].min()) < 1:
            needed = math.ceil(math.log(0.025) / math.log(least))
            text += f" To show {100 * least:g}%, you need {needed} cases even if none fails."
        yield text
    if rates["not_checked"].any():
        yield "A case is not checked if it breaks no limit, but lacks a value that has one."
    if free := [organ for organ in results.cube.scored_organs if organ not in judged.applied]:
        yield f"There are no limits for {listing(free)}."
    if judged.unscored:
        yield f"There are limits but no scores for {listing(judged.unscored)}."


def _panel(organ: str, rows: Sequence[Any]) -> Panel:
    lines = []
    for row in rows:
        tone = "blue" if row.verdict == PASS else "orange"
        marks = [
            Mark(row.ci_low, row.ci_high, 2, tone),
            Mark(row.pass_rate, row.pass_rate, 7, tone),
        ]
        lines.append(Line(row.model, marks if row.n else [], f"{row.passed} of {row.n}"))
    return Panel(organ, lines, (-0.03, 1.03), _TICKS, [rows[0].required], plot_px=180)


def failing_cases(judged: Acceptance, pictures: Sequence[Picture]) -> Iterator[Block]:
    """Yield the list of failing cases, and their pictures."""
    if judged.failures.empty:
        return
    groups = judged.failures.groupby(["organ", "case", "model"], sort=False)
    order = {organ: place for place, organ in enumerate(judged.applied)}
    keys = sorted(groups.indices, key=lambda key: (order[key[0]], *key[1:]))
    rest = f" These are the first {MAX_ROWS} of {len(keys)}." * (len(keys) > MAX_ROWS)
    yield Table(
        "failing-cases",
        "Every case that fails",
        f"With each limit that it breaks.{rest} They are all in failures.csv.",
        ["Organ", "Case", "Model", "Why"],
        [[*key, "; ".join(_reasons(judged, groups.get_group(key)))] for key in keys[:MAX_ROWS]],
        labels=3,
        style="prose",
    )
    contours = len({key[:2] for key in keys})
    if not pictures:
        yield "Pictures need the contours. To get them, give --limits to organbench-evaluate."
    elif len(pictures) < contours:
        yield f"Of these {contours} pairs of organ and case, the worst {len(pictures)} are shown."
    yield from pictures


def _reasons(judged: Acceptance, rows: pd.DataFrame) -> list[str]:
    """Word some rows of `failures.csv`, as in "HD95 4.20 mm (at most 3 mm)"."""
    words = []
    for organ, reason, value in zip(rows["organ"], rows["reason"], rows["value"], strict=True):
        limit = _limit_of(judged, organ, reason)
        words.append(f"{_broken(value, limit)} (needs {limit})" if limit else _WHY[reason])
    return words


def _limit_of(judged: Acceptance, organ: str, column: str) -> Limit | None:
    """Return an organ's limit on a column."""
    return next((each for each in judged.applied[organ] if each.metric.column == column), None)


def _broken(value: float, limit: Limit) -> str:
    """Give a score enough decimals to be seen outside its limit."""
    metric = limit.metric
    outside = (n for n in range(metric.digits, 9) if not limit.low <= round(value, n) <= limit.high)
    return labelled(value, metric, next(outside, 9))
