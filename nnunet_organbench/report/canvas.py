"""The look shared by all figures, and their export."""

import io
import textwrap
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from nnunet_organbench.report.panels import TONES, Chart, Panel
from nnunet_organbench.report.parts import Picture
from nnunet_organbench.report.text import wrap

WIDTH = 7.2  # inches: a journal's two columns
# Okabe and Ito's colours, told apart under every common colour blindness.
BLUE, ORANGE, SKY = "#0072B2", "#E69F00", "#56B4E9"
COLOURS = (BLUE, ORANGE, "#009E73", "#D55E00", "#CC79A7", SKY, "#000000")
_MARKERS = "osD^vPX<>*h"
_DPI = 200
_PX = 0.72  # points in a pixel of a chart, whose 11 px text thus has 8 pt
_STYLE = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e3e3e3",
    "legend.frameon": False,
    "text.parse_math": False,  # a name with $ in it stays text
    "pdf.fonttype": 42,
}


def house_style() -> AbstractContextManager[None]:
    """Draw in our style, whatever the user's matplotlibrc says."""
    return style.context(["default", _STYLE])


def new_figure(height: float, width: float = WIDTH) -> Figure:
    """Make a figure that lays itself out, without pyplot's global state."""
    figure = Figure((width, height), _DPI, layout="constrained")
    FigureCanvasAgg(figure)
    return figure


def look(model_number: int) -> dict[str, Any]:
    """Return a model's colour and marker, so that colour is never the only cue."""
    return {
        "color": COLOURS[model_number % len(COLOURS)],
        "marker": _MARKERS[model_number % len(_MARKERS)],
    }


def wrapped(name: str, letters: int = 34) -> str:
    """Break a name into lines. Only a very long one is cut, as any part may be what differs."""
    lines = wrap(name, 0.56 * letters)
    return "\n".join(lines[:8]) + "…" * (len(lines) > 8)


def text_height(names: Iterable[str], letters: int = 34) -> float:
    """Return the inches that the tallest of these names needs when wrapped."""
    return 0.06 + 0.13 * max((wrapped(name, letters).count("\n") + 1 for name in names), default=1)


def finish(figure: Figure, name: str, title: str, caption: str, *, folded: bool = False) -> Picture:
    """Export a figure as PNG and PDF."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)  # or each export would lay it out again
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", pil_kwargs={"compress_level": 3})
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    width_px = round(figure.get_figwidth() * 120)
    return Picture(name, title, caption, png.getvalue(), pdf.getvalue(), width_px, folded)


def draw_chart(chart: Chart, context: str) -> Figure:
    """Draw a chart with one set of axes for each panel."""
    rows = -(-len(chart.panels) // chart.columns)
    across, down = (pixels * _PX / 72 for pixels in chart.cell)
    wide = max(across * chart.columns, 5)
    caption = textwrap.wrap(f"{chart.title}. {chart.caption} {context}", int(15 * wide))
    columns = max(int(wide / 3), 1)
    key_lines = -(-len(chart.key) // columns)
    with house_style():
        figure = new_figure((down + 0.2) * rows + 0.16 * (len(caption) + key_lines) + 0.3, wide)
        figure.set_layout_engine("constrained", w_pad=0.14, h_pad=0.06)
        for place, panel in enumerate(chart.panels, 1):
            _draw_panel(figure.add_subplot(rows, chart.columns, place), panel)
        figure.suptitle("\n".join(caption), x=0.01, ha="left", size=8)
        if chart.key:
            patches = [Patch(color=TONES[tone], label=meaning) for tone, meaning in chart.key]
            figure.legend(handles=patches, loc="outside lower left", ncols=columns)
    return figure


def _draw_panel(axes: Axes, panel: Panel) -> None:
    marks = [(row, mark) for row, line in enumerate(panel.lines) for mark in line.marks]
    bars = [(row, mark) for row, mark in marks if mark.start != mark.end]
    dots = [(row, mark) for row, mark in marks if mark.start == mark.end]
    lines = LineCollection(
        [[(mark.start, row), (mark.end, row)] for row, mark in bars],
        linewidths=[_PX * mark.size for _, mark in bars],
        colors=[TONES[mark.tone] for _, mark in bars],
        capstyle="butt",
    )
    axes.add_collection(lines)
    axes.scatter(
        [mark.start for _, mark in dots],
        [row for row, _ in dots],
        [(_PX * mark.size) ** 2 for _, mark in dots],
        [TONES[mark.tone] for _, mark in dots],
        linewidths=0,
        clip_on=False,
        zorder=3,
    )
    for row, mark in bars:
        if mark.text:
            axes.text((mark.start + mark.end) / 2, row, mark.text, ha="center", va="center", size=7)
    for row, line in enumerate(panel.lines):
        axes.text(1.03, row, line.note, transform=axes.get_yaxis_transform(), va="center")
    for place in panel.rules:
        axes.axvline(place, color=TONES["ink"], linewidth=0.7, linestyle="--" if place else "-")
    axes.set_yticks(range(len(panel.lines)), map("\n".join, panel.names))
    axes.set_xticks([place for place, _ in panel.ticks], map("\n".join, panel.labels), size=7)
    axes.set(xlim=panel.limits, ylim=(len(panel.lines) - 0.5, -0.5))
    axes.set_title(panel.title, loc="left", weight="bold")
    axes.tick_params(length=0, labeltop=panel.names_on_top, labelbottom=not panel.names_on_top)
    axes.tick_params("x", labelrotation=90 * panel.names_on_top)
    axes.grid(not panel.names_on_top, axis="x")
    axes.spines[:].set_visible(False)
