"""The opening answer: who leads, and whom the test sets apart."""

from collections.abc import Iterator

from nnunet_organbench.metrics.catalog import Metric
from nnunet_organbench.metrics.wording import gap, gap_interval, heading, score, with_unit
from nnunet_organbench.report.parts import Row, named_test, shown_organs
from nnunet_organbench.report.tables import Cell, Table
from nnunet_organbench.stats.cube import OVERALL
from nnunet_organbench.stats.results import Results
from nnunet_organbench.stats.verdicts import AHEAD, BEHIND, NOT_SEPARABLE, NOT_TESTED, WITHIN
from nnunet_organbench.wording import EMPTY, count, listing

_NAMED = 3  # names in a sentence; the rest are counted


def headline(results: Results) -> Iterator[str]:
    """Yield the paragraphs above the map."""
    metric, verdicts = results.cube.headline[0], results.verdict_rows
    rows = verdicts[OVERALL, metric.column]
    if len(results.cube.models) == 1:
        mean = with_unit(rows[0]["mean"], metric)
        yield f"{rows[0]['model']} has a mean {metric.label} of {mean} over all organs."
        return
    yield " ".join(_overall(results, rows, metric))
    by_organ = {key: rows for key, rows in verdicts.items() if key[0] != OVERALL}
    yield " ".join(_by_organ(results, by_organ))


def _overall(results: Results, rows: list[Row], metric: Metric) -> Iterator[str]:
    best, *others = rows
    leaders = [row["model"] for row in rows if row["rank"] == 1]
    verb = "has" if len(leaders) == 1 else "share"
    mean = with_unit(best["mean"], metric)
    yield f"{listing(leaders, _NAMED)} {verb} the best mean {metric.label}, {mean}."
    if second := next((row for row in others if row["rank"] > 1), None):
        interval = gap_interval(second["ci_low"], second["ci_high"], metric)
        yield (
            f"Next is {second['model']} with {with_unit(second['mean'], metric)}, a gap of "
            f"{gap(best['mean'], second['mean'], metric)}"
            + ("." if interval == EMPTY else f" (95% interval {interval}).")
        )
    if results.untested:
        return
    test, name = f"The {results.design.test}", best["model"]
    if close := _with(others, NOT_SEPARABLE):
        yield f"{test} cannot separate {name} from {listing(close, _NAMED)}."
        test, name = "The test", "it"
    if behind := _with(others, BEHIND):
        every = len(behind) == len(results.cube.models) - 1
        whom = "every other model" if every else count(len(behind), "model")
        yield f"{test} favours {name} over {whom}."
        test, name = "The test", "it"
    if ahead := _with(others, AHEAD):
        yield f"{test} favours {listing(ahead, _NAMED)} over {name}, despite a worse mean."
    if untested := _with(others, NOT_TESTED):
        yield f"{best['model']} could not be tested against {listing(untested, _NAMED)}."
    if best["margin"] > 0:
        within = listing(_with(others, WITHIN, "margin_verdict"), _NAMED) or "no other model"
        margin = f"{best['margin']:g} {metric.unit}".strip()
        yield f"Shown to be within the margin of {margin}: {within}."


def _by_organ(results: Results, verdicts: dict[tuple[str, str], list[Row]]) -> Iterator[str]:
    winner = results.ranked_models[0]
    leaders = [[row["model"] for row in rows if row["rank"] == 1] for rows in verdicts.values()]
    alone = sum(names == [winner] for names in leaders)
    tied = sum(winner in names for names in leaders) - alone
    yield (
        f"By organ and metric, {winner} has the best mean in {alone} of "
        f"{count(len(verdicts), 'comparison')}{f', and is tied for it in {tied}' if tied else ''}."
    )
    if results.untested:
        return
    if beaten := [
        f"{organ} ({results.cube.catalog[metric].label})"
        for (organ, metric), rows in verdicts.items()
        if winner in _with(rows, BEHIND)
    ]:
        yield f"It is behind on {listing(beaten, _NAMED)}."
    elif alone + tied < len(verdicts):
        yield "The test puts it behind in none of them."
    if few := sum(too_few(results, rows) for rows in verdicts.values()):
        yield (
            f"The test needs {results.design.fewest_cases(len(results.cube.models))} cases to "
            f"separate any of these models; {few} of the comparisons had fewer."
        )


def too_few(results: Results, rows: list[Row]) -> bool:
    """Whether an organ's verdicts rest on too few cases for the test to separate anything."""
    needed = results.design.fewest_cases(len(results.cube.models))
    return len(rows) > 1 and all((r["n"] or 0) < needed and r["verdict"] != BEHIND for r in rows)


def _with(rows: list[Row], verdict: str, column: str = "verdict") -> list[str]:
    return [row["model"] for row in rows if row[column] == verdict]


def leaders(results: Results) -> Iterator[Table]:
    """Yield each organ's leader on every headline metric, side by side."""
    if len(results.cube.models) == 1:
        return
    verdicts, metrics = results.verdict_rows, results.cube.headline
    yield Table(
        "leaders",
        "Each organ's leader on every metric",
        "The best mean." + ("" if results.untested else f" Verdicts: {named_test(results)}."),
        ["Organ", *map(heading, metrics)],
        [
            [organ, *(_leader(results, verdicts.get((organ, m.column)), m) for m in metrics)]
            for organ in [OVERALL, *shown_organs(results)]
        ],
        folded=True,
    )


def _leader(results: Results, rows: list[Row] | None, metric: Metric) -> Cell:
    if not rows:
        return Cell(EMPTY, "no score")
    names = listing((row["model"] for row in rows if row["rank"] == 1), _NAMED)
    rivals = [
        f"{verdict}: {listing(models, _NAMED)}"
        for verdict in (AHEAD, NOT_SEPARABLE, NOT_TESTED)
        if (models := _with(rows, verdict))
    ]
    if results.untested or len(rows) == 1:
        rivals = [""]
    elif too_few(results, rows):
        rivals = ["too few cases to separate"]
    detail = "; ".join(rivals or ["beats every other model that has a score"])
    return Cell(f"{score(rows[0]['mean'], metric)} {names}", detail)
