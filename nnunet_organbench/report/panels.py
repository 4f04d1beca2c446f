"""Charts whose panels have a row for each name, and their SVG.

A report holds thousands of such rows, which matplotlib would take minutes to draw. As SVG they
also follow the page's width, theme and filter. `plots` draws the same charts with matplotlib.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from markupsafe import Markup

from nnunet_organbench.report.templating import macros
from nnunet_organbench.report.text import width, wrap

# Blue and orange, which are told apart under every common colour blindness.
TONES = {
    "ink": "#1b2430",
    "soft": "#7b8694",
    "faint": "#e3e7ec",
    "blue": "#0072b2",
    "sky": "#56b4e9",
    "orange": "#d55e00",
    "leader": "#8cc8ee",
    "close": "#e0f0fa",
    **{f"behind{n}": c for n, c in enumerate(("#fdf0dc", "#fbd9a8", "#f6b673", "#ec9150"))},
    **{f"untested{n}": c for n, c in enumerate(("#f3f4f6", "#e0e3e7", "#c9ced5", "#b0b7c0"))},
}
FONT_PX, LINE_PX = 11, 13
_EM_PX = 1.14 * FONT_PX  # for `text.width`, in the widest of the usual sans-serif faces
_NAME_EMS, _PAGE_PX = 19, 1200


class Mark(NamedTuple):
    """A line `size` pixels thick along a row, or a dot if it ends where it starts."""

    start: float
    end: float
    size: float
    tone: str
    text: str = ""


class Line(NamedTuple):
    """A row of a panel, with a note at its right."""

    name: str
    marks: Sequence[Mark]
    note: str = ""


@dataclass(frozen=True)
class Panel:
    """Rows over one axis.

    Attributes:
        ticks: Places on the axis, with their labels.
        rules: Places at which to draw a line across all rows.
        names_on_top: The ticks are names, and stand upright above the rows.
        numbered: Each name is followed by its row's number.
        organ: What the page's filter takes it for, if not its title.
    """

    title: str
    lines: Sequence[Line]
    limits: tuple[float, float]
    ticks: Sequence[tuple[float, str]]
    rules: Sequence[float] = ()
    plot_px: float = 220
    row_px: float = 16
    names_on_top: bool = False
    numbered: bool = False
    organ: str = ""

    @cached_property
    def names(self) -> list[list[str]]:
        """Each row's name, in lines."""
        return [
            wrap(f"{line.name} ({number})" if self.numbered else line.name, _NAME_EMS)
            for number, line in enumerate(self.lines, 1)
        ]

    @cached_property
    def labels(self) -> list[list[str]]:
        """Each tick's label, in lines."""
        return [wrap(label, _NAME_EMS) for _, label in self.ticks]

    @cached_property
    def left(self) -> float:
        """The pixels before the axis."""
        return _widest(self.names) + 10

    @cached_property
    def top(self) -> float:
        """The pixels above the first row."""
        return _widest(self.labels) + 8 if self.names_on_top else 38

    @cached_property
    def step(self) -> float:
        """The height of a row in pixels."""
        return max(self.row_px, LINE_PX * max(map(len, self.names)) + 3)

    @cached_property
    def size(self) -> tuple[int, int]:
        """The width and height in pixels."""
        notes = max(_widest([[line.note for line in self.lines]]), 40) + 14
        wide = max(self.left + self.plot_px + notes, 1.15 * _widest([[self.title]]))
        return round(wide), round(self.top + self.step * len(self.lines) + 6)

    def x(self, value: float) -> str:
        """Return a value's place in pixels."""
        low, high = self.limits
        return f"{self.left + self.plot_px * (value - low) / (high - low):.1f}"

    def paths(self, line: Line) -> dict[tuple[str, float, bool], str]:
        """Join a row's marks into one path for each tone, size and whether they are dots."""
        paths: dict[tuple[str, float, bool], str] = {}
        for start, end, size, tone, _ in line.marks:
            key = tone, size, start == end
            to = "h0" if start == end else f"H{self.x(end)}"
            paths[key] = f"{paths.get(key, '')}M{self.x(start)} 0{to}"
        return paths


@dataclass(frozen=True)
class Chart:
    """Panels under one title, whose `name` is that of its file. `key` names each tone."""

    name: str
    title: str
    caption: str
    panels: Sequence[Panel]
    key: Sequence[tuple[str, str]] = ()
    folded: bool = False
    context: str = ""

    @property
    def cell(self) -> tuple[int, int]:
        """The width and height in pixels that any panel fits in, with room around it."""
        return max(p.size[0] for p in self.panels) + 24, max(p.size[1] for p in self.panels) + 6

    @property
    def columns(self) -> int:
        """How many panels stand side by side in a file."""
        return min(max(_PAGE_PX // self.cell[0], 1), len(self.panels))

    @cached_property
    def drawings(self) -> list[Markup]:
        """Each panel as an SVG element."""
        return [macros("chart.svg").panel(panel, TONES, LINE_PX) for panel in self.panels]

    @cached_property
    def files(self) -> dict[str, bytes]:
        """The contents of its files, by their endings."""
        wide = max(self.columns * self.cell[0], 520)
        caption = wrap(f"{self.caption} {self.context}", wide / _EM_PX)
        return {"svg": macros("chart.svg").sheet(self, wide, caption, TONES, LINE_PX).encode()}


def _widest(texts: Sequence[Sequence[str]]) -> int:
    return round(_EM_PX * max((width(line) for lines in texts for line in lines), default=0))
