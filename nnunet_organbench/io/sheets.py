"""Tables: reading them as people save them, and writing CSV so that names stay text."""

import io
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, compress, islice
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_text
from nnunet_organbench.io.cells import decimal_mark, typed_number
from nnunet_organbench.io.pages import Page, Rows, file_pages, text_page
from nnunet_organbench.wording import listing

_CELLS_READ, _CELLS_WRITTEN = 20_000, 200_000  # at a time: as objects, they take much memory
_BETWEEN = "\0"
# A spreadsheet would run these as formulas. Our own guard is guarded too, so it can be undone.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


class MissingTable(InputError):
    """A page has no header with the required columns, or no rows under it."""


def csv_bytes(table: pd.DataFrame) -> bytes:
    """Encode a table, with an apostrophe before any text that starts like a formula."""
    out = io.BytesIO()
    out.write(_csv_lines([map(_quoted, table.columns)]))
    step = 1 + _CELLS_WRITTEN // (1 + table.shape[1])
    for start in range(0, len(table), step):
        columns = [_spelled(column) for _, column in table.iloc[start : start + step].items()]
        out.write(_csv_lines(zip(*columns, strict=True)))
    return out.getvalue()


def _csv_lines(rows: Iterable[Iterable[str]]) -> bytes:
    # A file's name need not be UTF-8, and neither need the case that is named after it.
    return ("\n".join(map(",".join, rows)) + "\n").encode(errors="backslashreplace")


def _spelled(column: pd.Series) -> list[str]:
    """Spell each distinct value once, which halves the time that pandas takes."""
    if column.dtype == object:  # a user's data frame may hold lists, which have no hash
        column = column.astype("string")
    codes, distinct = pd.factorize(column)
    if column.dtype == np.float64:
        texts = list(map(repr, (distinct.to_numpy() + 0.0).tolist()))  # -0.0 becomes 0.0
    else:
        texts = list(map(_quoted, distinct.to_numpy()))
    return np.array([*texts, ""], object)[codes].tolist()


def _quoted(value: object) -> str:
    text = f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else str(value)
    return '"' + text.replace('"', '""') + '"' if re.search('[,"\r\n]', text) else text


def name_key(name: str) -> str:
    """Return what spellings of a name share, whatever their case, spaces and Unicode form."""
    return " ".join(normalize("NFKC", name).casefold().split())


def column_key(header: str) -> str:
    """Reduce a header such as "HD95 (mm)" to "hd95mm"."""
    return re.sub(r"[\W_]", "", name_key(header))


@dataclass(frozen=True)
class Sheet:
    """A table's cells as text, with each row's line number.

    Attributes:
        cells: Each column's cells, packed into a few long strings, as they take the least memory.
            Known columns are under our names, and the others under their headers.
        headers: What the file calls each column.
    """

    source: str
    lines: pd.Index
    cells: Mapping[str, Sequence[str]]
    headers: Mapping[str, str]
    delimiter: str

    def fault(self, line: int, column: str, cause: str) -> InputError:
        """Word an error about one cell."""
        cell = next(islice(self._each(column), self.lines.get_loc(line), None))
        return InputError(f"{self.source}, line {line}: {column} is {cell[:80]!r}, {cause}")

    def text(self, column: str) -> pd.Series:
        """Return a column without stray spaces or the guard of `csv_bytes`."""
        clean = cache(_unguarded)  # so that equal cells are one object
        return pd.Series(np.fromiter(map(clean, self._each(column)), object), self.lines)

    def distinct(self, column: str) -> set[str]:
        """Return the different values of `text`."""
        return set(map(_unguarded, set(self._each(column))))

    def names(self, column: str) -> pd.Series:
        """Return `text`, which must be filled in on every row."""
        names = self.text(column)
        if not all(cells := np.asarray(names)):
            line = self.lines[np.argmax(cells == "")]
            raise self.fault(line, column, "but every row needs one. Fill or remove it.")
        return names

    def holds(self, column: str, pattern: str) -> bool:
        """Whether a regular expression is found in any cell of a column."""
        return any(re.search(pattern, block) for block in self.cells[column])

    def numbers(self, columns: Collection[str]) -> pd.DataFrame:
        """Return columns as floats, NaN where empty, whichever decimal mark they use."""
        if any(self.holds(column, ",") or self.holds(column, r"\.\d{3}\.") for column in columns):
            self._refuse_doubtful_marks(columns)
        values = np.empty((len(columns), len(self.lines)))
        for row, column in zip(values, columns, strict=True):
            parsed = chain.from_iterable(map(_parsed, self._blocks(column)))
            try:
                row[:] = np.fromiter(map(float, parsed), float, len(row))
            except TypeError:
                line = self.lines[list(map(typed_number, self._each(column))).index(None)]
                raise self.fault(line, column, "not a number. Fix or empty it.") from None
        return pd.DataFrame(values.T, self.lines, list(columns), copy=False)

    def only(self, kept: pd.Series, columns: Iterable[str] | None = None) -> "Sheet":
        """Return the `kept` rows, of every column or of those given."""
        flags = kept.tolist()
        cells = {
            column: [_BETWEEN.join(compress(self._each(column), flags))] if any(flags) else []
            for column in columns or self.cells
        }
        return replace(self, lines=self.lines[flags], cells=cells)

    def _blocks(self, column: str) -> Iterator[list[str]]:
        return (block.split(_BETWEEN) for block in self.cells[column])

    def _each(self, column: str) -> Iterator[str]:
        return chain.from_iterable(self._blocks(column))

    def _refuse_doubtful_marks(self, columns: Collection[str]) -> None:
        """Read 1,234 or 1.234 as a decimal only if the table's other numbers agree."""
        first: dict[tuple[str, bool], tuple[int, str]] = {}
        for column in columns:
            for line, cell in zip(self.lines, self._each(column), strict=True):
                first.setdefault(decimal_mark(cell), (line, column))
        marks = {mark for mark, sure in first if mark and sure}
        mixed = len(marks) > 1
        marks = marks or ({"."} if self.delimiter == "," else {".", ","})
        cause = (
            "which may be a decimal or thousands. Write numbers without thousands separators, "
            "and with one decimal mark throughout."
        )
        for (mark, sure), (line, column) in first.items():
            if not sure and (mark not in marks or mixed):
                raise self.fault(line, column, cause)


def _unguarded(cell: str) -> str:
    text = cell.strip()
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text


def _parsed(cells: list[str]) -> list[Any]:
    try:
        return [float(cell or "nan") for cell in cells]
    except ValueError:
        return list(map(typed_number, cells))


def read_sheet(
    source: Path | pd.DataFrame, columns: Mapping[str, Iterable[str]], required: Collection[str]
) -> Sheet:
    """Read a CSV file, a workbook's sheet, or a data frame as if it were one.

    Args:
        source: A title may stand above the header. Of a workbook, one sheet must have the header.
        columns: Our name for each known column, with its other spellings, the likeliest first.
        required: The columns that make a row the header.
    """

    def present(row: list[str]) -> int:
        return len({*name_columns(row, columns)} & {*required})

    sheets, faults = [], []
    for page in read_pages(source):
        delimiter, place, headers = find_header(page, present)
        ours = name_columns(headers, columns)
        try:
            if lacking := [column for column in required if column not in ours]:
                raise MissingTable(
                    f"{page.source} has no column for {listing(lacking)}. It needs a header row "
                    f"that names {listing(required)}."
                )
            sheets.append(read_below(page, delimiter, place, ours))
        except MissingTable as fault:
            faults.append(fault)
    if len(sheets) > 1:
        raise InputError(
            f"{listing(sheet.source for sheet in sheets)} each have a column for "
            f"{listing(required)}. Hide or remove all but one of these sheets."
        )
    if not sheets:
        raise faults[0] if faults else MissingTable(f"{source} has no visible sheet. Show one.")
    return sheets[0]


def read_pages(source: Path | pd.DataFrame) -> Iterator[Page]:
    """Yield the pages of a file, or of a data frame with whichever of its indexes has a name."""
    if isinstance(source, pd.DataFrame):
        named = [name for name in source.index.names if name and name not in source.columns]
        yield _frame_page("the data frame", source.reset_index(named) if named else source)
    elif source.suffix.lower() == ".jsonl":
        yield _frame_page(str(source), _json_lines(source))
    else:
        yield from file_pages(source)


def _frame_page(source: str, table: pd.DataFrame) -> Page:
    return text_page(source, io.TextIOWrapper(io.BytesIO(csv_bytes(table)), "utf-8"))


def _json_lines(path: Path) -> pd.DataFrame:
    lines = filter(str.strip, read_text(path).split("\n"))
    try:
        return pd.json_normalize(list(map(json.loads, lines)), sep="-")
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} does not have one JSON object on each line. Fix it.") from error


def name_columns(headers: Sequence[str], columns: Mapping[str, Iterable[str]]) -> list[str]:
    """Give our name to the likeliest spelling of each known column. Others keep their headers."""
    keys = [column_key(header) for header in headers]
    present, chosen = set(keys), {}
    for ours, others in columns.items():
        if spellings := [key for key in map(column_key, (ours, *others)) if key in present]:
            chosen[spellings[0]] = ours
    return [chosen.get(key, _unguarded(header)) for key, header in zip(keys, headers, strict=True)]


def find_header(page: Page, fit: Callable[[list[str]], int]) -> tuple[str, int, list[str]]:
    """Return the delimiter, the place and the cells of the first row that fits best."""
    rows = [(mark, place, row) for mark, top in page.top.items() for place, row in enumerate(top)]
    return max(rows, key=lambda each: fit(each[2]), default=(",", 0, []))


def read_below(page: Page, delimiter: str, place: int, columns: Sequence[str]) -> Sheet:
    """Read the rows under the header at `place`, into `columns`. An empty name skips one."""
    if twice := [name for name, times in Counter(columns).items() if name and times > 1]:
        raise InputError(
            f"{page.source} has more than one column for {listing(twice)}. Give each column a "
            "name of its own, in one header row."
        )
    headers = page.top[delimiter][place]
    width = max(number for number, name in enumerate(columns, 1) if name)
    rows = _filled(page, delimiter, islice(page.rows(delimiter), place + 1, None), headers, width)
    lines, cells = [], {name: list[str]() for name in columns if name}
    while block := dict(islice(rows, max(100, _CELLS_READ // width))):
        lines.append(np.fromiter(block, int))
        for name, column in zip(columns, zip(*block.values(), strict=False), strict=False):
            if name:
                cells[name].append(packed := _BETWEEN.join(column))
                if packed.count(_BETWEEN) >= len(block):
                    raise InputError(f"{page.source} is damaged: it holds zero bytes. Restore it.")
    if not lines:
        raise MissingTable(
            f"{page.source} has a header but no rows. Check that it is the right file."
        )
    named = dict(zip(columns, headers, strict=True))
    return Sheet(page.source, pd.Index(np.concatenate(lines)), cells, named, delimiter)


def _filled(page: Page, delimiter: str, rows: Rows, headers: list[str], width: int) -> Rows:
    """Yield each row that holds something."""
    for line, row in rows:
        if not "".join(row).strip() or row == headers:  # joined files repeat the header
            continue
        if len(row) != width and (len(row) < width or any(map(str.strip, row[width:]))):
            fix = (
                "Give the column a header, or clear the cell."
                if page.title
                else f"Complete or remove the row. Check its quotes: a value with a {delimiter!r} "
                "in it needs one at each end."
            )
            raise InputError(
                f"{page.source}, line {line}: {len(row)} cells under a header of {width}. {fix}"
            )
        yield line, row
