"""Scoring two label arrays that are already in memory."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.grids import Grid
from nnunet_organbench.io.ids import label_ids
from nnunet_organbench.io.labels import LabelChoice, load_label_set
from nnunet_organbench.io.limits import require_supported_size
from nnunet_organbench.io.structures import name_structures
from nnunet_organbench.metrics.runs import Layout, Runs, encode
from nnunet_organbench.scoring.pairs import Reference
from nnunet_organbench.scoring.rules import COLUMNS, Rules
from nnunet_organbench.scoring.tolerances import DEFAULT_MM, ToleranceChoice, load_tolerances

_SLAB_VOXELS = 1 << 22


def score_arrays(
    reference: ArrayLike,
    prediction: ArrayLike,
    *,
    spacing_mm: Sequence[float],
    labels: LabelChoice | None = None,
    convention: str = "deepmind",
    tolerance: ToleranceChoice = DEFAULT_MM,
    missed: str = "diagonal",
    spurious: str = "zero",
) -> pd.DataFrame:
    """Score every label of two 3-D arrays on the same grid.

    Args:
        reference, prediction: Label ids, or boolean masks, in any type and memory order.
        spacing_mm: The voxel's size along each axis of the arrays, in the same order.
        labels: A preset's name, a `dataset.json`, or a table of organ and ids. Without it,
            every id in either array is an organ, named `"1"`, `"2"` and so on.
        convention: `deepmind`, `monai` or `medpy`: whose HD95, HD, ASSD and NSD to compute.
        tolerance: For NSD: millimetres, a preset's name, a file, or a table of organ and mm.
        missed: A missed organ's distances: the image's `diagonal`, or `exclude`.
        spurious: The scores of an organ that is only predicted: `zero`, or `exclude`.

    Returns:
        One row for each organ, with the columns of `cases.csv` from `organ` on.

    Raises:
        InputError: If the arrays differ in shape or do not hold label ids.
    """
    rules = Rules(convention, load_tolerances(tolerance), missed, spurious)
    label_set = None if labels is None else load_label_set(labels)
    rules.tolerances.check_names(label_set.organs if label_set else None)
    truth, predicted = _volume(reference, "The reference"), _volume(prediction, "The prediction")
    if truth.shape != predicted.shape:
        raise InputError(
            f"The prediction has shape {predicted.shape}, but the reference has {truth.shape}. "
            "Give both on the same grid, with the axes in the same order."
        )
    spacing = _spacing(spacing_mm)
    grid = Grid("the arrays", truth.shape, tuple(spacing), np.diag([*spacing, 1]))
    drawn, found = (
        name_structures(grid, _encode(array, source), label_set, source)
        for array, source in ((truth, "The reference"), (predicted, "The prediction"))
    )
    organs = label_set.organs if label_set else sorted({*drawn.voxels, *found.voxels}, key=int)
    case = Reference(drawn, {}, rules, finds_lookalikes=False).measure(found, {})
    return pd.DataFrame([rules.row(organ, case) for organ in organs], columns=list(COLUMNS))


def _volume(values: ArrayLike, source: str) -> np.ndarray:
    array = np.asarray(values)
    while array.ndim > 3 and array.shape[-1] == 1:
        array = array[..., 0]
    if array.ndim != 3 or array.dtype.kind not in "biuf":
        raise InputError(
            f"{source} has shape {array.shape} and type {array.dtype}. Give a 3-D array with one "
            "label id a voxel, and no batch or channel axis."
        )
    require_supported_size(array.shape, source)
    return array


def _spacing(spacing_mm: Sequence[float]) -> list[float]:
    try:
        spacing = np.asarray(spacing_mm, float)
    except (TypeError, ValueError):
        spacing = np.empty(0)
    if spacing.shape != (3,) or not np.all((spacing > 0) & np.isfinite(spacing)):
        raise InputError(
            f"spacing_mm is {spacing_mm!r}. Give three positive numbers, one for each array axis."
        )
    return spacing.tolist()


def _encode(array: np.ndarray, source: str) -> dict[int, Runs]:
    """Scan the array in its memory order. Only a view with gaps is copied, a slab at a time."""
    axes = tuple(sorted(range(3), key=lambda axis: -abs(array.strides[axis])))
    flips = tuple(array.strides[axis] < 0 for axis in axes)
    stored = np.flip(array.transpose(axes), tuple(np.flatnonzero(flips)))
    step = max(1, _SLAB_VOXELS // stored[0].size)
    slabs = (stored[start : start + step].ravel() for start in range(0, len(stored), step))
    return encode(slabs, partial(label_ids, source=source), Layout(stored.shape, axes, flips))
