"""The optional tables about cases (subgroups) and about models (costs)."""

from collections.abc import Collection
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.cells import is_empty, typed_number
from nnunet_organbench.io.readers.formats import volume_name
from nnunet_organbench.io.sheets import (
    Sheet,
    name_key,
    read_sheet,
)
from nnunet_organbench.wording import listing

CASE_HEADERS = ("case_id", "case_name", "image_id", "subject", "subject_id", "patient_id")
LOOSE_CASE_HEADERS = (
    *("patient", "subject_name", "scan_id", "scan", "filename", "file", "image_name", "image"),
    "name",
)
MODEL_HEADERS = (
    "model_name",
    "method",
    "algorithm",
    "network",
    "architecture",
    "experiment",
    "alg_name",
    "team",
)
_COSTS = {
    "parameters": ("params",),
    "gflops": (),
    "seconds": ("infer_s_vol",),
    "peak_memory_gb": ("peak_mem_gb",),
    "params_m": ("parameters_m",),
}


def case_names(texts: pd.Series) -> pd.Series:
    """Return the cases' names. Of a file, that is its name without the ending or the folder."""
    files = {text: PureWindowsPath(text) for text in texts.unique() if "." in text}
    names = {text: name for text, file in files.items() if (name := volume_name(Path(file.name)))}
    if len({*names.values()}) < len({(files[text].parent, name) for text, name in names.items()}):
        # Only the folders tell s01/seg.nii.gz from s02/seg.nii.gz.
        names = {text: text.removesuffix(files[text].name) + names[text] for text in names}
    return texts.map(names).fillna(texts) if names else texts


def loosely(name: str) -> str:
    """Return what spellings of a name share. Spreadsheets drop a number's leading zeros."""
    return name.lstrip("0") if name.isdigit() else name_key(name)


def read_case_table(path: Path, cases: Collection[str] | None) -> pd.DataFrame:
    """Read subgroups, indexed by case: numbers as floats, and the rest as text.

    Given `cases`, the index has their spelling and other rows are dropped.
    """
    sheet = read_sheet(path, {"case": (*CASE_HEADERS, "id", *LOOSE_CASE_HEADERS)}, ["case"])
    table = pd.DataFrame({name: _variable(sheet, name) for name in sheet.cells if name != "case"})
    if table.empty:
        raise InputError(f"{path} has no column besides the case. Add one, such as sex or scanner.")
    return _index_by(table, sheet, "case", case_names(sheet.names("case")), cases)


def read_costs(source: Path | pd.DataFrame, models: Collection[str] | None) -> pd.DataFrame:
    """Read whichever of parameters, gflops, seconds, peak_memory_gb and device are given."""
    sheet = read_sheet(source, {"model": MODEL_HEADERS, "device": (), **_COSTS}, ["model"])
    table = sheet.numbers([name for name in _COSTS if name in sheet.cells])
    for name, column in table.items():
        if (wrong := (column < 0) | np.isinf(column)).any():
            raise sheet.fault(wrong.idxmax(), name, "which is no cost. Fix or empty it.")
    if "parameters" in table and (fractions := table["parameters"] % 1 > 0).any():
        raise sheet.fault(
            fractions.idxmax(), "parameters", "not a count. For millions, name the column params_m."
        )
    if "params_m" in table:
        millions = table.pop("params_m")
        table["parameters"] = table.get("parameters", (millions * 1e6).round())
    table = table.where(table > 0).dropna(axis=1, how="all")
    if table.empty:
        raise InputError(
            f"{sheet.source} has no costs. Add a column for parameters, gflops, seconds or "
            "peak_memory_gb."
        )
    if "device" in sheet.cells:
        table["device"] = sheet.text("device")
    return _index_by(table, sheet, "model", sheet.names("model"), models)


def _variable(sheet: Sheet, column: str) -> pd.Series:
    """Return text, or if most cells are numbers, those as floats beside any words such as ">89"."""
    text = sheet.text(column)
    text = text.groupby(text.str.casefold()).transform("first")
    empty = text.map(is_empty) & (text.str.casefold() != "none")
    text = text.astype(object).mask(empty)
    is_number = text.map(lambda cell: pd.notna(cell) and pd.notna(typed_number(cell)))
    if 2 * is_number.sum() <= text.count():
        return text
    numbers = sheet.only(is_number, [column]).numbers([column])[column].reindex(text.index)
    return text.mask(is_number, numbers.where(np.isfinite(numbers)))


def _index_by(
    table: pd.DataFrame, sheet: Sheet, key: str, names: pd.Series, scored: Collection[str] | None
) -> pd.DataFrame:
    """Index by the scored names, whatever their letter case or, for numbers, leading zeros."""
    spelling = {loosely(name): name for name in scored or ()}
    exact = set(scored or ())
    matched = names.map(lambda name: name if name in exact else spelling.get(loosely(name), name))
    if (repeated := matched.duplicated()).any():
        raise sheet.fault(repeated.idxmax(), key, "which has a row already. Keep one.")
    table = table.set_axis(matched.to_numpy())
    if scored is None:
        return table
    if not table.index.isin(exact).any():
        raise InputError(
            f"{sheet.source} names no {key} that was scored: it has {listing(names, 3)}, and the "
            f"scores have {listing(sorted(exact), 3)}. Use the same names in both."
        )
    return table[table.index.isin(exact)]
