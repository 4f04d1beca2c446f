"""What the scoring benchmarks share: synthetic predictions, the peer, and our command."""

import argparse
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import surface_distance
from scipy import ndimage

COMPARED = ("dice", "hd95_mm", "hd_mm", "assd_mm", "nsd")


class Run(NamedTuple):
    """A command's wall time and peak resident memory."""

    seconds: float
    peak_mb: float


def run_evaluate(*arguments: str | Path) -> Run:
    """Run `organbench-evaluate` as a user does."""
    command = [Path(sys.executable).with_name("organbench-evaluate"), *arguments]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        messages = process.stderr.read().decode() if process.stderr else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(messages)
    return Run(time.perf_counter() - start, usage.ru_maxrss / 1000)


def add_data_argument(parser: argparse.ArgumentParser) -> None:
    """Ask for the folder of real label maps from which the inputs are derived."""
    parser.add_argument("data", type=Path, help="a folder of AMOS label maps (.nii.gz)")


def imitate(reference: np.ndarray, spacing_mm: Sequence[float], seed: int) -> np.ndarray:
    """Warp a map by a smooth field of 1 to 3 mm and add three distant islands, as a model might."""
    rng = np.random.default_rng(seed)
    prediction = np.zeros_like(reference)
    inside = ndimage.find_objects((reference > 0).view(np.uint8))[0]
    box = tuple(slice(max(axis.start - 8, 0), axis.stop + 8) for axis in inside)
    crop = reference[box]
    size_mm = rng.uniform(1, 3)
    moved = []
    for axis, step_mm in enumerate(spacing_mm):
        field = rng.normal(0, size_mm / step_mm, (8, 8, 8)).astype(np.float32)
        for length in crop.shape:
            knots = ndimage.zoom(np.eye(8, dtype=np.float32), (1, length / 8), order=3)
            field = np.tensordot(field, knots, (0, 0))
        field += np.indices(crop.shape, np.float32, sparse=True)[axis]
        moved.append(np.rint(field).clip(0, crop.shape[axis] - 1).astype(np.int16))
    prediction[box] = crop[tuple(moved)]
    for label in rng.choice(np.unique(crop)[1:], 3):
        centre = [rng.integers(axis.start, axis.stop) for axis in inside]
        island = (
            slice(at, at + int(5 / mm) + 1) for at, mm in zip(centre, spacing_mm, strict=True)
        )
        prediction[tuple(island)] = label
    return prediction


def peer_scores(
    reference: np.ndarray, prediction: np.ndarray, spacing_mm: Sequence[float], ids: Iterable[int]
) -> dict[int, list[float]]:
    """Compute `COMPARED` with surface-distance for each label that is in both arrays."""
    warnings.filterwarnings("ignore", category=DeprecationWarning, module="surface_distance")
    scores = {}
    for label in ids:
        truth, predicted = reference == label, prediction == label
        if not (truth.any() and predicted.any()):
            continue
        found = surface_distance.compute_surface_distances(truth, predicted, spacing_mm)
        areas = [found["surfel_areas_gt"].sum(), found["surfel_areas_pred"].sum()]
        scores[label] = [
            surface_distance.compute_dice_coefficient(truth, predicted),
            surface_distance.compute_robust_hausdorff(found, 95),
            max(found["distances_gt_to_pred"][-1], found["distances_pred_to_gt"][-1]),
            np.average(surface_distance.compute_average_surface_distance(found), weights=areas),
            surface_distance.compute_surface_dice_at_tolerance(found, 1.0),
        ]
    return scores
