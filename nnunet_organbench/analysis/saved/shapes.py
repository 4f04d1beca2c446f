"""Finding a table's header, and which of its columns hold which scores."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from nnunet_organbench.analysis.saved.added import Headers
from nnunet_organbench.analysis.saved.headers import (
    Meaning,
    is_derived,
    meaning,
    panoptica_meanings,
)
from nnunet_organbench.analysis.saved.organs import is_organ
from nnunet_organbench.analysis.saved.places import Place
from nnunet_organbench.analysis.side_tables import CASE_HEADERS, LOOSE_CASE_HEADERS, MODEL_HEADERS
from nnunet_organbench.errors import InputError
from nnunet_organbench.io.cells import is_empty, typed_number
from nnunet_organbench.io.labels import LabelSet, is_anatomical
from nnunet_organbench.io.pages import Page
from nnunet_organbench.io.sheets import (
    MissingTable,
    Sheet,
    column_key,
    find_header,
    name_columns,
    read_below,
)
from nnunet_organbench.metrics.catalog import CORE, group
from nnunet_organbench.wording import listing

KEY_COLUMNS = {
    "model": MODEL_HEADERS,
    "fold": ("cv_fold", "fold_id"),
    "seed": ("random_seed", "training_seed"),
    "case": (*CASE_HEADERS, *LOOSE_CASE_HEADERS, "id"),
    "organ": (
        *("structure", "organ_name", "structure_name", "roi", "roi_name", "label_name"),
        *("class_name", "label", "class", "region", "label_id", "class_id"),
    ),
    "status": (),
    "metric": ("metric_name", "measure"),
}
CORE_COLUMNS = listing(metric.column for metric in group(CORE))
_NUMBER = re.compile(r"[\d.,]+")
_FILLER = re.compile(r"val|validation|test|eval|score|value|3d|per.case")
_VALUE = ("value", "score", "metricvalue", "result")


@dataclass(frozen=True)
class Block:
    """Rows of a sheet in which each column of scores has one meaning."""

    sheet: Sheet
    columns: Mapping[str, Meaning]


@dataclass(frozen=True)
class Shape:
    """How a sheet is laid out.

    Attributes:
        across: "organ" or "model", if each has its own columns.
        words: The layout for a reader, in a few phrases.
        unused: The columns and metrics that we have no use for.
        unsure: Names across the top that may be organs or models.
    """

    blocks: list[Block]
    across: str
    words: list[str]
    unused: list[str]
    unsure: list[str]


def read_score_sheet(page: Page) -> Sheet:
    """Find the header of a table of scores, and read the rows under it."""
    delimiter, place, headers = find_header(page, _fit)
    if not _fit(headers):
        raise MissingTable(
            f"{page.source} has no column for case. It needs the scores of each case, not their "
            "means, under a header such as model, case, organ, dice."
        )
    names = name_columns(headers, KEY_COLUMNS)
    if "case" not in names:
        names[0] = "case"
    width = max(number for number, name in enumerate(names, 1) if name)
    names[:width] = [name or f"column {number}" for number, name in enumerate(names[:width], 1)]
    return read_below(page, delimiter, place, names)


def _fit(row: list[str]) -> int:
    """Rate a row as the header. A first column with no name may be the cases, as pandas writes."""
    names = name_columns([cell for cell in row if not _NUMBER.fullmatch(cell)], KEY_COLUMNS)
    if "case" not in names and (not row or column_key(row[0]) not in ("", "label", "unnamed0")):
        return 0
    scored = {"metric", "organ"}.intersection(names) or any(
        meaning(name).measure or is_organ(name, None) for name in names[:200]
    )
    if "case" in names:
        return 4 if scored else 3 if len(row) > 1 else 0
    if any(re.fullmatch(r"\d*[.,]\d+", cell) for cell in row):
        return 0
    return 2 if scored else int(len(row) > 1 and all(row[1:]) and not row[0])


def find_shape(sheet: Sheet, place: Place, labels: LabelSet | None, read: Headers) -> Shape:
    """Tell which columns hold which scores."""
    read = replace(read, has_organs="organ" in sheet.cells)
    others = [column for column in sheet.cells if column not in KEY_COLUMNS]
    across = next((key for key in ("organ", "model") if key not in sheet.cells), "")
    words = []
    if panoptica := panoptica_meanings(others):
        words = ["panoptica's scores of whole masks (global_bin)"]
        unused = [column.rpartition("-")[2] for column in others if column not in panoptica]
        return Shape([Block(sheet, panoptica)], "organ", words, unused, [])
    if any(column.endswith("-sq") for column in others):
        raise MissingTable(
            f"{sheet.source} has panoptica's scores of instances only. Run it with global_metrics."
        )
    blocks, unused = _metric_rows(sheet, others, across, labels, read)
    if blocks:
        words.append("a row for each metric")
    elif columns := _metric_columns({column: read(column) for column in others}, across, labels):
        blocks = [Block(sheet, columns)]
    elif (metric := not unused and place.metric()) and (
        columns := _plain_columns(sheet, others, across, metric)
    ):
        blocks = [Block(sheet, columns)]
        words.append("the metric in the name of the file or sheet")
    else:
        raise MissingTable(
            f"{sheet.source} has no metric: it names {listing(unused or sheet.cells)}. "
            f"Name a column one of {CORE_COLUMNS}, or use --metric NAME:higher for another. If "
            "each column is an organ, add a column 'metric', or name the file after the metric, "
            "as in dice.csv or dice_percent.csv."
        )
    used = {column: each for block in blocks for column, each in block.columns.items()}
    unused += [
        column for column in others if column not in used and sheet.holds(column, r"[^\0\s]")
    ]
    subjects = list(dict.fromkeys(each.subject for b in blocks for each in b.columns.values()))
    if not any(subjects):
        return Shape(blocks, "", words, unused, [])
    has_organs = any(is_organ(subject, labels) for subject in subjects)
    sure = has_organs or across == "model" or "model" in sheet.cells
    sure = sure or any(map(is_anatomical, subjects))
    if across == "model" and has_organs:
        raise InputError(
            f"{sheet.source} names organs both in its column {sheet.headers['organ']!r} and in "
            "its header. Rename or remove that column."
        )
    words.append(f"a column for each {across} ({listing(subjects, 4)})")
    return Shape(blocks, across, words, unused, [] if sure else subjects)


def _metric_columns(
    meanings: Mapping[str, Meaning], across: str, labels: LabelSet | None
) -> dict[str, Meaning]:
    """Choose between columns such as "Dice" and columns such as "Dice_liver"."""
    subjects = {each.subject.lower() for each in meanings.values() if each.is_metric}
    if len(subjects) == 1 and _FILLER.fullmatch(min(subjects)):  # val_dice and val_hd95
        meanings = {column: replace(each, subject="") for column, each in meanings.items()}
    plain = {column: each for column, each in meanings.items() if each.measure and not each.subject}
    about = {
        column: each
        for column, each in meanings.items()
        if across and each.measure and each.subject and not is_derived(each.subject)
    }
    first = next((each.measure for each in plain.values() if each.is_metric), None)
    alike = [each.subject for each in about.values() if each.measure == first]
    if first and not (across == "organ" and (alike[1:] or any(is_organ(s, labels) for s in alike))):
        return plain
    return about


def _plain_columns(
    sheet: Sheet, others: list[str], across: str, metric: Meaning
) -> dict[str, Meaning]:
    """Give one metric to the column of values, or else to each organ's or model's column."""
    if values := _value_columns(others):
        own = {values[0]: replace(meaning(values[0]), subject=metric.subject)}
    else:
        own = {column: meaning(column) for column in others if across}
    return {
        column: replace(
            each,
            measure=metric.measure,
            scale=metric.scale if each.scale == 1 else each.scale,
            percent=metric.percent or each.percent,
            added=metric.added,
        )
        for column, each in own.items()
        if values or (each.subject and not is_derived(each.subject) and _has_numbers(sheet, column))
    }


def _metric_rows(
    sheet: Sheet, others: list[str], across: str, labels: LabelSet | None, read: Headers
) -> tuple[list[Block], list[str]]:
    """Split a sheet by its column of metrics. Return those that we do not know as well."""
    if "metric" not in sheet.cells:
        return [], []
    names = sheet.names("metric")
    meanings = {name: read(name) for name in names.unique()}
    # With a column of values, a metric may name the organ too, as Dice_liver does.
    known = _metric_columns(meanings, across if _value_columns(others) else "", labels)
    parts = {name: sheet.only(names == name) for name in known}
    blocks = [
        Block(rows, _plain_columns(rows, others, across, known[name]))
        for name, rows in parts.items()
    ]
    return [block for block in blocks if block.columns], [n for n in meanings if n not in known]


def _value_columns(columns: list[str]) -> list[str]:
    return [column for column in columns if column_key(meaning(column).subject) in _VALUE]


def _has_numbers(sheet: Sheet, column: str) -> bool:
    """A column of words is no organ's. One that is empty may be, if a word says so, as NaN does."""
    cells = sheet.distinct(column)
    if any(typed_number(cell) is not None and not is_empty(cell) for cell in cells):
        return True
    return any(cells) and all(map(is_empty, cells))
