"""The opening answer: for each organ and metric, who leads, and whom the test sets apart."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from nnunet_organbench.metrics.catalog import METRICS
from nnunet_organbench.report.parts import Row, difference_interval, summary_rows, verdict_rows
from nnunet_organbench.stats.cube import OVERALL
from nnunet_organbench.stats.results import Results
from nnunet_organbench.stats.verdicts import AHEAD, BEHIND, NOT_SEPARABLE, NOT_TESTED
from nnunet_organbench.stats.wilcoxon import fewest_cases
from nnunet_organbench.wording import count, listing, with_unit

_TASKS = {
    "radiotherapy": ("hd95_mm", "Radiotherapy: HD95 on the organs at risk"),
    "surgery": ("hd95_mm", "Surgery: HD95 on the organ in question"),
    "volumetry": ("dice", "Volumetry: Dice, then the cheapest model"),
}
_COSTS = {"seconds": "s a volume", "gflops": "GFLOPs", "parameters": "parameters"}


@dataclass(frozen=True)
class Answer:
    """One organ on one metric.

    Attributes:
        leaders: The models with the best mean.
        rivals: For each verdict but "behind", its models with the interval of their gap.
        beats_all: The test favours the leader over every other model.
        winner: The verdict on the overall winner, if that is not a leader here.
    """

    leaders: list[str]
    value: str
    counts: str
    rivals: dict[str, list[tuple[str, str]]]
    beats_all: bool
    too_few: bool
    winner: str | None


def counts(row: Row) -> str:
    """Word a mean's n with its missed and spurious organs, where there are any."""
    faults = [f"{row[kind]} {kind}" for kind in ("missed", "spurious") if row[kind]]
    return ", ".join([f"n={row['n']}", *faults])


def answers(results: Results) -> dict[tuple[str, str], Answer]:
    """Return the answer for each (organ, metric) with a score."""
    summary, winner = summary_rows(results), results.ranked_models[0]
    needed = fewest_cases(len(results.cube.models))
    found = {}
    for (organ, column), (best, *others) in verdict_rows(results).items():
        metric = METRICS[column]
        leaders = [row["model"] for row in (best, *others) if row["rank"] == 1]
        tested = [] if results.untested else others
        rivals = {
            verdict: [
                (row["model"], difference_interval(row, metric))
                for row in tested
                if row["verdict"] == verdict
            ]
            for verdict in (AHEAD, NOT_SEPARABLE, NOT_TESTED)
        }
        behind = sum(row["verdict"] == BEHIND for row in others)
        found[organ, column] = Answer(
            leaders=leaders,
            value=with_unit(best["mean"], metric),
            counts=counts(summary[best["model"], organ, column]),
            rivals={verdict: models for verdict, models in rivals.items() if models},
            beats_all=0 < behind == len(results.cube.models) - 1,
            too_few=bool(tested) and not behind and all((r["n"] or 0) < needed for r in tested),
            winner=next(
                (r["verdict"] for r in others if r["model"] == winner and winner not in leaders),
                None,
            ),
        )
    return found


def headline(results: Results, found: dict[tuple[str, str], Answer]) -> Iterator[str]:
    """Yield the sentences above the answer's table."""
    first, winner = results.cube.headline[0], results.ranked_models[0]
    best = found[OVERALL, first.column]
    if len(results.cube.models) == 1:
        yield f"{winner} has a mean {first.label} of {best.value} over all organs."
        return
    verb = "has" if len(best.leaders) == 1 else "share"
    sentences = [f"{listing(best.leaders)} {verb} the best mean {first.label}, {best.value}."]
    if best.beats_all:
        sentences.append(f"The all-pairs test favours {winner} over every other model.")
    if NOT_SEPARABLE in best.rivals:
        close = listing((f"{model} ({gap})" for model, gap in best.rivals[NOT_SEPARABLE]), 4)
        sentences.append(
            f"The test cannot separate {winner} from {close}; in brackets, the 95% interval of "
            "its lead."
        )
    if AHEAD in best.rivals:
        ahead = listing(model for model, _ in best.rivals[AHEAD])
        sentences.append(f"Case by case, however, the test favours {ahead} over {winner}.")
    yield " ".join(sentences)

    organs = {key: answer for key, answer in found.items() if key[0] != OVERALL}
    differing = [answer for answer in organs.values() if winner not in answer.leaders]
    text = (
        f"Organ by organ, {winner} has the best mean in {len(organs) - len(differing)} of "
        f"{count(len(organs), 'comparison')}."
    )
    beaten = [f"{o} ({METRICS[m].label})" for (o, m), a in organs.items() if a.winner == BEHIND]
    if beaten:
        text += f" Testing each on its own, {winner} is behind on {listing(beaten, 6)}."
    elif differing and not results.untested:
        text += f" The test puts {winner} behind in none of them."
    yield text
    if few := sum(answer.too_few for answer in organs.values()):
        models = len(results.cube.models)
        yield (
            f"With {models} models the test needs about {fewest_cases(models)} cases to separate "
            f"any pair; {few} of the comparisons had fewer."
        )


def chooser_data(results: Results, costs: pd.DataFrame | None) -> dict[str, Any] | None:
    """Return what `chooser.js` needs, as lists so that no name is ever a key."""
    cube, models = results.cube, results.ranked_models
    tasks = [
        {"id": name, "metric": column, "label": label}
        for name, (column, label) in _TASKS.items()
        if cube.has(column)
    ]
    if len(models) < 2 or not tasks:
        return None
    verdicts = results.verdicts.set_index(["metric", "organ", "model"])["verdict"].to_dict()
    metrics = {}
    for column in dict.fromkeys(task["metric"] for task in tasks):
        metrics[column] = {
            "label": METRICS[column].label,
            "unit": METRICS[column].unit,
            "sign": -1 if METRICS[column].higher_is_better else 1,
            "mean": _lists(results.by_organ(column)),
            "missed": _lists(results.by_organ(column, "missed")),
            "behind": [
                [verdicts.get((column, o, m)) == BEHIND for m in models] for o in cube.organs
            ],
        }
    return {
        "models": models,
        "organs": cube.organs,
        "tasks": tasks,
        "metrics": metrics,
        "tested": not results.untested,
        "cost": None if costs is None else _cost(costs.reindex(models)),
    }


def _cost(costs: pd.DataFrame) -> dict[str, Any] | None:
    """Choose a cost that every model has; times from different devices are not comparable."""
    if "device" in costs and costs["device"].nunique() > 1:
        costs = costs.drop(columns="seconds", errors="ignore")
    for column, unit in _COSTS.items():
        if column in costs and costs[column].notna().all():
            return {"unit": unit, "values": costs[column].tolist()}
    return None


def _lists(table: pd.DataFrame) -> list[list[float | None]]:
    return [[None if pd.isna(v) else float(v) for v in row] for row in table.to_numpy()[:-1]]
