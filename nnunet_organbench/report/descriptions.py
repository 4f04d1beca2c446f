"""Descriptive analyses, each as computed sentences and tables. None of them is a verdict."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from nnunet_organbench.metrics.catalog import METRICS, Metric
from nnunet_organbench.metrics.wording import gap, heading, score
from nnunet_organbench.report.parts import Block, shown_organs
from nnunet_organbench.report.tables import Cell, Table
from nnunet_organbench.stats import rankings
from nnunet_organbench.stats.assessed import Assessed
from nnunet_organbench.stats.cube import OVERALL, ScoreCube
from nnunet_organbench.stats.results import Results
from nnunet_organbench.stats.summary import ranks
from nnunet_organbench.wording import EMPTY, count, decimal, listing

_WORST = 3
_COST_COLUMNS = {
    "parameters": ("Parameters (M)", 1e-6, 2),
    "gflops": ("GFLOPs", 1, 1),
    "seconds": ("Time (s)", 1, 2),
    "peak_memory_gb": ("Peak memory (GB)", 1, 1),
}


def organ_spread(results: Results, metric: Metric) -> pd.Series:
    """Return each organ's range of model means, widest first."""
    means = results.by_organ(metric.column).drop(OVERALL)
    return (means.max(axis=1) - means.min(axis=1)).dropna().sort_values(ascending=False)


def differences(results: Results) -> Iterator[Block]:
    """Yield the spread per organ, the top-1 and top-3 counts and the HD95 tiers."""
    metrics = results.cube.headline
    spread = {
        metric: {
            organ: gap(row.max(), row.min(), metric)
            for organ, row in results.by_organ(metric.column).loc[shown_organs(results)].iterrows()
        }
        for metric in metrics
    }
    first = spread[metrics[0]]
    widest = [organ for organ in organ_spread(results, metrics[0]).index if organ in first]
    if len(widest) > 1:
        yield (
            f"The models' mean {metrics[0].label} differs most on {widest[0]} "
            f"({first[widest[0]]}) and least on {widest[-1]} ({first[widest[-1]]})."
        )
    if results.cube.has_metric("hd95_mm"):
        means = results.by_organ("hd95_mm").loc[OVERALL]
        groups = [
            f"{listing(tier)} (up to {means[tier[-1]]:.2f} mm)" for tier in rankings.tiers(means)
        ]
        yield (
            f"By overall HD95, the models form {count(len(groups), 'tier')}: {'; '.join(groups)}. "
            f"A new tier starts where the next mean is over {rankings.TIER_STEP - 1:.0%} larger. "
            "Tiers describe the means, and are not tested."
        )
    places = [results.by_organ(m.column, "rank").drop(OVERALL) for m in metrics]
    tops = (1, 3) if len(results.cube.models) > 3 else (1,)
    yield Table(
        "top-counts",
        f"Top-1{' and top-3' * (3 in tops)} counts",
        "The number of organs on which the model has the best mean"
        f"{', or one of the best three' * (3 in tops)}. "
        "Ties for the last such place are counted separately. This is not tested.",
        ["Model", *(f"{m.label} top {top}" for m in metrics for top in tops)],
        [
            [model, *(_top_count(place, model, top) for place in places for top in tops)]
            for model in results.ranked_models
        ],
    )
    yield Table(
        "spread",
        "Spread per organ",
        "The difference between the best and the worst model's mean.",
        ["Organ", *map(heading, metrics)],
        [[organ, *(spread[metric][organ] for metric in metrics)] for organ in widest],
        folded=True,
    )


def _top_count(places: pd.DataFrame, model: str, top: int) -> Cell:
    place = places.astype(float)
    reached = place[model] <= top
    tied = reached & (place.le(place[model], axis=0).sum(axis=1) > top)
    return Cell(str((reached & ~tied).sum()), f"and {tied.sum()} tied" if tied.any() else "")


def sensitivity(results: Results) -> Iterator[Block]:
    """Yield whether the ranking moves with the NSD tolerance or the missed-organ rule."""
    cube = results.cube
    sweep, rules = rankings.tolerance_means(cube), rankings.missed_rule_means(cube)
    if len(sweep) > 1:
        yield from _variants(results, sweep, METRICS["nsd"], "tolerance", "the NSD tolerance")
    if rules and cube.missed.any():
        yield from _variants(results, rules, METRICS["hd95_mm"], "missed", "the missed-organ rule")
    elif rules:
        yield "No model missed an organ, so the rule for missed organs changes nothing."


def _variants(
    results: Results, variants: dict[str, np.ndarray], metric: Metric, name: str, what: str
) -> Iterator[Block]:
    cube = results.cube
    order, leader = rankings.moved(variants, metric)
    overall = "The overall leader changes" if leader[-1] else "The overall order does not change"
    if order[-1] and not leader[-1]:
        overall = "The overall leader stays, but the order behind it changes"
    organs = np.array(cube.organs)[leader[:-1]]
    if len(cube.models) > 1:
        yield (
            f"{overall} with {what} ({metric.label}). The leader changes for {len(organs)} of "
            f"{count(cube.counts[2], 'organ')}{': ' if len(organs) else ''}{listing(organs)}."
        )
    columns = [(means[:, -1], ranks(means[:, -1], metric)) for means in variants.values()]
    rows = {
        model: [Cell(score(mean[i], metric), f"rank {decimal(r[i], 0)}") for mean, r in columns]
        for i, model in enumerate(cube.models)
    }
    yield Table(
        f"sensitivity-{name}",
        f"Overall {heading(metric)} by {what}",
        "Means and their ranks. They are not tested.",
        ["Model", *variants],
        [[model, *rows[model]] for model in results.ranked_models],
    )


def worst_cases(results: Results) -> Iterator[Table]:
    """Yield each organ's hardest cases with every model's score on them.

    A stray island hardly moves Dice, so the worst cases on HD95 are often others.
    """
    first, *others = results.cube.headline
    yield _worst_cases(results, first, "worst-cases")
    if (hd95 := METRICS["hd95_mm"]) in others:
        yield _worst_cases(results, hd95, "worst-cases-hd95_mm")


def _worst_cases(results: Results, metric: Metric, name: str) -> Table:
    cube = results.cube
    values, merit = rankings.worst_cases(cube, metric)
    order = [cube.models.index(model) for model in results.ranked_models]
    missed, shown = cube.missed.sum(axis=1) == cube.seeds[:, None, None], set(shown_organs(results))
    rows = [
        [
            *(organ, cube.cases[c]),
            *("missed" if missed[m, c, o] else score(values[m, c, o], metric) for m in order),
        ]
        for o, organ in enumerate(cube.organs)
        for c in np.argsort(merit[:, o], kind="stable")[:_WORST]
        if organ in shown and not np.isnan(merit[c, o])
    ]
    return Table(
        name,
        f"Each organ's worst cases on {metric.label}",
        f"{heading(metric)} on each organ's {_WORST} cases with the worst mean over the models. "
        "Where every model fails, check the reference.",
        ["Organ", "Case", *results.ranked_models],
        rows,
        labels=2,
        by_model=True,
        folded=True,
    )


def false_positives(results: Results) -> Iterator[Table]:
    """Yield how often each model predicted an organ that no reference has."""
    if len(table := results.false_positives):
        yield Table(
            "false-positives",
            "False positives: organs that no reference has",
            "The number of predictions that have the organ. It is in no mean, rank or shortlist.",
            ["Organ", *table],
            [[str(organ), *map(str, row)] for organ, row in table.iterrows()],
            by_model=True,
        )


def optimistic(results: Assessed) -> Iterator[Table]:
    """Yield the means of the models that were chosen on these very cases."""
    if results.optimistic.empty:
        return
    cube = ScoreCube(results.optimistic)
    metrics = [metric for metric in results.cube.headline if cube.has(metric.column)]
    means = {metric: cube.means(cube.values(metric.column)) for metric in metrics}
    places = {organ: place for place, organ in enumerate([*cube.organs, OVERALL])}
    yield Table(
        "optimistic",
        "Optimistic scores: models that were chosen on these cases",
        "These means are likely too good, because the same cases chose the models. So they get no "
        "rank and no verdict here. Judge these models on another cohort.",
        ["Organ", "Model", *(f"{heading(metric)}, optimistic" for metric in metrics)],
        [
            [organ, model, *(score(means[k][m, places[organ]], k) for k in metrics)]
            for organ in [OVERALL, *shown_organs(results)]
            for m, model in enumerate(cube.models)
            if organ in places
        ],
        labels=2,
    )


def subgroups(results: Results) -> Iterator[Table]:
    """Yield the overall means within each variable of the case table."""
    overall = results.subgroups[results.subgroups["organ"] == OVERALL]
    for number, (variable, table) in enumerate(overall.groupby("variable", sort=False), 1):
        cells = {
            (row.metric, row.level, row.model): Cell(
                score(row.mean, results.cube.catalog[row.metric]), f"n={row.n}"
            )
            for row in table.itertuples()
        }
        yield Table(
            f"subgroups-{number}",
            f"Overall scores by {variable}",
            "This is not tested. The subgroups may also differ in other ways, such as which organs "
            "they have. Each organ's means are in subgroups.csv.",
            ["Metric", str(variable), *results.ranked_models],
            [
                [heading(m), level, *(cells[m.column, level, x] for x in results.ranked_models)]
                for m in results.cube.headline
                for level in table["level"].unique()
            ],
            labels=2,
            by_model=True,
            folded=number > 2,
        )


def efficiency(results: Results, costs: pd.DataFrame) -> Iterator[Block]:
    """Yield the table of costs, and how size goes with the first metric."""
    costs = costs.reindex(results.ranked_models)
    metric = results.cube.headline[0]
    means = results.by_organ(metric.column).loc[OVERALL]
    if "parameters" in costs:
        pearson, spearman = rankings.size_correlations(means, costs["parameters"])
        if not np.isnan(pearson):
            yield (
                f"Over {count(costs['parameters'].count(), 'model')}, mean {metric.label} and log "
                f"parameters have a Pearson correlation of {decimal(pearson, 2)} (Spearman "
                f"{decimal(spearman, 2)})."
            )
    words = costs.filter(["device"]).fillna(EMPTY)
    shown = {name: form for name, form in _COST_COLUMNS.items() if name in costs}
    yield Table(
        "efficiency",
        "Models and their costs",
        "As given in the table of costs. Compare times only if they are from one device.",
        ["Model", *map(str.title, words), *(form[0] for form in shown.values()), heading(metric)],
        [
            [
                *(model, *words.loc[model]),
                *(
                    decimal(costs.at[model, n] * unit, digits)
                    for n, (_, unit, digits) in shown.items()
                ),
                score(means[model], metric),
            ]
            for model in costs.index
        ],
        labels=1 + len(words.columns),
    )
