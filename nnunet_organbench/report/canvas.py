"""The look shared by all figures, and their export."""

import io
import textwrap
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

from matplotlib import style
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from nnunet_organbench.report.parts import Picture

WIDTH = 7.2  # inches: a journal's two columns
# Okabe and Ito's colours, told apart under every common colour blindness.
BLUE, ORANGE, SKY = "#0072B2", "#E69F00", "#56B4E9"
COLOURS = (BLUE, ORANGE, "#009E73", "#D55E00", "#CC79A7", SKY, "#000000")
_MARKERS = "osD^vPX<>*h"
_DPI = 200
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


def wrapped(name: str, width: int = 34) -> str:
    """Break a name into lines. Only a very long one is cut, as any part may be what differs."""
    return textwrap.fill(name, width, max_lines=8, placeholder="…")


def text_height(names: Iterable[str], width: int = 34) -> float:
    """Return the inches that the tallest of these names needs when wrapped."""
    return 0.06 + 0.13 * max((wrapped(name, width).count("\n") + 1 for name in names), default=1)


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
