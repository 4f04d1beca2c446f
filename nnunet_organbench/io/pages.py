"""The rows of a CSV file, a workbook's sheets or a data frame, as text."""

import csv
import io
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias

from nnunet_organbench.errors import InputError

MAX_BYTES = 2**31
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_TOP_ROWS = 30
_NOT_TEXT = "is not UTF-8 text. Save it again as CSV UTF-8 or .xlsx."
_END = "\x1c"  # a blank last line, which is part of a cell only if a quote was left open

Rows: TypeAlias = Iterator[tuple[int, list[str]]]


@dataclass(frozen=True)
class Page:
    """Rows of cells, among which the header has yet to be found.

    Attributes:
        source: What messages call it.
        title: The sheet's name, in a workbook.
        top: The first rows, as each possible delimiter splits them.
        rows: Given the delimiter, yields every row once, with the line on which it starts.
    """

    source: str
    title: str
    top: Mapping[str, list[list[str]]]
    rows: Callable[[str], Rows]


def file_pages(path: Path) -> Iterator[Page]:
    """Yield a CSV file's one page, or each visible sheet. Read it before taking the next."""
    try:
        if _unpacked_size(path) > MAX_BYTES:
            raise InputError(f"{path} holds more than 2 GiB. Split it into smaller tables.")
        if path.suffix.lower() in WORKBOOKS:
            yield from _workbook_pages(path)
        else:
            with path.open(encoding="utf-8-sig") as file:
                yield text_page(str(path), file)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error


def text_page(source: str, file: io.TextIOBase) -> Page:
    """Return the page of CSV text, which is read once, as it is needed."""
    lines = _decoded(source, iter(partial(file.readline, 2**24), ""))
    start = list(islice(lines, _TOP_ROWS))
    if any("\0" in line for line in start):
        raise InputError(f"{source} {_NOT_TEXT}")
    top: dict[str, list[list[str]]] = {delimiter: [] for delimiter in ",;\t|"}
    for delimiter, rows in top.items():
        with suppress(csv.Error):  # under the wrong delimiter, a long row is one long cell
            rows.extend(_reader(start, delimiter))
    return Page(source, "", top, partial(_csv_rows, source, chain(start, lines)))


def _decoded(source: str, lines: Iterable[str]) -> Iterator[str]:
    try:
        yield from lines
    except UnicodeDecodeError as error:
        raise InputError(f"{source} {_NOT_TEXT}") from error


def _reader(lines: Iterable[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _csv_rows(source: str, lines: Iterable[str], delimiter: str) -> Rows:
    reader, line = _reader(chain(lines, [_END]), delimiter), 1
    unclosed = "a quote opens here and is not closed, so it would hide the rows below. Close it."
    try:
        for row in reader:
            if reader.line_num > line and (row[-1].endswith(_END) or _holds_rows(row, delimiter)):
                raise InputError(f"{source}, line {line}: {unclosed}")
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        cause = unclosed if reader.line_num > line else f"{error}. Check that it is a CSV table."
        raise InputError(f"{source}, line {line}: {cause}") from error


def _holds_rows(row: list[str], delimiter: str) -> bool:
    """Tell a remark of several lines from rows that lie between two stray quotes."""
    text = delimiter.join(row)
    lines = sum(bool(line.strip()) for line in text.split("\n"))
    return lines > 1 and text.count(delimiter) >= lines * (len(row) - 1)


def _unpacked_size(path: Path) -> int:
    size = path.stat().st_size
    if path.suffix.lower() in WORKBOOKS:
        with suppress(zipfile.BadZipFile, NotImplementedError), zipfile.ZipFile(path) as archive:
            return sum(member.file_size for member in archive.infolist())
    return size


def _workbook_pages(path: Path) -> Iterator[Page]:
    import python_calamine as calamine

    merges = path.suffix.lower() != ".ods"
    try:
        with path.open("rb") as file:
            book = calamine.CalamineWorkbook.from_filelike(file)
        for about in book.sheets_metadata:
            if about.visible == calamine.SheetVisibleEnum.Visible:
                sheet = book.get_sheet_by_name(about.name, load_merged_cells=merges)
                rows = sheet.to_python(skip_empty_area=False)
                for (first, column), (last, _) in sheet.merged_cell_ranges if merges else ():
                    for row in rows[first + 1 : last + 1]:  # a name beside several rows
                        row[column : column + 1] = rows[first][column : column + 1]
                yield _sheet_page(f"{path}, sheet {about.name!r}", about.name, rows)
    except calamine.CalamineError as error:
        raise InputError(
            f"{path} cannot be read as a workbook: {error}. Save it again as .xlsx or CSV UTF-8."
        ) from error


def _sheet_page(source: str, title: str, rows: list[list[Any]]) -> Page:
    def spelled(row: list[Any]) -> list[str]:
        return [str(cell).removesuffix(".0") if type(cell) is float else str(cell) for cell in row]

    top = {",": [*map(spelled, rows[:_TOP_ROWS])]}
    return Page(source, title, top, lambda _: enumerate(map(spelled, rows), 1))
