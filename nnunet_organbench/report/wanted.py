"""Which pictures of label maps the report has: their cases, organs, models and words."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pandas as pd

from nnunet_organbench.metrics.catalog import LESIONS, METRICS, Metric
from nnunet_organbench.report.parts import labelled
from nnunet_organbench.stats import missing
from nnunet_organbench.stats.acceptance import Acceptance
from nnunet_organbench.stats.rankings import worst_cases
from nnunet_organbench.stats.results import Results
from nnunet_organbench.stats.summary import sign
from nnunet_organbench.wording import listing

MAX_ORGANS = MAX_MODELS = 20
MAX_FAILING, _FAILING_MODELS = 30, 6
FAILING = "failing-"  # how the names of the failing cases' pictures start
# Up to so many models are all shown in every picture. Each costs the reading of a file.
FEW_MODELS = 3
_KEY = "Blue outline: reference. Orange: prediction. The patient's right is on the left"


@dataclass(frozen=True, eq=False)
class Wanted:
    """A picture of one organ in one case: its error on `metric`, or without one its best case.

    Attributes:
        labels: The lines above each model that is shown.
        cropped: The metric counts only the reference's slices.
    """

    name: str
    title: str
    caption: str
    case: str
    organ: str
    metric: Metric | None
    labels: dict[str, list[str]]
    cropped: bool = False


def wanted_pictures(results: Results, judged: Acceptance | None) -> Iterator[Wanted]:
    """Yield any failing cases, the hard organs' worst cases, and the best case of the hardest."""
    cube = results.cube
    cropped = {*compress(cube.organs, ~np.isnan(cube.values("dice_uncropped")).all(axis=(0, 1, 2)))}
    for each in (*(_failing(results, judged) if judged else ()), *_choose(results)):
        whole = each.metric and each.metric.column.startswith(("extent_", "dice_uncropped"))
        is_cropped = each.organ in cropped and not whole
        caption = each.caption + " Only the slices that the reference has are scored." * is_cropped
        caption += " This is each model's first seed." * results.design.seeds
        yield replace(each, caption=caption, cropped=is_cropped)


def is_far(metric: Metric) -> bool:
    """Whether a metric goes by how far away an error is, and not by how large it is."""
    return metric.group == LESIONS or (metric.unit == "mm" and metric.column != "apl_mm")


def _failing(results: Results, judged: Acceptance) -> Iterator[Wanted]:
    """Take the organs in turn. Of each, first the cases that most models fail, then the hardest."""
    cube, first = results.cube, results.cube.headline[0]
    merit = pd.DataFrame(worst_cases(cube, first)[1], cube.cases, cube.organs).unstack()
    groups = judged.failures.groupby(["organ", "case"], sort=False)
    ranked = groups["model"].nunique().to_frame()
    ranked["merit"] = merit.reindex(ranked.index)
    ranked = ranked.sort_values(["model", "merit"], ascending=[False, True], na_position="first")
    turns = ranked.groupby(level=0).cumcount().sort_values(kind="stable")
    for number, (organ, case) in enumerate(turns.index[:MAX_FAILING], 1):
        rows, place = (
            groups.get_group((organ, case)),
            (cube.cases.index(case), cube.organs.index(organ)),
        )
        reasons = {*rows["reason"]}
        broken = [limit.metric for limit in judged.applied[organ] if limit.metric.column in reasons]
        scores = {k: cube.values(k.column)[:, 0, *place] for k in [first, *broken][:4]}
        failing = [model for model in results.ranked_models[::-1] if model in {*rows["model"]}]
        labels = {
            model: [model, _scores({k: v[m] for k, v in scores.items()}, cube.missed[m, 0, *place])]
            for model in failing[:_FAILING_MODELS]
            for m in [cube.models.index(model)]
        }
        metric = next(filter(is_far, broken), first)
        title = f"{organ} in {case}: {listing(failing, 3)} fail{'s' * (len(failing) == 1)}"
        yield Wanted(f"{FAILING}{number}", title, _through(metric), case, organ, metric, labels)


def _through(metric: Metric) -> str:
    return (
        f"Three planes through the {'furthest' if is_far(metric) else 'largest'} error, which has "
        f"a ring. {_KEY}. In the sagittal plane, the front is on the left. A dotted outline is the "
        "reference in other slices."
    )


def _scores(scores: dict[Metric, float], is_missed: bool) -> str:
    each = (labelled(value, metric) for metric, value in scores.items())
    return "missed" if is_missed else ", ".join(w.replace(" ", "\N{NO-BREAK SPACE}") for w in each)


def _choose(results: Results) -> Iterator[Wanted]:
    cube = results.cube
    first, hd95 = cube.headline[0], METRICS["hd95_mm"]
    metrics = [*dict.fromkeys([first, *(m for m in cube.headline if m == hd95)])]
    scores = {metric: cube.reference_values(metric.column)[:, 0] for metric in metrics}
    missed, merit = cube.missed[:, 0], worst_cases(cube, first)[1]
    organs = [o for o in np.argsort(missing.mean(merit, 0)) if not np.isnan(merit[:, o]).all()]

    def labels(models: np.ndarray, case: int, organ: int) -> dict[str, list[str]]:
        lines = {}
        for m in models[:MAX_MODELS]:
            own = {metric: values[m, case, organ] for metric, values in scores.items()}
            lines[cube.models[m]] = [cube.models[m], _scores(own, missed[m, case, organ])]
        return lines

    for o in organs[:MAX_ORGANS]:
        slug = re.sub(r"[^a-z0-9]+", "-", cube.organs[o].lower())[:40].strip("-")
        for metric in metrics:
            worse = sign(metric) * scores[metric][..., o]
            if metric != first:  # a miss has no surface, and the first picture shows one
                worse = np.where(missed[..., o], np.nan, worse)
            if np.isnan(worse).all():
                continue
            case = int(np.nanargmin(np.fmin.reduce(worse, axis=0)))
            models = np.argsort(worse[:, case], kind="stable")
            everyone = len(models) <= FEW_MODELS or (o, metric) == (organs[0], first)
            name = f"worst-{o + 1}-{slug}".strip("-") + f"-{metric.column}" * (metric != first)
            shown = labels(models if everyone else models[:1], case, o)
            title = f"Worst {metric.label} of {cube.organs[o]}: {cube.cases[case]}"
            caption = f"The worst score of any model. {_through(metric)}"
            yield Wanted(name, title, caption, cube.cases[case], cube.organs[o], metric, shown)
    for o in organs[:1]:
        case = int(np.nanargmax(merit[:, o]))
        models = np.array([cube.models.index(model) for model in results.ranked_models])
        title = f"Best case of {cube.organs[o]}: {cube.cases[case]}"
        caption = (
            "The organ's largest axial slice, under each model. Errors in other slices are not "
            f"seen here, but they are in the scores. {_KEY}."
        )
        shown = labels(models, case, o)
        yield Wanted("best", title, caption, cube.cases[case], cube.organs[o], None, shown)
