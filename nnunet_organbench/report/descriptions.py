"""Descriptive analyses, each as computed sentences and tables. None of them is a verdict."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from nnunet_organbench.metrics.catalog import METRICS, Metric
from nnunet_organbench.report.parts import Block
from nnunet_organbench.report.tables import Cell, Table
from nnunet_organbench.stats import rankings
from nnunet_organbench.stats.cube import OVERALL
from nnunet_organbench.stats.results import Results
from nnunet_organbench.stats.summary import ranks
from nnunet_organbench.wording import EMPTY, count, decimal, heading, listing, score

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
    spread = pd.DataFrame({m.column: organ_spread(results, m) for m in metrics})
    widest = organ_spread(results, metrics[0])
    if len(widest) > 1:
        yield (
            f"The models' mean {metrics[0].label} spans most on {widest.index[0]} "
            f"({score(widest.iloc[0], metrics[0])}) and least on {widest.index[-1]} "
            f"({score(widest.iloc[-1], metrics[0])})."
        )
    if results.cube.has("hd95_mm"):
        means = results.by_organ("hd95_mm").loc[OVERALL]
        groups = [
            f"{listing(tier)} (up to {means[tier[-1]]:.2f} mm)" for tier in rankings.tiers(means)
        ]
        yield (
            f"Split wherever the next mean is over {rankings.TIER_STEP - 1:.0%} larger, overall "
            f"HD95 falls into {count(len(groups), 'tier')}: {'; '.join(groups)}. Tiers describe "
            "the means and are not tested."
        )
    places = [results.by_organ(m.column, "rank").drop(OVERALL) for m in metrics]
    tops = (1, 3) if len(results.cube.models) > 3 else (1,)
    yield Table(
        "top-counts",
        f"Top-1{' and top-3' * (3 in tops)} counts",
        "Organs on which the model's mean ranks that high. Ties count for each model. Not tested.",
        ["Model", *(f"{m.label} top {top}" for m in metrics for top in tops)],
        [
            [model, *(str((place[model] <= top).sum()) for place in places for top in tops)]
            for model in results.ranked_models
        ],
    )
    yield Table(
        "spread",
        "Spread per organ",
        "The difference between the best and the worst model's mean.",
        ["Organ", *map(heading, metrics)],
        [[o, *(score(spread.at[o, m.column], m) for m in metrics)] for o in widest.index],
        folded=True,
    )


def sensitivity(results: Results) -> Iterator[Block]:
    """Yield whether the ranking moves with the NSD tolerance or the missed-organ rule."""
    cube = results.cube
    sweep, rules = rankings.tolerance_means(cube), rankings.missed_rule_means(cube)
    if len(sweep) > 1:
        yield from _variants(results, sweep, METRICS["nsd"], "tolerance", "the NSD tolerance")
    if rules and cube.missed.any():
        yield from _variants(results, rules, METRICS["hd95_mm"], "missed", "the missed-organ rule")
    elif rules:
        yield "No model missed an organ, so the missed-organ rule moves nothing."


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
            f"{count(len(cube.organs), 'organ')}{': ' if len(organs) else ''}{listing(organs)}."
        )
    columns = [(means[:, -1], ranks(means[:, -1], metric)) for means in variants.values()]
    rows = {
        model: [Cell(score(mean[i], metric), f"rank {decimal(r[i], 0)}") for mean, r in columns]
        for i, model in enumerate(cube.models)
    }
    yield Table(
        f"sensitivity-{name}",
        f"Overall {heading(metric)} by {what}",
        "Means and their ranks. Not tested.",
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
        yield replace(_worst_cases(results, hd95, "worst-cases-hd95_mm"), folded=True)


def _worst_cases(results: Results, metric: Metric, name: str) -> Table:
    cube = results.cube
    values, merit = rankings.worst_cases(cube, metric)
    order = [cube.models.index(model) for model in results.ranked_models]
    rows = [
        [
            *(organ, cube.cases[c]),
            *("missed" if cube.missed[m, c, o] else score(values[m, c, o], metric) for m in order),
        ]
        for o, organ in enumerate(cube.organs)
        for c in np.argsort(merit[:, o], kind="stable")[:_WORST]
        if not np.isnan(merit[c, o])
    ]
    return Table(
        name,
        f"Each organ's worst cases on {metric.label}",
        f"{heading(metric)} on the cases with the worst mean over models, up to {_WORST} an organ. "
        "Where every model fails, check the reference.",
        ["Organ", "Case", *results.ranked_models],
        rows,
        labels=2,
    )


def subgroups(results: Results) -> Iterator[Table]:
    """Yield the overall means within each variable of the case table."""
    overall = results.subgroups[results.subgroups["organ"] == OVERALL]
    for number, (variable, table) in enumerate(overall.groupby("variable", sort=False), 1):
        cells = {
            (row.metric, row.level, row.model): Cell(
                score(row.mean, METRICS[row.metric]), f"n={row.n}"
            )
            for row in table.itertuples()
        }
        yield Table(
            f"subgroups-{number}",
            f"Overall scores by {variable}",
            "Not tested, and not adjusted: subgroups may differ in other ways, and in which organs "
            "they have. Each organ's means are in subgroups.csv.",
            ["Metric", str(variable), *results.ranked_models],
            [
                [heading(m), level, *(cells[m.column, level, x] for x in results.ranked_models)]
                for m in results.cube.headline
                for level in table["level"].unique()
            ],
            labels=2,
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
        "As given in the table of costs. Times compare only on one device.",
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


def agreement(cohorts: Mapping[str, Results]) -> Iterator[Block]:
    """Yield, for each pair of cohorts, how far they rank their common models alike."""
    for number, ((a, first), (b, second)) in enumerate(combinations(cohorts.items(), 2), 1):
        models = [model for model in first.ranked_models if model in second.cube.models]
        metrics = [metric for metric in first.cube.headline if metric in second.cube.headline]
        if not (models and metrics):
            yield f"{a} and {b} share no model or no metric, so their rankings are not compared."
            continue
        means = {m: [r.by_organ(m.column)[models] for r in (first, second)] for m in metrics}
        organs = [organ for organ in first.cube.organs if organ in second.cube.organs]
        rho = {
            organ: [
                decimal(rankings.correlation(x.loc[organ], y.loc[organ], "spearman"), 2)
                for x, y in means.values()
            ]
            for organ in [*organs, OVERALL]
        }
        columns = [(m, table.loc[OVERALL].to_numpy()) for m in metrics for table in means[m]]
        enough = len(models) >= rankings.MIN_MODELS
        values = listing(f"{r} on {m.label}" for m, r in zip(metrics, rho[OVERALL], strict=True))
        yield (
            f"Over {len(models)} models, Spearman's correlation between the {a} and {b} rankings "
            f"is {values}. 1 is the same order and 0 no relation."
            if enough
            else f"{a} and {b} share {count(len(models), 'model')}, too few for a correlation."
        )
        yield Table(
            f"agreement-{number}",
            f"Rankings on {a} and {b}",
            "Overall means, each over its own cohort's organs, and their ranks. Not tested.",
            ["Model", *(f"{heading(m)}, {name}" for m in metrics for name in (a, b))],
            [
                [
                    model,
                    *(
                        Cell(score(v[i], m), f"rank {decimal(ranks(v, m)[i], 0)}")
                        for m, v in columns
                    ),
                ]
                for i, model in enumerate(models)
            ],
        )
        if enough:
            yield Table(
                f"agreement-{number}-organ",
                f"Agreement of {a} and {b} by organ",
                "Spearman's correlation between the models' means in the two cohorts.",
                ["Organ", *(metric.label for metric in metrics)],
                [[organ, *row] for organ, row in rho.items()],
                folded=True,
            )
