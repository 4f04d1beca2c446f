"""Scoring two label arrays that are already in memory."""

from collections.abc import Sequence
from functools import partial
from typing import Unpack

import numpy as np
import pandas as pd
from nibabel.orientations import axcodes2ornt
from numpy.typing import ArrayLike

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.grids import Grid
from nnunet_organbench.io.ids import label_ids
from nnunet_organbench.io.labels import LabelChoice, load_label_set
from nnunet_organbench.io.limits import require_supported_size
from nnunet_organbench.io.structures import name_structures
from nnunet_organbench.metrics.runs import Layout, Runs, encode
from nnunet_organbench.scoring.pairs import Reference
from nnunet_organbench.scoring.rules import RuleOptions, read_rules

_SLAB_VOXELS = 1 << 22


def score_arrays(
    reference: ArrayLike,
    prediction: ArrayLike,
    *,
    spacing_mm: Sequence[float],
    labels: LabelChoice | None = None,
    orientation: str | None = None,
    **options: Unpack[RuleOptions],
) -> pd.DataFrame:
    """Score every label of two 3-D arrays on the same grid.

    Args:
        reference, prediction: Label ids, or boolean masks, in any type and memory order.
        spacing_mm: The voxel's size along each axis of the arrays, in the same order.
        labels: A preset's name, a `dataset.json`, or a table of organ and ids. Without it,
            every id in either array is an organ, named `"1"`, `"2"` and so on.
        orientation: The side of the patient that each axis points to, such as "RAS", or "SPL"
            for SimpleITK's array of a plain axial image. `metrics="radiotherapy"` and `crop`
            need it.
        **options: `convention`, `tolerance`, `missed`, `spurious`, `metrics`, `apl_tolerance`,
            `crop`, `lesions` and `lesion_matching`, as for `evaluate`.

    Returns:
        One row for each organ, with the columns of `cases.csv` from `organ` on.

    Raises:
        InputError: If the arrays differ in shape or do not hold label ids.
    """
    rules = read_rules(**options)
    if orientation is None and (rules.radiotherapy or rules.crop):
        raise InputError(
            "The radiotherapy measures and crop need to know where the arrays' axes point. Give "
            "orientation, such as 'RAS' or 'SPL'."
        )
    label_set = None if labels is None else load_label_set(labels)
    rules.tolerances.check_names(label_set.organs if label_set else None)
    rules = rules.for_organs(label_set.organs if label_set else None)
    truth, predicted = _volume(reference, "The reference"), _volume(prediction, "The prediction")
    if truth.shape != predicted.shape:
        raise InputError(
            f"The prediction has shape {predicted.shape}, but the reference has {truth.shape}. "
            "Give both on the same grid, with the axes in the same order."
        )
    spacing = _spacing(spacing_mm)
    grid = Grid("the arrays", truth.shape, tuple(spacing), _affine(spacing, orientation or "RAS"))
    drawn, found = (
        name_structures(grid, _encode(array, source), label_set, source)
        for array, source in ((truth, "The reference"), (predicted, "The prediction"))
    )
    ids = {*drawn.voxels, *found.voxels, *rules.lesions}
    organs = label_set.organs if label_set else sorted(ids, key=int)
    case = Reference(drawn, {}, rules, finds_lookalikes=False).measure(found, {})
    return pd.DataFrame([rules.row(organ, case) for organ in organs], columns=rules.columns)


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


def _affine(spacing: list[float], orientation: str) -> np.ndarray:
    letters = "".join(map(str, orientation)).upper()
    if sorted(letters.translate(str.maketrans("LPI", "RAS"))) != sorted("RAS"):
        raise InputError(
            f"orientation is {orientation!r}. Give the side that each array axis points to: one of "
            "R and L, one of A and P, and one of S and I, as in 'RAS' or 'SPL'."
        )
    axes, signs = axcodes2ornt(letters).T
    affine = np.diag([0.0, 0, 0, 1])
    affine[axes.astype(int), range(3)] = signs * spacing
    return affine


def _encode(array: np.ndarray, source: str) -> dict[int, Runs]:
    """Scan the array in its memory order. Only a view with gaps is copied, a slab at a time."""
    axes = tuple(sorted(range(3), key=lambda axis: -abs(array.strides[axis])))
    flips = tuple(array.strides[axis] < 0 for axis in axes)
    stored = np.flip(array.transpose(axes), tuple(np.flatnonzero(flips)))
    step = max(1, _SLAB_VOXELS // stored[0].size)
    slabs = (stored[start : start + step].ravel() for start in range(0, len(stored), step))
    return encode(slabs, partial(label_ids, source=source), Layout(stored.shape, axes, flips))
