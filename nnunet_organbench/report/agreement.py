"""How far two cohorts rank their models alike."""

from collections.abc import Iterator, Mapping
from itertools import combinations

import pandas as pd

from nnunet_organbench.metrics.wording import heading, score
from nnunet_organbench.report.parts import Block, context
from nnunet_organbench.report.tables import Cell, Table
from nnunet_organbench.stats import rankings
from nnunet_organbench.stats.cohorts import shared_models, shared_organs
from nnunet_organbench.stats.cube import OVERALL
from nnunet_organbench.stats.results import Results
from nnunet_organbench.wording import count, decimal, listing


def agreement(cohorts: Mapping[str, Results]) -> Iterator[Block]:
    """Yield, for each pair of cohorts, how far they rank their common models alike."""
    for number, pair in enumerate(combinations(cohorts.items(), 2), 1):
        yield from _pair(dict(pair), f"agreement-{number}")


def _pair(pair: dict[str, Results], name: str) -> Iterator[Block]:
    (a, first), (b, second) = pair.items()
    models, organs = shared_models(first, second), shared_organs(first, second)
    metrics = [metric for metric in first.cube.headline if metric in second.cube.headline]
    if not (models and metrics):
        yield f"{a} and {b} share no model or no metric, so their rankings are not compared."
        return

    def both(metric: str, column: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return a column of each cohort's summary, under the first's names for the models."""
        theirs = second.by_organ(metric, column)[list(models.values())]
        return first.by_organ(metric, column)[list(models)], theirs.set_axis(list(models), axis=1)

    means = {metric: both(metric.column, "mean") for metric in metrics}
    rho = {
        organ: [
            decimal(rankings.correlation(x.loc[organ], y.loc[other], "spearman"), 2)
            for x, y in means.values()
        ]
        for organ, other in (organs | {OVERALL: OVERALL}).items()
    }
    enough = len(models) >= rankings.MIN_MODELS
    values = listing(f"{r} on {m.label}" for m, r in zip(metrics, rho[OVERALL], strict=True))
    yield (
        f"Over {len(models)} models, Spearman's correlation between the {a} and {b} rankings is "
        f"{values}. 1 means the same order, and 0 means no relation."
        if enough
        else f"{a} and {b} share {count(len(models), 'model')}, too few for a correlation."
    )
    if differences := " ".join(_differences(pair, models, organs)):
        yield differences
    columns = [
        [
            Cell(score(value, metric), f"rank {decimal(rank, 0)} of {len(results.cube.models)}")
            for value, rank in zip(mean.loc[OVERALL], ranks.astype(float).loc[OVERALL], strict=True)
        ]
        for metric in metrics
        for mean, ranks, results in zip(
            means[metric], both(metric.column, "rank"), pair.values(), strict=True
        )
    ]
    labels = " ".join(metric.label for metric in metrics)
    cohorts = " ".join(context(results, cohort, labels) for cohort, results in pair.items())
    yield Table(
        name,
        f"Rankings on {a} and {b}",
        "Each overall mean is over its own cohort's organs. Each rank is among all the models of "
        "that cohort. They are not tested.",
        ["Model", *(f"{heading(metric)}, {cohort}" for metric in metrics for cohort in pair)],
        [[model, *cells] for model, *cells in zip(models, *columns, strict=True)],
        context=cohorts,
    )
    if enough:
        yield Table(
            f"{name}-organ",
            f"Agreement of {a} and {b} by organ",
            "Spearman's correlation between the models' means in the two cohorts.",
            ["Organ", *(metric.label for metric in metrics)],
            [[organ, *row] for organ, row in rho.items()],
            folded=True,
            context=cohorts,
        )


def _differences(
    pair: dict[str, Results], models: dict[str, str], organs: dict[str, str]
) -> Iterator[str]:
    """Say which names were taken as one, and what only one cohort has."""
    if spelled := [f"{x} = {y}" for x, y in [*models.items(), *organs.items()] if x != y]:
        yield f"These names were matched: {listing(spelled)}."
    matched = ({*models}, {*organs}), ({*models.values()}, {*organs.values()})
    for (cohort, results), shared in zip(pair.items(), matched, strict=True):
        own = results.ranked_models, results.cube.scored_organs
        for noun, names, common in zip(("model", "organ"), own, shared, strict=True):
            if alone := [name for name in names if name not in common]:
                yield f"Only {cohort} has {count(len(alone), noun)}: {listing(alone)}."
    rules = {cohort: results.scores.settings.get("spurious") for cohort, results in pair.items()}
    if {*rules.values()} == {"zero", "exclude"}:
        zero, exclude = sorted(rules, key=lambda cohort: rules[cohort] == "exclude")
        yield f"A spurious organ scores 0 in {zero}, and is left out in {exclude}."
