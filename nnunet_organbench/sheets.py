"""CSV files: reading them as people save them, and writing them so that names stay text."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_text
from nnunet_organbench.wording import listing

MAX_BYTES = 2**31
_HEADER_WITHIN_ROWS = 30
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
    return guarded.to_csv(index=False, lineterminator="\n").encode()


def name_key(name: str) -> str:
    """Return what spellings of a name share, whatever their letter case and kind of space."""
    return " ".join(name.casefold().split())


def column_key(header: str) -> str:
    """Reduce a header such as "HD95 (mm)" to "hd95mm"."""
    return re.sub(r"[\W_]", "", header.casefold())


@dataclass(frozen=True)
class Sheet:
    """A table's cells as text, indexed by line number.

    Known columns are under our names, and the others under their headers.
    """

    source: str
    cells: pd.DataFrame
    headers: Mapping[str, str]
    delimiter: str = ","

    def fault(self, line: int, column: str, cause: str) -> InputError:
        """Word an error about one cell."""
        cell = self.cells.at[line, column]
        return InputError(f"{self.source}, line {line}: {column} is {cell!r}, {cause}")

    def text(self, column: str) -> pd.Series:
        """Return a column without stray spaces or the guard of `csv_bytes`."""
        cells = self.cells[column]
        return cells.map({c: re.sub(f"^'(?={_FORMULA})", "", c.strip()) for c in cells.unique()})

    def names(self, column: str) -> pd.Series:
        """Return `text`, which must be filled in on every row."""
        names = self.text(column)
        if (empty := names == "").any():
            raise self.fault(empty.idxmax(), column, "but every row needs one. Fill or remove it.")
        return names

    def numbers(self, columns: Collection[str]) -> pd.DataFrame:
        """Return columns as floats, NaN where empty, whichever decimal mark they use."""
        cells = {column: self.cells[column].tolist() for column in columns}
        if any("," in "".join(column) for column in cells.values()):
            self._refuse_doubtful_marks(cells)
        parsed = {column: self._parse(column, cells[column]) for column in columns}
        return pd.DataFrame(parsed, index=self.cells.index, dtype=float)

    def _parse(self, column: str, cells: list[str]) -> list[float]:
        values: list[float] = []
        try:
            for cell in cells:
                try:
                    values.append(float(cell.replace(",", ".")))
                except ValueError:
                    values.append(_typed_number(cell))
        except ValueError:
            line = self.cells.index[len(values)]
            raise self.fault(line, column, "not a number. Mend or empty it.") from None
        return values

    def _refuse_doubtful_marks(self, cells: Mapping[str, list[str]]) -> None:
        """Read 1,234 or 1.234 as a decimal only if the table's other numbers agree."""
        marks, doubtful = set(), []
        for column, texts in cells.items():
            for line, cell in zip(self.cells.index, texts, strict=True):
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


def _typed_number(cell: str) -> float:
    if is_empty(cell):
        return np.nan
    text = " ".join(cell.replace("−", "-").split())
    if text.endswith("%"):
        return float(text[:-1].replace(",", ".").strip() + "e-2")
    if match := _GROUPED.fullmatch(text):
        text = text.replace(match[1], "")
    return float(text.replace(",", "."))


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
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        numbered = [(reader.line_num, row) for row in islice(reader, skipped, None)]
    except csv.Error as error:
        raise InputError(f"{name} is not a CSV table: {error}. Check its quotes.") from error
    rows = {
        line: row
        for line, row in numbered
        if any(map(str.strip, row)) and row != headers  # joined files repeat the header
    }
    width = max(place for place, header in enumerate(headers, 1) if header.strip())
    for line, row in rows.items():
        if len(row) < width or any(map(str.strip, row[width:])):
            raise InputError(
                f"{name}, line {line}: {len(row)} cells under a header of {width}. Complete or "
                f"remove the row, and put quotes around any value with a {delimiter!r} in it."
            )
    if not rows:
        raise InputError(f"{name} has a header but no rows. Check that it is the right file.")
    ours = [known.get(column_key(header), header.strip()) for header in headers[:width]]
    if twice := sorted({each for each in ours if each and ours.count(each) > 1}):
        raise InputError(f"{name} has more than one column for {listing(twice)}. Keep one.")
    cells = pd.DataFrame([row[:width] for row in rows.values()], list(rows), ours, dtype=object)
    named = dict(zip(ours, headers, strict=False))
    return Sheet(name, cells.drop(columns="", errors="ignore"), named, delimiter)


def _find_header(
    name: str, text: str, known: Mapping[str, str], required: Collection[str]
) -> tuple[str, int, list[str]]:
    """Return the delimiter, the number of rows up to and with the header, and the header."""
    lacking = list(required)
    start = text[:100_000]
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(start), delimiter=delimiter, skipinitialspace=True)
        for number, row in enumerate(islice(reader, _HEADER_WITHIN_ROWS), 1):
            present = {known.get(column_key(cell)) for cell in row}
            absent = [column for column in required if column not in present]
            if not absent:
                return delimiter, number, row
            lacking = min(lacking, absent, key=len)
    raise MissingColumn(
        f"{name} has no column for {listing(lacking)}. It needs a header row that names "
        f"{listing(required)}."
    )
