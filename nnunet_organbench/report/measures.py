"""The measures that a user asks for: lesions, radiotherapy, cropping and clinicians' ratings."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from nnunet_organbench.metrics.catalog import CROP, LESIONS, METRICS, RADIOTHERAPY, Metric
from nnunet_organbench.metrics.wording import heading, score
from nnunet_organbench.report.charts import axis
from nnunet_organbench.report.panels import Chart, Line, Mark, Panel
from nnunet_organbench.report.parts import Block, shown_organs
from nnunet_organbench.report.tables import Cell, Table
from nnunet_organbench.stats.assessed import Assessed
from nnunet_organbench.stats.cube import KEYS, OVERALL
from nnunet_organbench.stats.rankings import correlation
from nnunet_organbench.stats.results import Results
from nnunet_organbench.wording import EMPTY, decimal

_MEANS = "Means over the cases, with the SD and the number of cases under them."
_WHOLE_CASE = "whole case"
_FEWEST = 5  # contours for a correlation


def lesions(results: Results) -> Iterator[Block]:
    """Yield the lesions that were found, by size, and the means of the lesion measures."""
    if len(sizes := _in_order(results, results.lesion_sizes)):
        yield Chart(
            "lesions-found",
            "Share of lesions found, by size",
            "At the right: the lesions found out of the true ones, and the false lesions.",
            [
                _found_panel(f"{organ}, {'all sizes' if size == 'all' else size}", str(organ), rows)
                for (organ, size), rows in sizes.groupby(["organ", "size"], sort=False)
                if rows[["found", "missed", "false"]].any(axis=None)
            ],
        )
        yield _lesion_counts(sizes)
    metrics = _group(results, LESIONS)
    counts = [metric for metric in metrics if metric.column.endswith(("_lesions", "_ml"))]
    scores = [metric for metric in metrics if metric not in counts]
    yield from _means(results, "lesion-scores", "Lesion scores", _MEANS, scores)
    yield from _means(results, "lesion-counts", "Lesions in each case", _MEANS, counts, folded=True)


def _found_panel(title: str, organ: str, rows: pd.DataFrame) -> Panel:
    lines = [
        Line(
            row.model,
            [Mark(0, row.sensitivity, 9, "blue")] if row.sensitivity > 0 else [],
            f"{row.found} of {row.found + row.missed}, {row.false} false",
        )
        for row in rows.itertuples()
    ]
    ticks = [(half / 2, f"{50 * half}%") for half in range(3)]
    return Panel(title, lines, (0, 1), ticks, plot_px=140, organ=organ)


def _lesion_counts(sizes: pd.DataFrame) -> Table:
    columns = {
        "found": ("Found", 0),
        "missed": ("Missed", 0),
        "false": ("False", 0),
        "sensitivity": ("Sensitivity", 3),
        "precision": ("Precision", 3),
        "false_per_case": ("False per case", 2),
        "missed_ml": ("Missed (mL)", 2),
        "false_ml": ("False (mL)", 2),
        "matched_dice": ("Dice of found", 3),
    }
    return Table(
        "lesion-sizes",
        "Lesions by size",
        "All the lesions of all cases are counted together. The size is the diameter of a ball "
        "of the same volume. Each lesion has a row in lesions.csv.",
        ["Organ", "Size", "Model", *(name for name, _ in columns.values())],
        [
            [
                *(row["organ"], row["size"], row["model"]),
                *(decimal(row[column], digits) for column, (_, digits) in columns.items()),
            ]
            for row in sizes.to_dict("records")
            if row["found"] or row["missed"] or row["false"]
        ],
        labels=3,
    )


def radiotherapy(results: Results) -> Iterator[Block]:
    """Yield the measures of editing, the limits of agreement, the shifts and the cropping."""
    metrics = _group(results, RADIOTHERAPY)
    plain = [metric for metric in metrics if metric.higher_is_better is not None]
    signed = [m for m in metrics if m not in plain and m.unit == "mm"]
    volumes = [metric for metric in metrics if metric not in (*plain, *signed)]
    yield from _means(
        results, "editing", "Editing and distance", f"{_MEANS} Lower is better.", plain
    )
    if len(agreement := _in_order(results, results.volume_agreement)):
        yield from _agreement(agreement)
    caption = f"The prediction minus the reference, so 0 is best. {_MEANS}"
    yield from _means(results, "volumes", "Volume difference", caption, volumes, folded=True)
    caption = (
        "0 is best. A centroid's value is positive if the prediction lies towards that side of "
        f"the patient. An extent is positive if the prediction reaches further there. {_MEANS}"
    )
    yield from _means(results, "shifts", "Shifts and extents", caption, signed, folded=True)
    if cropped := _group(results, CROP):
        caption = (
            "These organs are scored only on the slices that the reference has. Uncropped Dice "
            f"also counts the other slices. {_MEANS}"
        )
        both = [*cropped, *(m for m in results.cube.metrics if m == METRICS["dice"])]
        yield from _means(results, "cropping", "The effect of cropping", caption, both, by=cropped)


def _agreement(table: pd.DataFrame) -> Iterator[Block]:
    caption = (
        "The prediction's volume minus the reference's. The bias is the mean difference. The "
        "limits of agreement lie 1.96 SD on each side of it. They hold about 95% of the cases, if "
        "the differences are close to normal."
    )
    panels = []
    for organ, rows in table[table["unit"] == "%"].groupby("organ", sort=False):
        lines = [
            Line(
                row.model,
                [
                    mark
                    for mark in (
                        Mark(row.low, row.high, 2, "sky"),
                        Mark(row.bias, row.bias, 7, "blue"),
                    )
                    if not np.isnan(mark.start)
                ],
                f"{decimal(row.bias, 1, signed=True)}%" if row.n else EMPTY,
            )
            for row in rows.itertuples()
        ]
        ends = [0.0, *(end for line in lines for mark in line.marks for end in mark[:2])]
        panels.append(Panel(str(organ), lines, *axis(min(ends), max(ends)), [0.0]))
    key = [("blue", "bias"), ("sky", "limits of agreement")]
    if panels:
        yield Chart("volume-limits", "Volume difference (%)", caption, panels, key)
    yield Table(
        "volume-agreement",
        "Limits of agreement for volume",
        caption,
        ["Organ", "Model", "Unit", "n", "Bias", "SD", "Lower limit", "Upper limit"],
        [
            [
                *(row.organ, row.model, row.unit, str(row.n)),
                *(decimal(value, 2) for value in (row.bias, row.sd, row.low, row.high)),
            ]
            for row in table.itertuples()
        ],
        labels=3,
        folded=True,
    )


def ratings(results: Assessed) -> Iterator[Block]:
    """Yield the means of clinicians' columns, and how well each metric tracks them."""
    if (table := results.ratings).empty:
        return
    columns = [column for column in table if column not in KEYS and table[column].notna().any()]
    order = [OVERALL, *shown_organs(results)]
    groups = table.groupby(["organ", "model"])[columns]
    yield Table(
        "ratings",
        "Ratings and editing times",
        "Means, with the range and the number of cases under them. They are not ranked or tested.",
        ["Organ", "Model", *columns],
        [
            [
                *(_WHOLE_CASE if organ == OVERALL else organ, model),
                *(_rating(given.dropna()) for _, given in groups.get_group((organ, model)).items()),
            ]
            for organ in order
            for model in results.ranked_models
            if (organ, model) in groups.indices
        ],
        style="tight",
        labels=2,
    )
    metrics, organs = results.cube.headline, results.cases.groupby("organ", sort=False)
    rows: list[list[Cell | str]] = [
        [
            *(str(organ), column, str(own[column].count())),
            *(decimal(correlation(own[column], own[m.column], "spearman"), 2) for m in metrics),
        ]
        for organ, own in organs
        for column in own.columns.intersection(columns)
        if organ in order and own[column].count() >= _FEWEST
    ]
    if rows:
        yield Table(
            "ratings-correlations",
            "How well each metric tracks the clinicians",
            "Spearman's correlation over the contours of all models. Near 1 or −1, the metric "
            "orders the contours as the clinicians do. Near 0, it does not.",
            ["Organ", "Column", "n", *(metric.label for metric in metrics)],
            rows,
            labels=2,
            folded=True,
        )


def _rating(values: pd.Series) -> Cell:
    if values.empty:
        return Cell(EMPTY)
    return Cell(decimal(values.mean(), 2), f"{values.min():g} to {values.max():g}, n={len(values)}")


def _group(results: Results, group: str) -> list[Metric]:
    return [metric for metric in results.cube.metrics if metric.group == group]


def _in_order(results: Results, table: pd.DataFrame) -> pd.DataFrame:
    """Keep the shown organs' rows, with the organs and the models in the page's order."""
    if table.empty:
        return table
    places = {"organ": shown_organs(results), "model": results.ranked_models}
    if "size" in table:
        places = {"organ": places["organ"], "size": list(table["size"].unique())} | places
    table = table[table["organ"].isin(places["organ"])]
    return table.sort_values(list(places), key=lambda column: column.map(places[column.name].index))


def _means(
    results: Results,
    name: str,
    title: str,
    caption: str,
    metrics: Sequence[Metric],
    *,
    by: Sequence[Metric] | None = None,
    folded: bool = False,
) -> Iterator[Table]:
    """Yield a row for each organ and model that has a score on the metrics, or on those of `by`."""
    summary = results.summary_rows

    def cell(model: str, organ: str, metric: Metric) -> Cell:
        row = summary[model, organ, metric.column]
        over = " over folds" * (row["sd_over"] == "folds")
        spread = "" if pd.isna(row["sd"]) else f"± {score(row['sd'], metric)}{over}, "
        return Cell(score(row["mean"], metric), f"{spread}n={row['n']}" * bool(row["n"]))

    rows: list[list[Cell | str]] = [
        [organ, model, *(cell(model, organ, metric) for metric in metrics)]
        for organ in shown_organs(results)
        for model in results.ranked_models
        if any(summary[model, organ, metric.column]["n"] for metric in by or metrics)
    ]
    if rows:
        header = ["Organ", "Model", *map(heading, metrics)]
        yield Table(name, title, caption, header, rows, labels=2, folded=folded, style="tight")
