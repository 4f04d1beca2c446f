"""Reading a table of scores: a CSV file, each sheet of a workbook, or a data frame."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from nnunet_organbench.analysis.saved.added import Headers
from nnunet_organbench.analysis.saved.headers import LESSER_SUMMARY, is_summary
from nnunet_organbench.analysis.saved.organs import drop_background, is_organ, name_organs
from nnunet_organbench.analysis.saved.origins import trace, trained_on_its_cases
from nnunet_organbench.analysis.saved.part import STATUSES, Part, each_distinct
from nnunet_organbench.analysis.saved.places import Place
from nnunet_organbench.analysis.saved.shapes import (
    CORE_COLUMNS,
    Shape,
    find_shape,
    read_score_sheet,
)
from nnunet_organbench.analysis.saved.values import reshape
from nnunet_organbench.analysis.side_tables import case_names
from nnunet_organbench.errors import InputError, unknown_choice
from nnunet_organbench.io.cells import is_empty
from nnunet_organbench.io.labels import LabelSet, is_known_organ
from nnunet_organbench.io.sheets import MissingTable, Sheet, column_key, read_pages
from nnunet_organbench.metrics.catalog import METRICS, NSD_SWEEP_MM, Metric
from nnunet_organbench.wording import listing

ONE_ORGAN = "foreground"
_NAMES = ("model", "case", "organ")
_FOLD_ALL = re.compile(r"(?i)(fold[ _]?)?all")
_PANOPTICA_INSTANCE = re.compile(r".+-.+_inst_\d+")


def read_score_tables(
    source: Path | pd.DataFrame,
    labels: LabelSet | None,
    asked: tuple[Metric, ...] = (),
    *,
    ours: bool = False,
) -> list[Part]:
    """Read each sheet that holds scores. In a table that is `ours`, every name is what it says."""
    found, faults, skipped, read = [], [], [], Headers(asked)
    for page in read_pages(source):
        place = Place(source if isinstance(source, Path) else None, page.title, read)
        try:
            sheet, notes = read_score_sheet(page), list[str]()
            if not ours:
                sheet, notes = _without_summaries(sheet)
            found.append((sheet, find_shape(sheet, place, labels, read), place, notes))
        except MissingTable as fault:
            faults.append(fault)
            skipped += [page.title] if page.top[","] else []
    if not found:
        raise faults[0] if faults else InputError(f"{source} has no visible sheet. Show one.")
    parts = []
    for sheet, shape, place, notes in found:
        for part in _parts(sheet, shape, place, labels, several=len(found) > 1):
            if isinstance(source, Path) and part.place and "fold" not in sheet.cells:
                trace(part, source)
            name_organs(part, labels)
            if not ours:
                drop_background(part)
                _refuse_other_rows(part, sheet)
            part.notes += notes
            parts.append(part)
    if skipped:
        parts[0].notes.append(f"{source}: no scores were found in the sheets {listing(skipped)}.")
    return parts


def _without_summaries(sheet: Sheet) -> tuple[Sheet, list[str]]:
    """Leave out rows such as "Mean", and panoptica's rows for single instances."""
    names = {key: sheet.distinct(key) for key in _NAMES if key in sheet.cells}
    found = {key: set(filter(is_summary, own)) for key, own in names.items()}
    if found["case"]:
        found["case"].update(filter(LESSER_SUMMARY.fullmatch, names["case"]))
    if column_key(sheet.headers["case"]) == "subjectname":
        found["case"].update(filter(_PANOPTICA_INSTANCE.fullmatch, names["case"]))
    rows = {key: sheet.text(key).isin(own) for key, own in found.items() if own}
    if "model" in rows:  # "Average" may well be an ensemble's name
        rows["model"] &= sheet.text("case") == ""
    left_out = pd.DataFrame(rows, sheet.lines).any(axis=1)
    if not left_out.any():
        return sheet, []
    called = listing(sorted({name for key in rows if rows[key].any() for name in found[key]}), 6)
    if left_out.all():
        raise MissingTable(
            f"{sheet.source} has only summary rows ({called}). Give the scores of each case and "
            "organ."
        )
    return sheet.only(~left_out), [f"These rows are no case or organ, and were left out: {called}."]


def _parts(
    sheet: Sheet, shape: Shape, place: Place, labels: LabelSet | None, several: bool
) -> Iterator[Part]:
    keys, words = _keys(sheet), list(shape.words)
    meanings = [each for block in shape.blocks for each in block.columns.values()]
    measures = {each.measure for each in meanings}
    metrics = {each.measure for each in meanings if each.added or each.measure in METRICS}
    if len(metrics or measures) == 1:
        place.drop_metric(*(metrics or measures))
    if "organ" not in keys and shape.across != "organ":
        only = next(iter(labels.organs)) if labels and len(labels.organs) == 1 else ONE_ORGAN
        keys["organ"] = organ = place.take_organ() or only
        words.append(f"one organ, called {organ}")
    unnamed = "model" not in keys and shape.across != "model"
    for key in ("fold", "seed"):
        if unnamed and key not in sheet.cells and (number := place.take_number(key)) is not None:
            keys[key] = pd.Series(number, keys.index, "Int64")
            words.append(f"the {key} in the path")
    for key in _NAMES:
        if key in sheet.cells and column_key(header := sheet.headers[key]) != key:
            words.append(f"the {key} in {repr(header.strip()) if header else 'the first column'}")
    findings = []
    if "fold" in sheet.cells and any(map(_FOLD_ALL.fullmatch, sheet.distinct("fold"))):
        findings.append(trained_on_its_cases(f"A model in {sheet.source}"))
    doubt = shape.unsure and (
        f"{sheet.source}: the columns {listing(shape.unsure, 4)} may be organs or models. If they "
        "are organs, name the model, as NAME=PATH. If they are models, add a column 'organ'."
    )
    tolerances = sorted(
        each for each in measures if each.startswith("nsd_") and each not in metrics
    )
    lone = "nsd" not in measures and len(tolerances) == 1
    spare = [] if lone else [each for each in tolerances if each not in NSD_SWEEP_MM]
    if not lone and not metrics:
        raise InputError(
            f"{sheet.source} has only {listing(sorted(measures))}. Name one column after a metric "
            f"to compare on: {CORE_COLUMNS}."
        )
    unused = listing(dict.fromkeys([*shape.unused, *spare]), 30)
    for block in shape.blocks:
        table = reshape(block, keys.reindex(block.sheet.lines), shape.across)
        table = table.drop(columns=spare, errors="ignore")
        if lone and tolerances[0] in table:
            table["nsd"] = table.pop(tolerances[0])
            table["tolerance_mm"] = float(tolerances[0].removeprefix("nsd_").removesuffix("mm"))
        yield Part(
            sheet.source,
            table,
            layout=listing(words),
            place=place.model(with_sheet=several) if unnamed else (),
            doubt=doubt or "",
            findings=list(findings),
            unused=shape.unused,
            notes=[f"These columns of the scores were not used: {unused}."] if unused else [],
        )


def _keys(sheet: Sheet) -> pd.DataFrame:
    """Read the columns that say whose scores a row holds."""
    keys = pd.DataFrame({key: sheet.names(key) for key in _NAMES if key in sheet.cells})
    keys["case"] = case_names(keys["case"])
    for key in ("fold", "seed"):
        if key in sheet.cells:
            keys[key] = _numbered(sheet, key)
    if "status" in sheet.cells:
        status = each_distinct(sheet.text("status"), str.casefold)
        keys["status"] = status.mask(status == "")
        if (wrong := ~status.isin(["", *STATUSES])).any():
            cause = unknown_choice("status", status[wrong.idxmax()], STATUSES)
            raise InputError(
                f"{sheet.source}, line {wrong.idxmax()}: {cause} If the column means something "
                "else, rename it."
            )
    return keys


def _numbered(sheet: Sheet, key: str) -> pd.Series:
    """Read the folds or the seeds, as "2", "2.0" or "fold_2"."""
    cells = sheet.text(key)
    numbers = {}
    for line, cell in cells.drop_duplicates().items():
        match = re.fullmatch(rf"(?i)(?:{key}[ _]?)?(-1|\d{{1,18}})(?:[.,]0+)?", cell)
        if not (match or is_empty(cell) or (key == "fold" and _FOLD_ALL.fullmatch(cell))):
            fix = "Leave it empty for a held-out set." if key == "fold" else "Number the runs."
            raise sheet.fault(line, key, f"not a whole number. {fix}")
        numbers[cell] = int(match[1]) if match else None
    return cells.map(pd.Series(numbers, dtype="Int64"))


def _refuse_other_rows(part: Part, sheet: Sheet) -> None:
    """Stop if what stands in the column of cases are row numbers or organs, or a mean is left."""
    cases = part.table["case"].unique()
    numbered = not column_key(sheet.headers["case"]).removeprefix("unnamed0") and cases[0] == "0"
    if numbered or all(map(is_known_organ, cases)):
        raise InputError(
            f"{sheet.source} has no column for case: {sheet.headers['case'] or 'the first column'} "
            f"holds {listing(cases, 3)}. Give each case a row, and its name in a column 'case'."
        )
    worded = [case for case in cases if not re.search(r"\d", case)]
    if len(worded) <= 5 and len(cases) - len(worded) >= 3:
        _refuse_mean(part, "case", worded)
    *others, last = part.table["organ"].unique()
    if len(others) > 1 and len(cases) > 2 and not is_organ(last, None):
        _refuse_mean(part, "organ", [last])


def _refuse_mean(part: Part, key: str, suspects: list[str]) -> None:
    """Tell a summary by its numbers, whatever its language."""
    by = [name for name in _NAMES if name != key and name in part.table]
    for metric in part.table.columns.intersection(METRICS)[:1] if suspects else ():
        values = part.table.set_index(by)[metric]
        others = values[~part.table[key].isin(suspects).to_numpy()].groupby(level=by)
        for name in suspects if (others.std() > 1e-9).any() else ():
            own = values[(part.table[key] == name).to_numpy()].dropna()
            means = others.mean().reindex(own.index)
            rounded = [np.isclose(own, means.round(digits), 0, 1e-9) for digits in range(2, 10)]
            if len(own) and np.any(rounded, axis=0).all():
                raise InputError(
                    f"{part.source}: the {key} {name!r} has the mean of the other {key}s, so it "
                    "seems to be a summary. Remove it, or call it 'Mean'."
                )
