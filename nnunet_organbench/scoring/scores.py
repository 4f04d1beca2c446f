"""What scoring hands to the statistics and the report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from nnunet_organbench.metrics.catalog import METRICS, Metric
from nnunet_organbench.scoring.own_metrics import stored_metrics

Box = tuple[slice, ...]
LESION_COLUMNS = [
    *("model", "case", "organ", "lesion", "status", "reference_ml", "predicted_ml"),
    *("diameter_mm", "dice", "hd95_mm", "centre_i", "centre_j", "centre_k"),
]


class CaseMaps(Protocol):
    """One case's volumes on one grid, with the axes towards right, anterior and superior.

    Attributes:
        files: Every file of the case: the reference, the predictions and the image.
    """

    shape: tuple[int, ...]
    spacing_mm: tuple[float, ...]
    files: Sequence[Path]

    def crops(self, model: str | None) -> Callable[[str], tuple[Box, np.ndarray] | None]:
        """Read a model's prediction, or with None the reference.

        The result gives an organ's bounding box and its mask in that box, or None if it is empty.
        """

    def image_parts(self, boxes: Sequence[Box]) -> list[np.ndarray] | None:
        """Read the image in each of these thin boxes, if there is an image."""


@dataclass(frozen=True)
class Scores:
    """Per-case scores of one cohort, and how they were made.

    Attributes:
        cases: The rows of `cases.csv`, one per model, case and organ. `fold` is a nullable
            integer, set only where a case was predicted by the fold that held it out.
            `tolerance_mm` is the organ's NSD tolerance, `diagonal_mm` the image's diagonal and
            `finest_spacing_mm` its shortest voxel edge. Tables from other tools may have no
            more than model, case, organ and one metric.
        settings: Goes into `provenance.json`: `convention`, `missed`, `spurious`, `tolerance`,
            `organs_without_tolerance`, `labels` and `reference_labels`, where known, and the
            options of `scoring.rules.Rules.settings` that were used.
        inputs: Goes into `provenance.json`: the files and folders that were read.
        findings: Signs that the comparison is unsound, shown before any result.
        notes: Facts that a reader needs, shown with the methods.
        read_case: Loads a case's maps by its name, if they are at hand.
        lesions: The rows of `lesions.csv`, if lesions were counted.
        observers: The rows of `observers.csv`, if other people drew some of the cases.
        optimistic: The models that were chosen on these very cases, and get no verdict.
        folders: Where each model's predictions are. It is never written.
    """

    cases: pd.DataFrame
    settings: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, Any] = field(default_factory=dict)
    findings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    read_case: Callable[[str], CaseMaps] | None = None
    lesions: pd.DataFrame | None = None
    observers: pd.DataFrame | None = None
    optimistic: tuple[str, ...] = ()
    folders: Mapping[str, Path] = field(default_factory=dict)

    @cached_property
    def catalog(self) -> dict[str, Metric]:
        """The record of every metric that `cases` may hold, by its column."""
        return METRICS | {metric.column: metric for metric in stored_metrics(self.settings)}

    @property
    def reading(self) -> tuple[str, ...]:
        """A few sentences on how the inputs were read."""
        return tuple(self.inputs.get("reading", ()))
