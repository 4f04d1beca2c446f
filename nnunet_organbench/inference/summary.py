"""nnU-Net's `summary.json`, from one pass over each pair of maps and not a dozen for each label."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from nnunetv2.evaluation.evaluate_predictions import save_summary_json
from nnunetv2.utilities.label_handling.label_handling import LabelManager

from nnunet_organbench.files import replacing
from nnunet_organbench.io.readers.formats import open_volume
from nnunet_organbench.io.readers.maps import read_label_map
from nnunet_organbench.processes import for_each

SUMMARY = "summary.json"


def write_summary(references: Path, maps: Sequence[Path], labels: LabelManager) -> dict[str, Any]:
    """Count each map against its namesake in `references`, and write the summary beside them."""
    regions = labels.foreground_regions if labels.has_regions else labels.foreground_labels

    def count(path: Path) -> dict[str, Any]:
        confusion = _confusion(references / path.name, path, labels)
        return {
            "reference_file": str(references / path.name),
            "prediction_file": str(path),
            "metrics": {region: _metrics(confusion, region) for region in regions},
        }

    cases = for_each(count, sorted(maps), "Counting voxels")
    means = {r: pd.DataFrame([case["metrics"][r] for case in cases]).mean() for r in regions}
    summary = {
        "metric_per_case": cases,
        "mean": {region: mean.to_dict() for region, mean in means.items()},
        "foreground_mean": pd.DataFrame([*means.values()]).mean(skipna=False).to_dict(),
    }
    with replacing(maps[0].with_name(SUMMARY)) as partial:
        save_summary_json(summary, str(partial))
    return summary


def _confusion(reference: Path, prediction: Path, labels: LabelManager) -> np.ndarray:
    """Count the voxels by their true label (row) and their predicted one. Ignored ones are not."""
    turn = open_volume(prediction).turn_to(open_volume(reference))
    true, predicted = (
        read_label_map(reference).labels,
        turn.apply(read_label_map(prediction).labels),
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
    union = tp + fp + fn or math.nan
    overlap = {"Dice": 2 * tp / (tp + union), "IoU": tp / union}
    return overlap | {"TP": tp, "FP": fp, "FN": fn, "TN": tn, "n_pred": tp + fp, "n_ref": tp + fn}
