"""A table of text, and its LaTeX and Markdown forms."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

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
_ROWS_ON_A_PAGE = 45


@dataclass(frozen=True)
class Cell:
    """Text, with small print under it. `strong` marks a tested verdict, never just a best mean."""

    text: str
    detail: str = ""
    strong: bool = False


@dataclass(frozen=True)
class Table:
    """A table whose `name` is that of its files. The first `labels` columns hold words."""

    name: str
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell | str]]
    labels: int = 1
    folded: bool = False

    @property
    def cells(self) -> list[list[Cell]]:
        """The rows, with every entry as a `Cell`."""
        return [[Cell(c) if isinstance(c, str) else c for c in row] for row in self.rows]

    def latex(self) -> str:
        """Return floats no wider than the line, as many as the rows need."""
        columns = "l" * self.labels + "r" * (len(self.header) - self.labels)
        lines = [" & ".join(map(_latex_cell, row)) + r" \\" for row in self.cells]
        size = _ROWS_ON_A_PAGE // (2 if any(c.detail for row in self.cells for c in row) else 1)
        text = [r"% Needs \usepackage{booktabs,graphicx}"]
        for start in range(0, len(lines), size):
            caption = f"{self.title}, continued." if start else f"{self.title}. {self.caption}"
            text += [
                r"\begin{table}",
                r"\centering",
                rf"\caption{{{_latex(caption)}}}",
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"\begin{{tabular}}{{{columns}}}",
                r"\toprule",
                " & ".join(map(_latex, self.header)) + r" \\",
                r"\midrule",
                *lines[start : start + size],
                r"\bottomrule",
                r"\end{tabular}}",
                r"\end{table}",
            ]
        return "\n".join(text) + "\n"

    def markdown(self) -> str:
        """Return the caption and a pipe table."""
        rule = [":--"] * self.labels + ["--:"] * (len(self.header) - self.labels)
        rows = [map(_markdown, self.header), rule, *(map(_markdown_cell, r) for r in self.cells)]
        body = "".join(f"| {' | '.join(row)} |\n" for row in rows)
        return f"**{_markdown(self.title)}.** {_markdown(self.caption)}\n\n{body}"


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX)


def _latex_cell(cell: Cell) -> str:
    text = rf"\textbf{{{_latex(cell.text)}}}" if cell.strong else _latex(cell.text)
    if not cell.detail:
        return text
    lines = rf"{text}\\\scriptsize {_latex(cell.detail)}"
    return r"\begin{tabular}[t]{@{}r@{}}" + lines + r"\end{tabular}"


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))


def _markdown_cell(cell: Cell) -> str:
    text = f"**{_markdown(cell.text)}**" if cell.strong else _markdown(cell.text)
    return f"{text} ({_markdown(cell.detail)})" if cell.detail else text
