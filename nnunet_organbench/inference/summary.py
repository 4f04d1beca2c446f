"""nnU-Net's `summary.json`, from one pass over each pair of maps and not a dozen for each label."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import compress, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from nibabel.orientations import apply_orientation
from nnunetv2.evaluation.evaluate_predictions import load_summary_json, save_summary_json
from nnunetv2.utilities.label_handling.label_handling import LabelManager

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.readers.formats import open_volume
from nnunet_organbench.io.readers.maps import read_label_map
from nnunet_organbench.io.written import Written
from nnunet_organbench.metrics.overlap import dice, iou
from nnunet_organbench.processes import for_each

SUMMARY = "summary.json"


def write_summary(
    references: Path, written: Written, maps: Sequence[str], labels: LabelManager
) -> dict[str, Any]:
    """Count each map against its namesake in `references`, and write the summary beside them."""
    regions = _regions(labels)

    def count(name: str) -> dict[str, Any]:
        reference, prediction = references / name, written.folder / name
        return {
            "reference_file": str(reference),
            "prediction_file": str(prediction),
            "metrics": _count(reference, prediction, labels),
        }

    cases = for_each(count, sorted(maps), "Counting voxels")
    means = {r: pd.DataFrame([case["metrics"][r] for case in cases]).mean() for r in regions}
    summary = {
        "metric_per_case": cases,
        "mean": {region: mean.to_dict() for region, mean in means.items()},
        "foreground_mean": pd.DataFrame([*means.values()]).mean(skipna=False).to_dict(),
    }
    written.write(SUMMARY, lambda path: save_summary_json(summary, str(path)))
    return summary


def summarised_maps(references: Path, folder: Path, labels: LabelManager) -> list[str]:
    """Name the maps that still have the voxel counts in the summary, and so are unedited."""

    def is_same(case: dict[str, Any]) -> bool:
        with suppress(InputError, KeyError):
            name = Path(case["prediction_file"]).name
            now = _count(references / name, folder / name, labels)
            counts = product(now, ("TP", "FP", "FN"))
            return all(now[region][n] == case["metrics"][region][n] for region, n in counts)
        return False

    try:
        cases = load_summary_json(str(folder / SUMMARY))["metric_per_case"]
    except (OSError, ValueError, KeyError, TypeError):
        return []
    same = for_each(is_same, cases, "Checking earlier maps")
    return [Path(case["prediction_file"]).name for case in compress(cases, same)]


def _regions(labels: LabelManager) -> list[Any]:
    return labels.foreground_regions if labels.has_regions else labels.foreground_labels


def _count(reference: Path, prediction: Path, labels: LabelManager) -> dict[Any, dict[str, float]]:
    confusion = _confusion(reference, prediction, labels)
    return {region: _metrics(confusion, region) for region in _regions(labels)}


def _confusion(reference: Path, prediction: Path, labels: LabelManager) -> np.ndarray:
    """Count the voxels by their true label (row) and their predicted one. Ignored ones are not."""
    turn = open_volume(prediction).turn_to(open_volume(reference))
    true, predicted = (
        read_label_map(reference).labels,
        apply_orientation(read_label_map(prediction).labels, turn),
    )
    size = 1 + max(*labels.all_labels, int(true.max()), int(predicted.max()))
    either = (true | predicted) != 0
    pairs = true.T[either.T].astype(np.intp) * size + predicted.T[either.T]
    confusion = np.bincount(pairs, minlength=size**2).reshape(size, size)
    confusion[0, 0] = true.size - len(pairs)
    confusion[np.arange(size) == labels.ignore_label] = 0
    return confusion


def _metrics(confusion: np.ndarray, region: int | tuple[int, ...]) -> dict[str, float]:
    inside = np.isin(np.arange(len(confusion)), region)
    tp, fn, fp, tn = (
        int(confusion[true][:, predicted].sum())
        for true in (inside, ~inside)
        for predicted in (inside, ~inside)
    )
    overlap = {"Dice": dice(tp, tp + fn, tp + fp), "IoU": iou(tp, tp + fn, tp + fp)}
    return overlap | {"TP": tp, "FP": fp, "FN": fn, "TN": tn, "n_pred": tp + fp, "n_ref": tp + fn}
