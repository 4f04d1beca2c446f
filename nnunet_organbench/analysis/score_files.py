"""Reading one file of saved scores: a CSV table, or nnU-Net's `summary.json`."""

import re
from collections.abc import Callable
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd

from nnunet_organbench.analysis.folder import FORMAT_VERSION, listed_hash, read_provenance
from nnunet_organbench.analysis.side_tables import CASE_HEADERS, MODEL_HEADERS, case_name
from nnunet_organbench.errors import InputError, unknown_choice
from nnunet_organbench.files import read_json
from nnunet_organbench.io.labels import load_label_set
from nnunet_organbench.io.sheets import Sheet, is_empty, read_sheet
from nnunet_organbench.metrics.catalog import METRICS, NSD_SWEEP_MM
from nnunet_organbench.scoring.scores import Scores
from nnunet_organbench.stats.cube import KEYS
from nnunet_organbench.wording import count, listing

UNKNOWN_FOLD = -1
_STATUSES = ("found", "missed", "spurious", "absent")
_NUMBERS = {
    **dict.fromkeys(METRICS, ()),
    "dice": ("dsc", "dice_score", "dice_coefficient"),
    "iou": ("jaccard",),
    "recall": ("sensitivity",),
    "hd95_mm": ("hd95", "95hd", "hausdorff95"),
    "hd_mm": ("hd", "hausdorff"),
    "assd_mm": ("assd",),
    "nsd": ("surface_dice",),
    **dict.fromkeys(["reference_ml", "predicted_ml", "tolerance_mm", "diagonal_mm"], ()),
    **dict.fromkeys(["finest_spacing_mm", *NSD_SWEEP_MM], ()),
}
_COLUMNS = {
    "model": MODEL_HEADERS,
    "fold": ("cv_fold", "fold_id"),
    "seed": ("random_seed", "training_seed"),
    "case": (*CASE_HEADERS, "patient"),
    "organ": ("structure", "organ_name", "roi"),
    "status": (),
    **_NUMBERS,
}
_SHARES = {*NSD_SWEEP_MM, *(column for column, metric in METRICS.items() if not metric.unit)}
_TOTALS = {"mean", "average", "median", "total", "sum", "overall", "std", "sd"}


def read_score_table(source: Path | pd.DataFrame) -> Scores:
    """Read a table with model, case, organ and a metric. Its index is the line numbers."""
    sheet = read_sheet(source, _COLUMNS, KEYS)
    if not any(column in sheet.cells for column in METRICS):
        raise InputError(f"{sheet.source} has no metric. Name a column one of {listing(METRICS)}.")
    names = {}
    for key in KEYS:
        names[key] = sheet.names(key)
        # "Average" may well be an ensemble's name, but no case or organ is called that.
        if (
            key != "model"
            and (totals := _each_distinct(names[key], str.casefold).isin(_TOTALS)).any()
        ):
            raise sheet.fault(totals.idxmax(), key, "which is a summary. Remove such rows.")
    table = sheet.numbers([column for column in sheet.cells if column in _NUMBERS])
    findings = []
    for column in table:
        if infinite := np.isposinf(table[column]).sum():
            table[column] = table[column].replace(np.inf, np.nan)
            findings.append(
                f"{sheet.source} has {count(infinite, 'infinite value')} of {column}, read as "
                "empty. If they are missed organs, the means flatter the models that missed them."
            )
        if "%" in sheet.headers[column]:
            table[column] /= np.where(sheet.text(column).str.contains("%"), 1, 100)
        most = 1 + 1e-6 if column in _SHARES else np.inf
        if (wrong := (table[column] < 0) | (table[column] > most)).any():
            fix = f"outside 0 to 1. For percentages, name the column '{column} (%)'."
            raise sheet.fault(wrong.idxmax(), column, fix if most < np.inf else "below 0. Mend it.")
    table = table.assign(**names)
    table["case"] = _each_distinct(table["case"], case_name)
    table["fold"] = _folds(sheet)
    if "seed" in sheet.cells:
        seeds = sheet.numbers(["seed"])["seed"]
        if (wrong := seeds.notna() & (seeds % 1 != 0)).any():
            raise sheet.fault(wrong.idxmax(), "seed", "not a whole number. Number the runs.")
        if seeds.notna().any():
            table["seed"] = seeds.astype("Int64")
    if "status" in sheet.cells:
        status = _each_distinct(sheet.text("status"), str.casefold)
        table["status"] = status.mask(status == "")
        if (wrong := ~status.isin(["", *_STATUSES])).any():
            cause = unknown_choice("status", table.at[wrong.idxmax(), "status"], _STATUSES)
            raise InputError(f"{sheet.source}, line {wrong.idxmax()}: {cause}")
    elif {"reference_ml", "predicted_ml"} <= set(table):
        table["status"] = _status(table["reference_ml"], table["predicted_ml"])
    order = [*list(_COLUMNS)[:6], *sheet.cells]
    table = table[[column for column in dict.fromkeys(order) if column in table]]
    record = _record_of(source) if isinstance(source, Path) else {}
    notes = record.get("notes", [])
    if unread := [column for column in sheet.cells if column not in _COLUMNS]:
        notes.append(f"These columns of the scores were not used: {listing(unread)}.")
    return Scores(
        table,
        settings=record.get("settings", {}),
        inputs=record.get("inputs", {}),
        findings=(*record.get("findings", ()), *findings),
        notes=tuple(notes),
    )


def read_nnunet_summary(path: Path) -> Scores:
    """Read Dice, IoU, precision and recall. The model and fold come from the file's place."""
    content = read_json(path)
    try:
        cases = content["metric_per_case"]
        rows = [
            (case_name(PureWindowsPath(case["reference_file"]).name), label, *(
                float(counts[key]) for key in ("TP", "FP", "FN")
            ))
            for case in cases
            for label, counts in case["metrics"].items()
        ]  # fmt: skip
        predicted = PureWindowsPath(cases[0]["prediction_file"]).parent.as_posix()
    except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
        raise InputError(
            f"{path} is not an nnU-Net v2 summary.json with scores for each case. Give one that "
            "is, or a CSV table."
        ) from error
    table = pd.DataFrame(rows, columns=["case", "organ", "tp", "fp", "fn"])
    tp, fp, fn = (table.pop(column) for column in ("tp", "fp", "fn"))
    folder = path.resolve().parent
    model, fold = _nnunet_place(folder.as_posix())
    fold = fold or _nnunet_place(predicted)[1]
    table.insert(0, "model", Path(model).name)
    table.insert(
        1, "fold", pd.array([None if fold in ("", "all") else int(fold)] * len(table), "Int64")
    )
    dataset = Path(model) / "dataset.json"
    if dataset.is_file():
        names = {ids: organ for organ, ids in load_label_set(dataset).organs.items()}
        table["organ"] = [
            names.get(tuple(map(int, re.findall(r"\d+", label))), label) for label in table["organ"]
        ]
    table = table.assign(
        status=_status(tp + fn, tp + fp),
        dice=2 * tp / (2 * tp + fp + fn),
        iou=tp / (tp + fp + fn),
        precision=tp / (tp + fp),
        recall=tp / (tp + fn),
    )
    trained = f"{path} is from fold_all, which is scored on the cases that it was trained on."
    return Scores(table.set_axis(table.index + 1), findings=(trained,) if fold == "all" else ())


def _nnunet_place(folder: str) -> tuple[str, str]:
    """Split a folder of predictions into the model's folder and the fold, if there is one."""
    if match := re.fullmatch(r"(.*)/fold_(\d+|all)/validation", folder):
        return match[1], match[2]
    if match := re.fullmatch(r"(.*)/crossval_results_folds[\d_]*(/postprocessed)?", folder):
        return match[1], str(UNKNOWN_FOLD)
    return folder, str(UNKNOWN_FOLD) if "/ensembles/ensemble___" in folder else ""


def _each_distinct(names: pd.Series, change: Callable[[str], str]) -> pd.Series:
    return names.map({name: change(name) for name in names.unique()})


def _status(reference: pd.Series, predicted: pd.Series) -> np.ndarray:
    return np.array(_STATUSES)[2 * (reference == 0) + (predicted == 0)]


def _folds(sheet: Sheet) -> pd.Series:
    cells = sheet.text("fold") if "fold" in sheet.cells else pd.Series("", sheet.lines)
    folds = {}
    for line, cell in cells.drop_duplicates().items():
        match = re.fullmatch(r"(?:fold[ _]?)?(-1|\d{1,9})(?:[.,]0+)?", cell, flags=re.IGNORECASE)
        if not (match or is_empty(cell)):
            raise sheet.fault(line, "fold", "not a number. Leave it empty for a held-out set.")
        folds[cell] = int(match[1]) if match else np.nan
    return cells.map(folds).astype("Int64")


def _record_of(path: Path) -> dict:
    """Return the provenance beside a `cases.csv`; of an edited file, only its warnings."""
    record = read_provenance(path.parent)
    if record is None or path.name not in record.get("outputs", {}):
        return {}
    if record["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} was written by a later release. Upgrade nnunet-organbench.")
    if record["outputs"][path.name] == listed_hash(path.read_bytes()):
        return record
    edited = f"{path.name} changed after scoring, so the settings recorded beside it are not cited."
    return {"findings": record.get("findings", []), "notes": [*record.get("notes", []), edited]}
