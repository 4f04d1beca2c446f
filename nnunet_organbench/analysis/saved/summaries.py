"""The summary.json of nnU-Net v2 and of nnU-Net v1."""

import os
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import pandas as pd

from nnunet_organbench.analysis.saved.headers import meaning
from nnunet_organbench.analysis.saved.organs import drop_background, name_organs
from nnunet_organbench.analysis.saved.origins import trace
from nnunet_organbench.analysis.saved.part import SIZES, Part
from nnunet_organbench.analysis.saved.places import Place
from nnunet_organbench.analysis.side_tables import case_names
from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_json
from nnunet_organbench.io.labels import LabelSet, load_label_set
from nnunet_organbench.io.nnunet import place_of
from nnunet_organbench.metrics.catalog import METRICS

_V1_SIZES = dict(zip(("Total Positives Reference", "Total Positives Test"), SIZES, strict=True))


def read_summary(path: Path, labels: LabelSet | None) -> Part:
    """Read the scores of each case. The model and the folds come from the file's place."""
    content = read_json(path)
    try:
        version, read = (2, _read_v2) if "metric_per_case" in content else (1, _read_v1)
        table, predicted = read(content)
        table["case"] = case_names(table["case"].map(lambda file: PureWindowsPath(file).name))
        recorded = Path(PureWindowsPath(predicted).parent.as_posix())
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(
            f"{path} is not an nnU-Net summary.json with scores for each case. Give one that is, "
            "or a table."
        ) from error
    part = Part(str(path), table.set_axis(table.index + 1), f"nnU-Net v{version}'s summary")
    if "hd95_mm" in table:
        part.record = {"settings": {"convention": "medpy"}}

    if own := place_of(Path(os.path.abspath(path)).parent):  # noqa: PTH100 (keeps a link's name)
        part.place = own.model.parts
    else:
        place = Place(path)
        if (fold := place.take_number("fold")) is not None:
            part.table["fold"] = pd.Series(fold, part.table.index, "Int64")
        part.place = place.model(with_sheet=False)
    folders = (path.resolve().parent, *(each.model for each in trace(part, path, recorded)))
    dataset = next((f for each in folders if (f := each / "dataset.json").is_file()), None)
    name_organs(part, labels, load_label_set(dataset) if dataset else None)
    drop_background(part)
    return part


def _read_v2(content: Any) -> tuple[pd.DataFrame, str]:
    cases = content["metric_per_case"]
    rows = [
        (case["reference_file"], label, *(float(counts[key]) for key in ("TP", "FP", "FN")))
        for case in cases
        for label, counts in case["metrics"].items()
    ]
    table = pd.DataFrame(rows, columns=["case", "organ", "tp", "fp", "fn"])
    _require_scores(table[["tp", "fp", "fn"]])
    tp, fp, fn = (table.pop(column) for column in ("tp", "fp", "fn"))
    table = table.assign(
        **dict(zip(SIZES, (tp + fn, tp + fp), strict=True)),
        dice=2 * tp / (2 * tp + fp + fn),
        iou=tp / (tp + fp + fn),
        precision=tp / (tp + fp),
        recall=tp / (tp + fn),
    )
    return table, cases[0]["prediction_file"]


def _read_v1(content: Any) -> tuple[pd.DataFrame, str]:
    cases = content["results"]["all"]
    rows = [
        {"case": case["reference"], "organ": label, **scores}
        for case in cases
        for label, scores in case.items()
        if label not in ("reference", "test")
    ]
    table = pd.DataFrame(rows)
    names = {name: meaning(name).measure for name in table if not meaning(name).subject}
    names = {name: each for name, each in names.items() if each in METRICS} | _V1_SIZES
    scores = table[table.columns.intersection(names)].astype(float).rename(columns=names)
    _require_scores(scores[scores.columns.intersection(METRICS)])
    return pd.concat([table[["case", "organ"]], scores], axis=1), cases[0]["test"]


def _require_scores(table: pd.DataFrame) -> None:
    highest = [METRICS[name].highest if name in METRICS else np.inf for name in table]
    if table.empty or ((table < 0) | (table > highest)).any(axis=None):
        raise ValueError("no scores, or impossible ones")
