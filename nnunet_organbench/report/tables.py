"""A table of text, and its LaTeX, Markdown and CSV forms."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import pandas as pd

from nnunet_organbench.io.sheets import csv_bytes
from nnunet_organbench.report.text import width, wrap
from nnunet_organbench.wording import EMPTY

_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # each would be an argument of the \\ before it
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "−": "$-$",
        "–": "--",
        "†": r"\dag{}",
    }
)
# LaTeX's standard page, in ems and lines of 8 pt type, and the room between two columns.
_PAGE_EMS, _PAGE_LINES, _GUTTER = 345 / 8, 52, 1
_LABEL_EMS, _CELL_EMS = 12, 7.5  # the widths at which text is wrapped
_TYPE = r"\fontsize{8}{9.5}\selectfont\setlength{\tabcolsep}{4pt}"
_SMALL = r"\fontsize{7}{9.5}\selectfont "


@dataclass(frozen=True)
class Cell:
    """Text, with small print under it. `strong` marks a tested verdict, never just a best mean.

    On the page a cell may have the colour of a `tone`, and a `hint` for the pointer.
    """

    text: str
    detail: str = ""
    strong: bool = False
    tone: str = ""
    hint: str = ""


@dataclass(frozen=True)
class Table:
    """A table whose `name` is that of its files.

    Attributes:
        labels: So many columns at the start say what a row is.
        by_model: The other columns are models.
        context: The cohort and the tolerance, for a reader who has only this table.
    """

    name: str
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell | str]]
    labels: int = 1
    by_model: bool = False
    folded: bool = False
    context: str = ""

    @cached_property
    def cells(self) -> list[list[Cell]]:
        """The rows, with every entry as a `Cell`."""
        return [[Cell(c) if isinstance(c, str) else c for c in row] for row in self.rows]

    @cached_property
    def files(self) -> dict[str, bytes]:
        """The contents of its files, by their endings."""
        return {"csv": self.csv(), "tex": self.latex().encode(), "md": self.markdown().encode()}

    def column_groups(self, ems: float) -> list[list[int]]:
        """Share the columns among tables of at most this width. Each repeats the labels."""
        labels, widths = list(range(self.labels)), self._widths
        groups = [labels.copy()]
        for column in range(self.labels, len(self.header)):
            if groups[-1] != labels and sum(widths[c] for c in (*groups[-1], column)) > ems:
                groups.append(labels.copy())
            groups[-1].append(column)
        return groups

    def latex(self) -> str:
        """Return as many floats as the rows and columns need on LaTeX's standard page."""
        text = [r"% Needs \usepackage{booktabs}"]
        for group in self.column_groups(_PAGE_EMS):
            head, *rows = (self._latex_row([row[c] for c in group]) for row in self._lines)
            while rows:
                rest = f". {self.caption}" if len(text) == 1 else ", continued."
                caption = f"{self.title}{rest} {self.context}"
                room = _PAGE_LINES - head[0] - 1.3 * len(wrap(caption, 0.75 * _PAGE_EMS))
                taken = max(sum(end <= room for end in accumulate(n for n, _ in rows[:60])), 1)
                text += [
                    *(r"\begin{table}[htbp]", r"\centering", rf"\caption{{{_latex(caption)}}}"),
                    _TYPE,
                    rf"\begin{{tabular}}{{{'l' * self.labels:r<{len(group)}}}}",
                    *(r"\toprule", head[1], r"\midrule", *(line for _, line in rows[:taken])),
                    *(r"\bottomrule", r"\end{tabular}", r"\end{table}"),
                ]
                del rows[:taken]
                if text.count(r"\end{table}") % 8 == 0:  # LaTeX holds back only so many floats
                    text.append(r"\clearpage")
        return "\n".join(text) + "\n"

    def csv(self) -> bytes:
        """Return the table with numbers as numbers, and small print in columns of its own."""
        columns = []
        for place, name in enumerate(self.header):
            cells = [row[place] for row in self.cells]
            texts = pd.Series([cell.text for cell in cells], name=name, dtype=object)
            if place >= self.labels:
                with suppress(ValueError):
                    texts = pd.to_numeric(texts.mask(texts == EMPTY))
            columns.append(texts)
            if any(cell.detail for cell in cells):
                columns.append(pd.Series([cell.detail for cell in cells], name=f"{name} (detail)"))
        # The header is written as a row, so that a name in it is kept from being a formula too.
        table = pd.concat(columns, axis=1, ignore_index=True)
        header = pd.DataFrame([[column.name for column in columns]])
        return b"".join(csv_bytes(part).split(b"\n", 1)[1] for part in (header, table))

    @cached_property
    def _lines(self) -> list[list[list[Cell]]]:
        """The header and the rows, with each cell as lines that have either text or detail."""
        return [
            [
                _wrapped(cell, _LABEL_EMS if place < self.labels else _CELL_EMS)
                for place, cell in enumerate(row)
            ]
            for row in [list(map(Cell, self.header)), *self.cells]
        ]

    @cached_property
    def _widths(self) -> list[float]:
        return [
            _GUTTER + max(_line_width(line) for row in self._lines for line in row[column])
            for column in range(len(self.header))
        ]

    def _latex_row(self, row: list[list[Cell]]) -> tuple[int, str]:
        """Return a row's height in lines, and its code."""
        cells = (_latex_cell(c, "l" if place < self.labels else "r") for place, c in enumerate(row))
        return max(map(len, row)), " & ".join(cells) + r" \\"

    def markdown(self) -> str:
        """Return the caption and a pipe table."""
        rule = [":--"] * self.labels + ["--:"] * (len(self.header) - self.labels)
        rows = [map(_markdown, self.header), rule, *(map(_markdown_cell, r) for r in self.cells)]
        body = "".join(f"| {' | '.join(row)} |\n" for row in rows)
        return (
            f"**{_markdown(self.title)}.** {_markdown(f'{self.caption} {self.context}')}\n\n{body}"
        )


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX)


def _wrapped(cell: Cell, ems: float) -> list[Cell]:
    lines = [Cell(line, strong=cell.strong) for line in wrap(cell.text, ems)]
    return lines + [Cell("", line) for line in wrap(cell.detail, ems) if line]


def _line_width(line: Cell) -> float:
    return width(line.text) * (1.16 if line.strong else 1) + 0.94 * width(line.detail)


def _latex_cell(lines: list[Cell], side: str) -> str:
    code = [
        rf"\textbf{{{_latex(line.text)}}}"
        if line.strong
        else _latex(line.text) + (line.detail and _SMALL + _latex(line.detail))
        for line in lines
    ]
    if len(code) == 1:
        return code[0]
    return rf"\begin{{tabular}}[t]{{@{{}}{side}@{{}}}}" + r"\\".join(code) + r"\end{tabular}"


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))


def _markdown_cell(cell: Cell) -> str:
    text = f"**{_markdown(cell.text)}**" if cell.strong else _markdown(cell.text)
    return f"{text} ({_markdown(cell.detail)})" if cell.detail else text
