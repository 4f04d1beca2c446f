"""A table's scores in our units, with one row for each organ."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from nnunet_organbench.analysis.saved.headers import Meaning, is_distance
from nnunet_organbench.analysis.saved.shapes import Block
from nnunet_organbench.errors import InputError
from nnunet_organbench.io.sheets import Sheet
from nnunet_organbench.metrics.catalog import OWN


def reshape(block: Block, keys: pd.DataFrame, across: str) -> pd.DataFrame:
    """Return the block's scores in our units beside `keys`, with one column for each measure."""
    sheet, columns = block.sheet, block.columns
    places: dict[tuple[str, str], str] = {}
    for column, each in columns.items():
        if (other := places.setdefault((each.measure, each.subject), column)) != column:
            raise InputError(
                f"{sheet.source} has more than one column for {each.measure}: {other!r} and "
                f"{column!r}. Keep one."
            )
    in_mm = [
        column
        for column, each in columns.items()
        if (each.added.unit == "mm" if each.added else is_distance(each.measure))
        and each.scale == 1
    ]
    bare = {column: [cells.replace("mm", "") for cells in sheet.cells[column]] for column in in_mm}
    numbers = replace(sheet, cells={**sheet.cells, **bare}).numbers(columns)
    scaled = {
        key: _in_our_unit(sheet, column, values, columns[column])
        for (key, column), values in zip(places.items(), numbers.to_numpy().T, strict=True)
    }
    measures, subjects = (list(dict.fromkeys(each)) for each in zip(*places, strict=True))
    blank = np.full(len(keys), np.nan)
    table = keys
    if across:
        table = keys.take(np.arange(len(keys)).repeat(len(subjects)))
        table = table.assign(**{across: np.tile(np.array(subjects, object), len(keys))})
    for measure in measures:
        values = np.column_stack([scaled.get((measure, subject), blank) for subject in subjects])
        table = table.assign(**{measure: values.ravel()})
    _refuse_fractions(block, table)
    return table


def _in_our_unit(sheet: Sheet, column: str, values: np.ndarray, holds: Meaning) -> np.ndarray:
    share, added = holds.is_share, holds.added
    marked = sheet.text(column).str.contains("%").to_numpy() if sheet.holds(column, "%") else False

    def refuse(wrong: np.ndarray | bool, cause: str) -> None:
        if np.any(wrong):
            raise sheet.fault(sheet.lines[np.argmax(wrong)], column, cause)

    if share and holds.percent:
        values = values / np.where(marked, 1, 100)
    elif not share and added and (added.group == OWN or added.unit == "%"):
        values = values * np.where(marked, 100, 1)  # as typed, so that 85% and 85 are the same
    elif not share:
        refuse(marked, f"but {holds.measure} is no percentage. Fix it.")
        if holds.scale is None:
            raise InputError(
                f"{sheet.source}: {column!r} is in voxels, whose size is not known. Give the "
                "distances in mm, or remove them."
            )
        values = values * holds.scale
    finite = np.isfinite(values)  # tools write inf or -inf where a mask is empty
    lowest, highest = (added.lowest, added.highest) if added else (0, math.inf)
    fix = "Fix it, or empty it if it stands for no score."
    refuse(finite & (values < lowest), f"below {lowest:g}. {fix}")
    if share:
        fix = f"If these are percentages, name the column '{column} (%)'."
        cause = "above 100%. Fix it." if holds.percent else f"outside 0 to 1. {fix}"
        refuse(finite & (values > 1 + 1e-6), cause)
    else:
        refuse(finite & (values > highest), f"above {highest:g}. {fix}")
    return values


def _refuse_fractions(block: Block, table: pd.DataFrame) -> None:
    """No model scores under 1% throughout, so such numbers were fractions already."""
    for measure in {e.measure for e in block.columns.values() if e.percent and e.is_share}:
        values = table[measure].where(np.isfinite(table[measure]))
        best = values.groupby(table.get("model", np.zeros(len(table)))).max()
        if (low := (best > 0) & (best <= 0.01)).any():
            whose = f" of {low.idxmax()}" if "model" in table else ""
            raise InputError(
                f"{block.sheet.source} gives {measure} as a percentage, but no value{whose} is "
                "above 1. If they are fractions, remove the '%' from the name. Use one scale for "
                "all models."
            )
