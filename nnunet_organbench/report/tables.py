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
        "✓": r"$\surd$",
        "✗": r"$\times$",
    }
)
# LaTeX's standard page, in ems and lines of 8 pt type, and the room between two columns.
_PAGE_EMS, _PAGE_LINES, _GUTTER = 345 / 8, 52, 1
_LINE_EMS = 9.5 / 8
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
        style: On the page: "tight" keeps small print on one line, and "prose" has sentences.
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
    style: str = ""

    @cached_property
    def cells(self) -> list[list[Cell]]:
        """The rows, with every entry as a `Cell`."""
        return [[Cell(c) if isinstance(c, str) else c for c in row] for row in self.rows]

    @cached_property
    def files(self) -> dict[str, bytes]:
        """The contents of its files, by their endings."""
        return {"csv": self.csv(), "tex": self.latex().encode(), "md": self.markdown().encode()}

    @cached_property
    def upright(self) -> bool:
        """Whether the models' names are turned, as they would need too much room side by side."""
        names = self.header[self.labels :]
        return self.by_model and len(names) > 4 and sum(map(width, names)) > 2 * _PAGE_EMS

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
        text = [r"% Needs \usepackage{booktabs,graphicx}"]
        for group in self.column_groups(_PAGE_EMS):
            head = self._latex_row([self._head[c] for c in group], turned=self.upright)
            rows = [self._latex_row([row[c] for c in group]) for row in self._body]
            while rows:
                rest = f". {self.caption}" if len(text) == 1 else ", continued."
                caption = f"{self.title}{rest} {self.context}"
                room = _PAGE_LINES - head[0] - 1.3 * len(wrap(caption, 0.75 * _PAGE_EMS))
                taken = max(sum(end <= room for end in accumulate(n for n, _ in rows[:60])), 1)
                text += [
                    *(r"\begin{table}[htbp]", r"\centering", rf"\caption{{{_latex(caption)}}}"),
                    r"\smallskip" + _TYPE,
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
    def _head(self) -> list[list[Cell]]:
        return self._wrap(list(map(Cell, self.header)), _LABEL_EMS if self.upright else _CELL_EMS)

    @cached_property
    def _body(self) -> list[list[list[Cell]]]:
        return [self._wrap(row, _CELL_EMS) for row in self.cells]

    def _wrap(self, row: list[Cell], ems: float) -> list[list[Cell]]:
        """Break each cell into lines, which have either text or detail."""
        return [_wrapped(c, _LABEL_EMS if n < self.labels else ems) for n, c in enumerate(row)]

    @cached_property
    def _widths(self) -> list[float]:
        widths = []
        for column, head in enumerate(self._head):
            turned = self.upright and column >= self.labels
            least = _LINE_EMS * len(head) if turned else max(map(_line_width, head))
            lines = (line for row in self._body for line in row[column])
            widths.append(_GUTTER + max(least, *map(_line_width, lines), 0))
        return widths

    def _latex_row(self, row: list[list[Cell]], *, turned: bool = False) -> tuple[float, str]:
        """Return a row's height in lines, and its code."""
        labels, rest = row[: self.labels], row[self.labels :]
        cells = [_latex_cell(cell, "l") for cell in labels]
        if turned:
            cells += [rf"\rotatebox{{90}}{{{_latex_cell(cell, 'l')}}}" for cell in rest]
            height = max(_line_width(line) for cell in rest for line in cell) / _LINE_EMS + 1
        else:
            cells += [_latex_cell(cell, "r") for cell in rest]
            height = max(map(len, row))
        return height, " & ".join(cells) + r" \\"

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
    details = [cell.detail] if width(cell.detail) <= ems else re.split("(?<=,) ", cell.detail)
    return lines + [Cell("", line) for part in details for line in wrap(part, ems) if line]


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
