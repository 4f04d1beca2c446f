"""Learning curves, and the hours that training took."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from nnunet_organbench.metrics.wording import heading, score
from nnunet_organbench.report.canvas import (
    BLUE,
    ORANGE,
    finish,
    house_style,
    new_figure,
    text_height,
    wrapped,
)
from nnunet_organbench.report.parts import Block, Picture
from nnunet_organbench.report.tables import Cell, Table
from nnunet_organbench.stats.cube import OVERALL
from nnunet_organbench.stats.results import Results
from nnunet_organbench.wording import EMPTY, decimal, span

_LINES = {
    "pseudo_dice": (0, BLUE, "pseudo Dice"),
    "train_loss": (1, ORANGE, "training loss"),
    "val_loss": (1, "#009E73", "validation loss"),
}
_COLUMNS, _POINTS = 4, 200


def learning_curves(training: pd.DataFrame) -> Picture:
    """Draw each model's runs, finished or not.

    Args:
        training: A row for each epoch of each run, with `model`, `fold`, `epoch` and any of
            `seed`, `train_loss`, `val_loss` and `pseudo_dice`.
    """
    models = list(training["model"].unique())
    columns = min(max(len(models), 2), _COLUMNS)
    rows = max(-(-len(models) // columns), 1)
    step = max(int(np.ceil(training["epoch"].max() / _POINTS)), 1) if len(training) else 1
    with house_style():
        figure = new_figure(0.4 + rows * (2.5 + text_height(models, 80 // columns)))
        grid = figure.subplots(2 * rows, columns, sharex=True, squeeze=False)
        pairs = [grid[row : row + 2, c] for row in range(0, 2 * rows, 2) for c in range(columns)]
        drawn = {}
        for place, (model, pair) in enumerate(zip(models, pairs, strict=False)):
            for _, run in _runs(training[training["model"] == model]):
                points = run.filter(["epoch", *_LINES]).astype(float)
                points = points.groupby((points["epoch"] - 1) // step).mean()
                for column in points.columns.intersection(list(_LINES)):
                    part, colour, label = _LINES[column]
                    dots = "." if len(points) < 10 else ""
                    (drawn[label],) = pair[part].plot(
                        points["epoch"], points[column], color=colour, lw=0.8, marker=dots
                    )
            pair[0].set_title(wrapped(model, 80 // columns), loc="left", weight="bold")
            pair[1].set_xlabel("Epoch")
            pair[1].xaxis.set_major_locator(MaxNLocator(4, integer=True))
            for axes, first, name in zip(pair, pairs[0], ("Pseudo Dice", "Loss"), strict=True):
                axes.sharey(first)
                axes.grid()
                axes.set_ylabel("" if place % columns else name)
                axes.tick_params(labelbottom=axes is pair[1], labelleft=not place % columns)
                axes.autoscale()
        for pair in pairs[max(len(models), 1) :]:
            for axes in pair:
                axes.remove()
        figure.legend(drawn.values(), drawn, loc="outside lower center", ncols=3)
        caption = (
            "One line for each training run. Pseudo Dice is nnU-Net's estimate on validation "
            "patches, and not the score of whole scans. If it still rises at the end, longer "
            "training may change the ranking."
        )
        caption += f" Each point is the mean of {step} epochs." * (step > 1)
        return finish(figure, "learning-curves", "Learning curves", caption)


def training_section(results: Results, training: pd.DataFrame, *, curves: bool) -> Iterator[Block]:
    """Yield the hours beside the scores, and the curves if they are wanted."""
    if training.empty:
        return
    own = {model: training[training["model"] == model] for model in results.ranked_models}
    if not (own := {model: rows for model, rows in own.items() if len(rows)}):
        return
    metrics, devices = results.cube.headline, ["Device"] * ("device" in training)
    rows: list[list[Cell | str]] = []
    for model, epochs in own.items():
        runs = _runs(epochs)
        hours = (
            runs["seconds"].sum(min_count=1) / 3600 if "seconds" in epochs else pd.Series([np.nan])
        )
        means = (score(results.summary_rows[model, OVERALL, m.column]["mean"], m) for m in metrics)
        rows.append(
            [
                model,
                *(", ".join(epochs["device"].dropna().unique()) or EMPTY for _ in devices),
                *(str(runs.ngroups), span(runs["epoch"].max())),
                *(_hours(hours.mean()), _hours(hours.sum(skipna=False)), *means),
            ]
        )
    yield Table(
        "training",
        "Training hours and scores",
        "The hours are those of the epochs, without the final validation. Compare them only "
        "between models that were trained on the same kind of device.",
        [
            "Model",
            *devices,
            "Runs",
            "Epochs",
            "Hours per run",
            "Hours in all",
            *map(heading, metrics),
        ],
        rows,
        labels=1 + len(devices),
    )
    if curves:
        yield learning_curves(training)


def _runs(epochs: pd.DataFrame) -> "pd.api.typing.DataFrameGroupBy":
    return epochs.groupby(list(epochs.columns.intersection(["seed", "fold"])), dropna=False)


def _hours(hours: float) -> str:
    return decimal(hours, 1 if hours >= 1 else 2 if hours >= 0.1 else 4)
