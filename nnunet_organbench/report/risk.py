"""How well the predictions' own quality signals find their failures."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from nnunet_organbench.report.canvas import BLUE, finish, new_figure, text_height, wrapped
from nnunet_organbench.report.parts import Block, Picture
from nnunet_organbench.report.tables import Table
from nnunet_organbench.stats.risk import confidence, risk_coverage, risk_summary
from nnunet_organbench.stats.summary import FAILURE_DICE
from nnunet_organbench.wording import decimal

_COLUMNS, _POINTS = 4, 500
_HEADER = (
    *("Model", "Contours", "Failures", "Failures flagged", "Others flagged"),
    *("AUROC", "AURC", "AURC, best order", "AURC, random order"),
)


def risk_section(flags: pd.DataFrame) -> Iterator[Block]:
    """Yield what the flags found, and each model's risk-coverage curve."""
    if flags.empty:
        return
    yield _curves(flags)
    yield Table(
        "flags",
        "Do the flags find the failures?",
        f"A contour is one organ in one case. It is a failure if its Dice is below {FAILURE_DICE}. "
        "AUROC is the chance that a failure is trusted less than another contour: 1 is perfect, "
        "and 0.5 is guessing. AURC is the area under the risk-coverage curve. Lower is better.",
        _HEADER,
        [
            [*map(str, row[:5]), *(decimal(area, 3) for area in row[5:])]
            for row in risk_summary(flags).itertuples(index=False)
        ],
    )


def _curves(flags: pd.DataFrame) -> Picture:
    models = list(flags["model"].unique())
    columns = min(max(len(models), 2), _COLUMNS)
    rows = -(-len(models) // columns)
    figure = new_figure(0.6 + rows * (1.9 + text_height(models, 80 // columns)))
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for model, axes in zip(models, panels, strict=False):
        own = flags[flags["model"] == model]
        risk, kept = 1 - own["dice"].to_numpy(), ~own["flag"].to_numpy(bool)
        at = np.unique(np.linspace(0, len(risk) - 1, _POINTS).astype(int))
        for label, trust, colour, dashes in (
            ("by quality.csv", confidence(own), BLUE, "-"),
            ("best order", -risk, "black", ":"),
            ("random order", 0 * risk, "grey", "--"),
        ):
            curve = risk_coverage(trust, risk)[at]
            axes.plot(100 * (at + 1) / len(risk), curve, dashes, color=colour, label=label)
        point = 100 * kept.mean(), risk[kept].mean() if kept.any() else np.nan
        axes.plot(*point, "o", color="#D55E00", clip_on=False, label="all without a flag")
        axes.set_title(wrapped(model, 80 // columns), loc="left", weight="bold")
        axes.set(xlim=(0, 100), xlabel="Contours kept (%)")
        axes.grid()
    for axes in panels[::columns]:
        axes.set_ylabel("Mean of 1 − Dice")
    panels[0].set_ylim(bottom=0)
    for axes in panels[len(models) :]:
        axes.remove()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    caption = (
        "Suppose that you keep the contours that quality.csv trusts most, and check the rest by "
        "hand. The curve shows the error in those that you keep. Flagged contours are trusted "
        "least, and then those with the lowest agreement."
    )
    return finish(figure, "risk-coverage", "Risk and coverage", caption)
