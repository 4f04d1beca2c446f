"""What was measured in a case, before any rule for empty organs is applied."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np


def status_of(reference: int, predicted: int) -> str:
    """Name an organ's status, given its numbers of voxels."""
    if reference:
        return "found" if predicted else "missed"
    return "spurious" if predicted else "absent"


@dataclass(frozen=True)
class Measurement:
    """One organ in one prediction.

    Attributes:
        reference, predicted, overlap: Numbers of voxels.
        values: By column, the metrics that are computed for an organ with this status.
        lookalike: Another label of the reference that the prediction matches far better.
        lesions: The columns of `metrics.lesions.Lesions.table`, if lesions were counted.
        by_polygons: Whether the added path was measured on stored polygons.
    """

    reference: int = 0
    predicted: int = 0
    overlap: int = 0
    values: Mapping[str, float] = field(default_factory=dict)
    lookalike: str | None = None
    lesions: Mapping[str, np.ndarray] | None = None
    by_polygons: bool = False


@dataclass(frozen=True)
class CaseMeasurements:
    """One prediction's measurements by organ. An organ on neither side may be left out.

    Attributes:
        unmatched: Its segments that have no counterpart, each with any label that it lies on.
        remarks: For "reference" and "predicted", by organ: what was decided about odd contours.
    """

    shape: tuple[int, ...]
    spacing_mm: tuple[float, ...]
    organs: Mapping[str, Measurement]
    unmatched: Mapping[str, str | None] = field(default_factory=dict)
    remarks: Mapping[str, Mapping[str, Sequence[str]]] = field(default_factory=dict)
