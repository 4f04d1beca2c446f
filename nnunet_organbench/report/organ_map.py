"""The map of organs by models: who leads, who is behind, and by how much."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnunet_organbench.metrics.catalog import Metric
from nnunet_organbench.metrics.wording import gap, gap_interval, heading, score
from nnunet_organbench.report.panels import Chart, Line, Mark, Panel
from nnunet_organbench.report.parts import Row, counts, named_test, organs_with, p_value
from nnunet_organbench.report.tables import Cell, Table
from nnunet_organbench.stats.results import Results
from nnunet_organbench.stats.verdicts import AHEAD, BEHIND, NOT_SEPARABLE, NOT_TESTED, WITHIN
from nnunet_organbench.wording import EMPTY

_SIGNS = {BEHIND: "▼", NOT_SEPARABLE: "○", AHEAD: "△"}
_ROUND_STEPS = np.outer(10.0 ** np.arange(-3, 4), (1, 2, 5)).ravel()


@dataclass(frozen=True)
class OrganMap:
    """One metric's map: a table of coloured cells on the page, and a chart in a file."""

    metric: Metric
    table: Table
    key: list[tuple[str, str]]

    @property
    def name(self) -> str:
        """The name of its files."""
        return self.table.name

    @property
    def chart(self) -> Chart:
        """The map as a figure."""
        models = self.table.header[1:]
        lines = [
            Line(
                organ.text,
                [
                    Mark(c + 0.02, c + 0.98, 28, cell.tone, f"{cell.text}\n{cell.detail}")
                    for c, cell in enumerate(cells)
                    if cell.tone
                ],
            )
            for organ, *cells in self.table.cells
        ]
        ticks = [(c + 0.5, model) for c, model in enumerate(models)]
        panel = Panel("", lines, (0, len(models)), ticks, (), 64 * len(models), 30, True)
        table = self.table
        return Chart(
            table.name, table.title, table.caption, [panel], self.key, context=table.context
        )

    @cached_property
    def files(self) -> dict[str, bytes]:
        """The contents of its files, by their endings."""
        return {**self.chart.files, "csv": self.table.csv()}


def organ_map(
    results: Results, metric: Metric, organs: Sequence[str], context: str = ""
) -> OrganMap:
    """Give each organ and model its mean, its gap to the leader and its verdict."""
    verdicts, organs = results.verdict_rows, organs_with(results, metric, organs)
    groups = {organ: verdicts.get((organ, metric.column), []) for organ in organs}
    others = [row for rows in groups.values() for row in rows if row["rank"] > 1]
    steps = _steps([row["mean_difference"] for row in others])
    lines: list[list[Cell | str]] = []
    for organ, rows in groups.items():
        cells = {row["model"]: _cell(results, row, metric, steps) for row in rows}
        lines.append([organ, *(cells.get(model, Cell(EMPTY)) for model in results.ranked_models)])
    better = "Higher" if metric.higher_is_better else "Lower"
    caption = f"{better} is better. Each cell has the mean and, under it, the gap to the best mean."
    if not results.untested:
        caption += (
            f" The verdicts come from the {named_test(results)}. They are not corrected across "
            "organs, so a few may be due to chance."
        )
    title = f"{heading(metric)}: who leads on each organ"
    header = ["Organ", *results.ranked_models]
    name = f"map-{metric.column}"
    table = Table(name, title, caption, header, lines, by_model=True, context=context)
    return OrganMap(metric, table, _key(table, steps))


def _steps(gaps: list[float]) -> np.ndarray:
    """Choose three round gaps at which the shade deepens, so that few gaps exceed the last."""
    last = np.searchsorted(_ROUND_STEPS, np.quantile(gaps or [0], 0.85)).clip(3)
    return _ROUND_STEPS[last - 3 : last]


def _cell(results: Results, row: Row, metric: Metric, steps: np.ndarray) -> Cell:
    rows = results.verdict_rows[row["organ"], metric.column]
    mean, verdict = score(row["mean"], metric), row["verdict"]
    summary = results.summary_rows[row["model"], row["organ"], metric.column]
    hint = f"{row['model']}: {counts(summary)}."
    if row["rank"] == 1 and verdict != BEHIND:
        tied = sum(other["rank"] == 1 for other in rows) > 1
        return Cell(mean, "★ tied" if tied else "★ best", tone="leader", hint=hint)
    behind = gap(rows[0]["mean"], row["mean"], metric)
    shade = np.searchsorted(steps, float(behind) + 1e-9)
    tone = {BEHIND: f"behind{shade}", NOT_TESTED: f"untested{shade}"}.get(verdict, "close")
    hint += f" Gap to {row['leader']}: {behind}, {verdict}"
    if verdict != NOT_TESTED:
        interval = gap_interval(row["ci_low"], row["ci_high"], metric)
        hint += f" (95% interval {interval}, p {p_value(row['p_all_pairs'])})"
    within = "✓" if row["margin_verdict"] == WITHIN else ""
    return Cell(mean, f"{_SIGNS.get(verdict, '')}{behind}{within}", tone=tone, hint=hint)


def _key(table: Table, steps: np.ndarray) -> list[tuple[str, str]]:
    """Explain the tones and signs that occur."""
    cells = [cell for row in table.cells for cell in row[1:] if cell.detail]
    shown = {(cell.tone, cell.detail[0] if cell.detail[0] in "★▼○△" else "") for cell in cells}
    sizes = [f"under {steps[0]:g}", *(f"{step:g} or more" for step in steps)]
    entries = {
        ("leader", "★"): "best mean",
        ("close", "○"): "not separable from it (not the same as equal)",
        ("close", "△"): f"{AHEAD}, with a worse mean",
        **{(f"behind{n}", "▼"): f"behind by {size}" for n, size in enumerate(sizes)},
        **{(f"untested{n}", ""): f"not tested, gap {size}" for n, size in enumerate(sizes)},
    }
    key = [
        (tone, f"{sign} {text}") for (tone, sign), text in entries.items() if (tone, sign) in shown
    ]
    return key + [("faint", f"✓ {WITHIN}")] * any("✓" in cell.detail for cell in cells)
