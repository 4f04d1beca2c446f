"""The choices that decide a score, and the rules for organs that are empty on either side."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from nnunet_organbench.errors import InputError, unknown_choice
from nnunet_organbench.metrics.catalog import METRICS, NSD_SWEEP_MM
from nnunet_organbench.metrics.overlap import overlap_scores
from nnunet_organbench.scoring.choices import CHOICES
from nnunet_organbench.scoring.tolerances import Tolerances

DISTANCE_COLUMNS = ("hd95_mm", "hd_mm", "assd_mm")
NSD_COLUMNS = ("nsd", *NSD_SWEEP_MM)
COLUMNS = (
    *("organ", "status", *METRICS, "reference_ml", "predicted_ml"),
    *("tolerance_mm", "diagonal_mm", "finest_spacing_mm", *NSD_SWEEP_MM),
)


@dataclass(frozen=True)
class Measurement:
    """What was measured of one organ in one prediction, before any rule is applied.

    Attributes:
        reference, predicted, overlap: Numbers of voxels.
        boundary: The distance and NSD columns, if the organ is on both sides.
        lookalike: Another label of the reference that the prediction matches far better.
    """

    reference: int = 0
    predicted: int = 0
    overlap: int = 0
    boundary: Mapping[str, float] | None = None
    lookalike: str | None = None


@dataclass(frozen=True)
class CaseMeasurements:
    """One prediction's measurements by organ. An organ on neither side may be left out.

    Attributes:
        unmatched: Its segments that have no counterpart, each with any label that it lies on.
    """

    shape: tuple[int, ...]
    spacing_mm: tuple[float, ...]
    organs: Mapping[str, Measurement]
    unmatched: Mapping[str, str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Rules:
    """How to score. `CHOICES` lists the values of `convention`, `missed` and `spurious`."""

    convention: str
    tolerances: Tolerances
    missed: str
    spurious: str

    def __post_init__(self) -> None:
        for option, choices in CHOICES.items():
            if (given := getattr(self, option)) not in choices:
                raise InputError(unknown_choice(f"{option} setting", str(given), choices))

    def row(self, organ: str, case: CaseMeasurements) -> dict[str, Any]:
        """Return an organ's `COLUMNS`, of which the undefined ones are NaN or left out."""
        measured = case.organs.get(organ) or Measurement()
        voxel_ml = math.prod(case.spacing_mm) / 1000
        diagonal_mm = math.hypot(*map(math.prod, zip(case.shape, case.spacing_mm, strict=True)))
        row = {
            "organ": organ,
            "reference_ml": measured.reference * voxel_ml,
            "predicted_ml": measured.predicted * voxel_ml,
            "tolerance_mm": self.tolerances.of(organ),
            "diagonal_mm": diagonal_mm,
            "finest_spacing_mm": min(case.spacing_mm),
        }
        overlap = overlap_scores(measured.overlap, measured.reference, measured.predicted)
        if measured.boundary:
            return {**row, "status": "found", **overlap, **measured.boundary}
        if not (measured.reference or measured.predicted):
            return {**row, "status": "absent"}
        zeros = {**overlap, **dict.fromkeys(NSD_COLUMNS, 0.0)}
        if measured.predicted:
            return {**row, "status": "spurious", **(zeros if self.spurious == "zero" else {})}
        worst = dict.fromkeys(DISTANCE_COLUMNS, diagonal_mm) if self.missed == "diagonal" else {}
        return {**row, "status": "missed", **zeros, **worst}
