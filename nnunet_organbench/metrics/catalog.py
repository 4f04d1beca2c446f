"""One record per metric, read by scoring, the statistics and the report."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Metric:
    """A column of `cases.csv`, and how to read it."""

    column: str
    label: str
    unit: str
    higher_is_better: bool

    @property
    def highest(self) -> float:
        """The largest value that it can have: a ratio ends at 1, and a distance has no end."""
        return math.inf if self.unit else 1.0


METRICS = {
    metric.column: metric
    for metric in (
        Metric("dice", "Dice", "", True),
        Metric("iou", "IoU", "", True),
        Metric("precision", "Precision", "", True),
        Metric("recall", "Recall", "", True),
        Metric("hd95_mm", "HD95", "mm", False),
        Metric("hd_mm", "HD", "mm", False),
        Metric("assd_mm", "ASSD", "mm", False),
        Metric("nsd", "NSD", "", True),
    )
}

# NSD is also stored at these tolerances, to show whether a ranking depends on the one chosen.
NSD_SWEEP_MM = {"nsd_1mm": 1.0, "nsd_2mm": 2.0, "nsd_3mm": 3.0, "nsd_5mm": 5.0}
