"""Each model against the spread between people who drew the same cases."""

from collections.abc import Iterator

import numpy as np

from nnunet_organbench.metrics.catalog import Metric
from nnunet_organbench.metrics.wording import heading, score
from nnunet_organbench.report.charts import BOX_KEY, boxes
from nnunet_organbench.report.panels import Chart
from nnunet_organbench.report.parts import Block, shown_organs
from nnunet_organbench.report.tables import Cell, Table
from nnunet_organbench.stats import missing
from nnunet_organbench.stats.assessed import Assessed
from nnunet_organbench.stats.observers import SHARE, Spread, spreads
from nnunet_organbench.wording import count, listing

_PEOPLE = "Between people"


def observer_section(results: Assessed) -> Iterator[Block]:
    """Yield a chart and a table for each headline metric."""
    if (table := results.observers).empty:
        return
    yield (
        f"Other people also drew {count(table['case'].nunique(), 'case')}: "
        f"{listing(table['observer'].unique())}. "
        "Each was scored against the reference and against the other observers. The models are "
        "shown on those cases only, against the reference. Nothing here is tested."
    )
    shown = shown_organs(results)
    for place, metric in enumerate(results.cube.headline):
        found = spreads(results.cube, table, metric)
        if found := {organ: found[organ] for organ in shown if organ in found}:
            yield _chart(results, metric, found, folded=place > 0)
            yield _table(results, metric, found, folded=place > 0)


def _chart(results: Assessed, metric: Metric, found: dict[str, Spread], *, folded: bool) -> Chart:
    order = [results.cube.models.index(model) for model in results.ranked_models]
    panels = []
    for organ, spread in found.items():
        values = np.full((1 + len(order), len(spread.people)), np.nan)
        values[0], values[1:, : spread.models.shape[1]] = spread.people, spread.models[order]
        names = [_PEOPLE, *results.ranked_models]
        panels.append(boxes(organ, values, names, metric, [spread.bound]))
    return Chart(
        f"observers-{metric.column}",
        f"{heading(metric)}: people and models",
        f"The dashed line is the score that {SHARE:.0%} of the people's scores reach. The box "
        "holds the middle half of the scores, and its line is the median. At the right: the worst.",
        panels,
        BOX_KEY,
        folded,
    )


def _table(results: Assessed, metric: Metric, found: dict[str, Spread], *, folded: bool) -> Table:
    order = [results.cube.models.index(model) for model in results.ranked_models]
    rows: list[list[Cell | str]] = []
    for organ, spread in found.items():
        means, cases = missing.mean(spread.models, 1), spread.models.shape[1]
        bound = f"n={len(spread.people)}, bound {score(spread.bound, metric)}"
        cells = (
            Cell(score(means[m], metric), f"{spread.within[m]} of {cases} within") for m in order
        )
        rows.append([organ, Cell(score(spread.people.mean(), metric), bound), *cells])
    return Table(
        f"observers-table-{metric.column}",
        f"Mean {heading(metric)} of people and models",
        f"The bound is the score that {SHARE:.0%} of the people's scores reach. Under a model's "
        "mean is the number of cases in which it is within that bound.",
        ["Organ", _PEOPLE, *results.ranked_models],
        rows,
        folded=folded,
        style="tight",
    )
