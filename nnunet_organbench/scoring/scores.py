"""What scoring hands to the statistics and the report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

Box = tuple[slice, ...]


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
            `organs_without_tolerance`, `labels` and `reference_labels`, where known.
        inputs: Goes into `provenance.json`: the files and folders that were read.
        findings: Signs that the comparison is unsound, shown before any result.
        notes: Facts that a reader needs, shown with the methods.
        read_case: Loads a case's maps by its name, if they are at hand.
    """

    cases: pd.DataFrame
    settings: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, Any] = field(default_factory=dict)
    findings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    read_case: Callable[[str], CaseMaps] | None = None

    @property
    def reading(self) -> tuple[str, ...]:
        """A few sentences on how the inputs were read."""
        return tuple(self.inputs.get("reading", ()))
