"""The figures drawn from scores. Each yields nothing when its inputs are not there."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from nnunet_organbench.metrics.wording import heading, score
from nnunet_organbench.report.canvas import (
    BLUE,
    WIDTH,
    finish,
    look,
    new_figure,
    text_height,
    wrapped,
)
from nnunet_organbench.report.descriptions import organ_spread
from nnunet_organbench.report.parts import Picture, shown_organs
from nnunet_organbench.stats.cube import OVERALL
from nnunet_organbench.stats.rankings import organ_volumes
from nnunet_organbench.stats.results import Results
from nnunet_organbench.wording import count

_SIZE_TIERS = {"Large, 100 mL up": 100, "Medium, 20 to 100 mL": 20, "Small, under 20 mL": 0}
_MAX_NUMBERS = 500  # in a larger heat map they could not be read on one page


def heat_map(results: Results) -> Iterator[Picture]:
    """Yield the first metric by organ and model, organs from large to small."""
    metric = results.cube.headline[0]
    shown = shown_organs(results)
    by_size = [organ for organ in organ_volumes(results.cube) if organ in shown]
    organs = [*dict.fromkeys([*by_size, *shown]), OVERALL]
    means = results.by_organ(metric.column).loc[organs]
    column_width = max(0.42, text_height(means, 24))
    figure = new_figure(
        1.7 + text_height(organs) * len(organs), 3.4 + column_width * max(means.shape[1], 2)
    )
    axes = figure.subplots()
    mesh = axes.pcolormesh(means, cmap="cividis" if metric.higher_is_better else "cividis_r")
    for (row, column), value in np.ndenumerate(means) if means.size <= _MAX_NUMBERS else ():
        dark = not np.isnan(value) and mesh.to_rgba(value)[1] < 0.5
        axes.text(
            column + 0.5,
            row + 0.5,
            score(value, metric),
            color="white" if dark else "black",
            size=7,
            ha="center",
            va="center",
            in_layout=False,
        )
    axes.axhline(len(organs) - 1, color="white", linewidth=2)
    axes.set_yticks(np.arange(len(organs)) + 0.5, map(wrapped, organs))
    axes.set_xticks(np.arange(means.shape[1]) + 0.5, [wrapped(model, 24) for model in means])
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.tick_params("x", labelrotation=90 if means.shape[1] > 1 else 0)
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    figure.colorbar(mesh, label=heading(metric), shrink=min(1, 16 / len(organs)), anchor=(0, 1))
    order = ", organs from large to small" if by_size else ""
    yield finish(figure, "heat-map", f"{metric.label} heat map", f"Means{order}.", folded=True)


def volumes(results: Results) -> Iterator[Picture]:
    """Yield the reference's organ volumes."""
    table = organ_volumes(results.cube)
    table = table.loc[:, table.columns.isin(shown_organs(results))]
    if table.empty:
        return
    figure = new_figure(0.7 + text_height(list(table)) * table.shape[1])
    axes = figure.subplots()
    low, q1, median, q3, high = table.quantile([0.05, 0.25, 0.5, 0.75, 0.95]).to_numpy()
    rows = np.arange(len(median))
    axes.hlines(rows, low, high, color=BLUE, linewidth=1)
    axes.hlines(rows, q1, q3, color=BLUE, linewidth=5)
    axes.plot(median, rows, "o", color="white", markeredgecolor="black", markersize=4)
    axes.set(xscale="log", xlabel="Reference volume (mL)", ylim=(len(rows) - 0.4, -0.6))
    axes.set_yticks(rows, map(wrapped, table))
    _plain_log(axes.xaxis)
    axes.grid(axis="x")
    caption = "The dot is the median. The bars hold half and 90% of the cases that have the organ."
    yield finish(figure, "organ-volumes", "Organ volumes", caption, folded=len(rows) > 30)


def hd95_by_size(results: Results) -> Iterator[Picture]:
    """Yield each model's HD95 on large, medium and small organs."""
    medians = organ_volumes(results.cube).median()
    if medians.empty or not results.cube.has_metric("hd95_mm"):
        return
    tier = medians.map(lambda ml: next(name for name, least in _SIZE_TIERS.items() if ml >= least))
    tiers = {name: list(organs.index) for name, organs in tier.groupby(tier, sort=False)}
    models = results.ranked_models
    figure = new_figure(1.2 + 1.3 * text_height(models) * len(models))
    panels = figure.subplots(1, len(tiers), sharex=True, sharey=True, squeeze=False)[0]
    rows = np.arange(len(models))
    for axes, (name, organs) in zip(panels, tiers.items(), strict=True):
        means = results.by_organ("hd95_mm").loc[organs].mean()
        axes.barh(rows, means, 0.65, color=BLUE, label="as scored")
        if results.cube.missed.any():
            found = results.by_organ("hd95_mm", "mean_found").loc[organs].mean()
            axes.plot(found, rows, "D", color="white", mec="black", ms=4, label="found organs only")
        axes.set(title=f"{name}\n{count(len(organs), 'organ')}", xlabel="HD95 (mm)")
        axes.grid(axis="x")
    panels[0].set_yticks(rows, map(wrapped, models))
    panels[0].invert_yaxis()
    if results.cube.missed.any():
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    caption = "Mean of the organ means, with organs grouped by their median reference volume."
    yield finish(figure, "hd95-by-size", "HD95 by organ size", caption)


def dice_against_hd95(results: Results) -> Iterator[Picture]:
    """Yield the two metrics against each other where the models' Dice differs most."""
    if not (results.cube.has_metric("dice") and results.cube.has_metric("hd95_mm")):
        return
    organs = list(organ_spread(results, results.cube.headline[0]).index[:4])
    dice, hd95 = results.by_organ("dice"), results.by_organ("hd95_mm")
    ends = {m: [results.by_organ(m, e) for e in ("ci_low", "ci_high")] for m in ("dice", "hd95_mm")}
    columns, rows = min(len(organs), 2), (len(organs) + 1) // 2
    figure = new_figure(2.3 * rows + _legend_height(results))
    for place, organ in enumerate(organs, 1):
        axes = figure.add_subplot(rows, columns, place)
        for number, model in enumerate(dice):
            axes.scatter(dice.at[organ, model], hd95.at[organ, model], 28, **look(number))
        colours = [look(number)["color"] for number in range(dice.shape[1])]
        lines: dict[str, Any] = {"colors": colours, "linewidth": 0.6, "alpha": 0.6, "zorder": 0.9}
        axes.hlines(hd95.loc[organ], *(end.loc[organ] for end in ends["dice"]), **lines)
        axes.vlines(dice.loc[organ], *(end.loc[organ] for end in ends["hd95_mm"]), **lines)
        axes.set(title=wrapped(organ), xlabel="Dice", ylabel="HD95 (mm)")
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
        axes.locator_params(nbins=5)
        axes.grid()
    _legend(figure, results)
    caption = f"Means on the {count(len(organs), 'organ')} with the widest spread of Dice."
    if ends["dice"][0].notna().any(axis=None):
        caption += " Lines are their 95% intervals."
    yield finish(figure, "dice-hd95", "Dice against HD95", f"{caption} Lower right is best.")


def score_against_parameters(results: Results, costs: pd.DataFrame) -> Iterator[Picture]:
    """Yield the first metric's overall mean against model size."""
    sizes = costs.reindex(results.ranked_models).get("parameters")
    if sizes is None or sizes.count() < 2:
        return
    metric = results.cube.headline[0]
    figure = new_figure(2.8 + _legend_height(results))
    axes = figure.subplots()
    for number, (model, mean) in enumerate(results.by_organ(metric.column).loc[OVERALL].items()):
        axes.scatter(sizes[model] / 1e6, mean, 36, **look(number))
    axes.set(xscale="log", xlabel="Parameters (millions)", ylabel=heading(metric))
    _plain_log(axes.xaxis)
    axes.grid()
    _legend(figure, results)
    yield finish(figure, "parameters", f"{metric.label} against parameters", "Overall means.")


def _plain_log(axis: Axis) -> None:
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 2000 * low else (1,)))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))


def _legend_columns(results: Results) -> int:
    longest = min(max(map(len, results.cube.models)), 34)
    return min(5, int(WIDTH / (0.6 + 0.075 * longest)))


def _legend_height(results: Results) -> float:
    models = results.cube.models
    return 0.2 + text_height(models) * -(-len(models) // _legend_columns(results))


def _legend(figure: Figure, results: Results) -> None:
    labels = [f" {wrapped(model)}" for model in results.ranked_models]  # "_x" would be hidden
    markers = figure.axes[0].collections[: len(labels)]
    figure.legend(markers, labels, loc="outside lower center", ncols=_legend_columns(results))
