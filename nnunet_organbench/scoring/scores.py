"""What scoring hands to the statistics and the report."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class CaseMaps:
    """One case's volumes on one grid, with the axes towards right, anterior and superior.

    In the label maps, value `i + 1` is `organs[i]` and 0 is background.
    """

    organs: tuple[str, ...]
    spacing_mm: tuple[float, float, float]
    reference: np.ndarray
    read_prediction: Callable[[str], np.ndarray]  # by model name
    image: np.ndarray | None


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
