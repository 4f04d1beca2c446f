"""`--cases`: a table that says outright which file is whose, for any layout."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import PathLike, user_path
from nnunet_organbench.io.cases import CaseList, Inputs, Masks, list_masks, locate
from nnunet_organbench.io.labels import is_background, organ_key
from nnunet_organbench.io.nnunet import traced
from nnunet_organbench.io.sheets import Sheet, name_key, read_sheet
from nnunet_organbench.wording import listing

CaseFile: TypeAlias = PathLike | pd.DataFrame

_COLUMNS = {
    "case": ("case_id", "subject", "patient", "id"),
    "source": ("model", "method"),
    "path": ("file", "filename", "filepath"),
    "organ": ("structure",),
}
_REFERENCE, _IMAGE = "reference", "image"
_SOURCES = {
    **dict.fromkeys((_REFERENCE, "ref", "truth", "ground truth", "ground_truth", "gt"), _REFERENCE),
    **dict.fromkeys((_IMAGE, "images"), _IMAGE),
}


@dataclass(frozen=True)
class _Row:
    line: int
    case: str
    source: str
    organ: str
    path: Path


def read_case_file(table: CaseFile) -> Inputs:
    """Read the columns case, source and path, and organ where a file is one organ's mask.

    A source is `reference`, `image`, or a model's name. Paths start from the table's folder.
    """
    source = table if isinstance(table, pd.DataFrame) else locate(table)
    sheet = read_sheet(source, _COLUMNS, required=("case", "source", "path"))
    home = source if isinstance(source, Path) else Path.cwd() / "cases"
    by_source: dict[str, dict[str, list[_Row]]] = {}
    for row in _rows(sheet, home.parent):
        by_source.setdefault(row.source, {}).setdefault(row.case, []).append(row)
    images = {case: rows[0].path for case, rows in by_source.pop(_IMAGE, {}).items()}
    if _REFERENCE not in by_source or len(by_source) < 2:
        raise InputError(
            f"{sheet.source} has the sources {listing(by_source) or 'none'}. Give rows with the "
            f"source {_REFERENCE}, and rows with the name of each model."
        )
    lists = {
        name: CaseList(
            home,
            "as listed",
            {case: _case(sheet, rows) for case, rows in cases.items()},
            title=f"{name} in {sheet.source}",
        )
        for name, cases in by_source.items()
    }
    reference = lists.pop(_REFERENCE)
    return Inputs(reference, {m: traced(m, each, home) for m, each in lists.items()}, images)


def _rows(sheet: Sheet, folder: Path) -> Iterator[_Row]:
    """Yield the rows, and then refuse all the faulty ones at once."""
    organs = sheet.text("organ") if "organ" in sheet.cells else [""] * len(sheet.lines)
    columns = (sheet.names(column) for column in ("case", "source", "path"))
    spellings: dict[tuple[str, str], str] = {}
    seen: dict[object, int] = {}
    faults = []
    for line, case, source, path, organ in zip(sheet.lines, *columns, organs, strict=True):
        case = spellings.setdefault(("case", name_key(case)), case)
        key = name_key(source)
        source = _SOURCES.get(key) or spellings.setdefault(("source", key), source)
        places = [folder / user_path(each) for each in (path, path.replace("\\", "/"))]
        try:
            file = locate(next(filter(Path.exists, places), places[0]))
        except (InputError, OSError):
            faults.append(sheet.fault(line, "path", f"but {places[0]} does not exist. Fix it."))
            continue
        if (first := seen.setdefault((case, source, organ_key(organ)), line)) != line:
            cause = f"as on line {first} for the same source. Keep one, or give each its organ."
            faults.append(sheet.fault(line, "case", cause))
        elif source != _IMAGE and (first := seen.setdefault(file.resolve(), line)) != line:
            faults.append(sheet.fault(line, "path", f"as on line {first}. List each file once."))
        elif not is_background(organ):
            yield _Row(line, case, source, organ, file)
    if faults:
        raise InputError("\n".join(map(str, faults)))


def _case(sheet: Sheet, rows: list[_Row]) -> Path | Masks:
    if not (whole := [row for row in rows if not row.organ]):
        place = f"{sheet.source}, for {rows[0].source} and the case {rows[0].case},"
        return Masks(place, {row.organ: row.path for row in rows})
    if len(rows) > 1:
        raise sheet.fault(whole[0].line, "organ", "but the case's other rows have one. Fill it in.")
    path = whole[0].path
    return Masks(str(path), list_masks(path)) if path.is_dir() else path
