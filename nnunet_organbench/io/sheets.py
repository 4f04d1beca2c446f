"""CSV files: reading them as people save them, and writing them so that names stay text."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
from pydantic_core import to_json

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_text
from nnunet_organbench.wording import listing

MAX_BYTES = 2**31
_HEADER_WITHIN_ROWS = 30
_ROWS_AT_A_TIME = 2000  # as Python objects, cells take ten times the memory
_TEXT = np.dtypes.StringDType()
_NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "<na>", "null", "none", "-", "–", "—"}
# A spreadsheet would run these as formulas. Our own guard is guarded too, so it can be undone.
_FORMULA = r"'*[=+\-@\t\r]"
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,'’ ])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_DECIMAL_OR_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")


class MissingColumn(InputError):
    """No row of the table is a header with the required columns."""


def csv_bytes(table: pd.DataFrame) -> bytes:
    """Encode a table, with an apostrophe before any text that starts like a formula."""
    guarded = table.copy()
    for name, column in table.select_dtypes(exclude=["number", "bool"]).items():
        formulas = {text: f"'{text}" for text in column.unique() if re.match(_FORMULA, str(text))}
        if formulas:
            guarded[name] = column.astype(object).replace(formulas)
    out = io.BytesIO()
    for start in range(0, len(table) or 1, 10 * _ROWS_AT_A_TIME):
        rows = guarded.iloc[start : start + 10 * _ROWS_AT_A_TIME].copy()
        for place in np.flatnonzero(table.dtypes == np.float64):
            cells = _spelled(rows.iloc[:, place].to_numpy())
            rows.isetitem(place, pd.Series(cells, rows.index, object))
        rows.to_csv(out, header=not start, index=False, lineterminator="\n")
    return out.getvalue()


def _spelled(values: np.ndarray) -> list[str]:
    """Write floats as pandas does, but several times faster. The two differ only in exponents."""
    cells = to_json(values.tolist()).decode()[1:-1].replace("NaN", "").split(",")[: len(values)]
    sizes = np.abs(values)
    for place in np.flatnonzero(((sizes > 0) & (sizes < 1e-4)) | (sizes >= 1e15)):
        cells[place] = str(values[place])
    return cells


def name_key(name: str) -> str:
    """Return what spellings of a name share, whatever their case, spaces and Unicode form."""
    return " ".join(normalize("NFKC", name).casefold().split())


def column_key(header: str) -> str:
    """Reduce a header such as "HD95 (mm)" to "hd95mm"."""
    return re.sub(r"[\W_]", "", header.casefold())


@dataclass(frozen=True)
class Sheet:
    """A table's cells as text, with each row's line number.

    Known columns are under our names, and the others under their headers.
    """

    source: str
    lines: pd.Index
    cells: Mapping[str, np.ndarray]
    headers: Mapping[str, str]
    delimiter: str

    def fault(self, line: int, column: str, cause: str) -> InputError:
        """Word an error about one cell."""
        cell = self.cells[column][self.lines.get_loc(line)]
        return InputError(f"{self.source}, line {line}: {column} is {cell!r}, {cause}")

    def text(self, column: str) -> pd.Series:
        """Return a column without stray spaces or the guard of `csv_bytes`."""
        codes, distinct = pd.factorize(self.cells[column].astype(object))
        clean = [re.sub(f"^'(?={_FORMULA})", "", cell.strip()) for cell in distinct]
        return pd.Series(np.array(clean, object)[codes], self.lines)

    def names(self, column: str) -> pd.Series:
        """Return `text`, which must be filled in on every row."""
        names = self.text(column)
        if (empty := names == "").any():
            raise self.fault(empty.idxmax(), column, "but every row needs one. Fill or remove it.")
        return names

    def numbers(self, columns: Collection[str]) -> pd.DataFrame:
        """Return columns as floats, NaN where empty, whichever decimal mark they use."""
        try:
            parsed = {column: _plain_numbers(self.cells[column]) for column in columns}
        except ValueError:
            cells = {column: self.cells[column].tolist() for column in columns}
            if any("," in "".join(column) for column in cells.values()):
                self._refuse_doubtful_marks(cells)
            parsed = {column: self._typed_numbers(column, cells[column]) for column in columns}
        return pd.DataFrame(parsed, index=self.lines, dtype=float)

    def where(self, column: str, kept: pd.Series) -> "Sheet":
        """Return one column, with only the `kept` cells filled in."""
        return replace(self, cells={column: np.where(kept.to_numpy(), self.cells[column], "")})

    def _typed_numbers(self, column: str, cells: list[str]) -> np.ndarray:
        values = list(map(typed_number, cells))
        if None in values:
            line = self.lines[values.index(None)]
            raise self.fault(line, column, "not a number. Mend or empty it.")
        return np.array(values)

    def _refuse_doubtful_marks(self, cells: Mapping[str, list[str]]) -> None:
        """Read 1,234 or 1.234 as a decimal only if the table's other numbers agree."""
        marks, doubtful = set(), []
        for column, texts in cells.items():
            for line, cell in zip(self.lines, texts, strict=True):
                if match := _DECIMAL_OR_THOUSANDS.fullmatch(cell.strip()):
                    doubtful.append((line, column, match[1]))
                elif "," in cell or "." in cell:
                    marks.add("," if cell.rfind(",") > cell.rfind(".") else ".")
        marks = marks or ({"."} if self.delimiter == "," else {".", ","})
        cause = (
            "which may be a decimal or thousands. Write numbers without thousands separators, "
            "and with one decimal mark throughout."
        )
        for line, column, mark in doubtful:
            if mark not in marks:
                raise self.fault(line, column, cause)


def is_empty(cell: str) -> bool:
    """Whether a cell is blank, or one of the usual words for "no value"."""
    return cell.strip().casefold() in _NO_VALUE


def _plain_numbers(cells: np.ndarray) -> np.ndarray:
    values, filled = np.full(len(cells), np.nan), cells != ""
    values[filled] = cells[filled].astype(float)
    return values


def typed_number(cell: str) -> float | None:
    """Read a number as people type it. An empty cell is NaN, and other text None."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        if is_empty(cell):
            return np.nan
    text = " ".join(cell.replace("−", "-").split())
    if text.endswith("%"):
        text = text[:-1].strip() + "e-2"
    elif match := _GROUPED.fullmatch(text):
        text = text.replace(match[1], "")
    with suppress(ValueError):
        return float(text.replace(",", "."))
    return None


def read_sheet(
    source: Path | pd.DataFrame, columns: Mapping[str, Iterable[str]], required: Collection[str]
) -> Sheet:
    """Read a CSV file, or a data frame as if it were one.

    Args:
        source: Separated by commas, semicolons or tabs, perhaps with a title above the header.
        columns: Our name for each known column, with its other spellings.
        required: The columns that make a row the header.
    """
    if isinstance(source, pd.DataFrame):
        name, text = "the data frame", csv_bytes(source).decode()
    elif source.is_file() and source.stat().st_size > MAX_BYTES:
        raise InputError(f"{source} is larger than 2 GiB. Compare fewer scores at a time.")
    else:
        name, text = str(source), read_text(source)
    known = {column_key(each): ours for ours, others in columns.items() for each in (ours, *others)}
    try:
        delimiter, skipped, headers = _find_header(name, text, known, required)
        width = max(place for place, header in enumerate(headers, 1) if header.strip())
        rows = _rows(name, text, delimiter, skipped, headers, width)
        lines: list[int] = []
        blocks = []
        while block := dict(islice(rows, _ROWS_AT_A_TIME)):
            lines += block
            blocks.append(np.array([*block.values()], _TEXT))
    except csv.Error as error:
        raise InputError(f"{name} is not a CSV table: {error}. Check its quotes.") from error
    if not lines:
        raise InputError(f"{name} has a header but no rows. Check that it is the right file.")
    ours = [known.get(column_key(header), header.strip()) for header in headers[:width]]
    if twice := sorted({each for each in ours if each and ours.count(each) > 1}):
        raise InputError(f"{name} has more than one column for {listing(twice)}. Keep one.")
    cells = {
        column: np.concatenate([block[:, place] for block in blocks])
        for place, column in enumerate(ours)
        if column
    }
    return Sheet(name, pd.Index(lines), cells, dict(zip(ours, headers, strict=False)), delimiter)


def _reader(text: str, delimiter: str) -> Any:
    lines = (match[0] for match in re.finditer(r".*\n|.+", text))  # io.StringIO would copy it all
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _rows(
    name: str, text: str, delimiter: str, skipped: int, headers: list[str], width: int
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that holds something, with its line number."""
    reader = _reader(text, delimiter)
    for row in islice(reader, skipped, None):
        if not any(map(str.strip, row)) or row == headers:  # joined files repeat the header
            continue
        if len(row) < width or any(map(str.strip, row[width:])):
            raise InputError(
                f"{name}, line {reader.line_num}: {len(row)} cells under a header of {width}. "
                f"Complete or remove the row, and put quotes around any value with a "
                f"{delimiter!r} in it."
            )
        yield reader.line_num, row[:width]


def _find_header(
    name: str, text: str, known: Mapping[str, str], required: Collection[str]
) -> tuple[str, int, list[str]]:
    """Return the delimiter, the number of rows up to and with the header, and the header."""
    lacking = list(required)
    start = text[:100_000]
    for delimiter in ",;\t|":
        for number, row in enumerate(islice(_reader(start, delimiter), _HEADER_WITHIN_ROWS), 1):
            present = {known.get(column_key(cell)) for cell in row}
            absent = [column for column in required if column not in present]
            if not absent:
                return delimiter, number, row
            lacking = min(lacking, absent, key=len)
    raise MissingColumn(
        f"{name} has no column for {listing(lacking)}. It needs a header row that names "
        f"{listing(required)}."
    )
