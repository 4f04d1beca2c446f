"""The pieces of the page, and the lookups that all of them use."""

import base64
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nnunet_organbench.metrics.catalog import Metric
from nnunet_organbench.report.tables import Table
from nnunet_organbench.stats.results import Results
from nnunet_organbench.stats.wilcoxon import band
from nnunet_organbench.wording import decimal

Row = dict[str, Any]


@dataclass(frozen=True)
class Picture:
    """A finished figure, whose `name` is that of its files."""

    name: str
    title: str
    caption: str
    png: bytes
    pdf: bytes
    width_px: int
    folded: bool = False

    @property
    def uri(self) -> str:
        """The PNG, for embedding."""
        return "data:image/png;base64," + base64.b64encode(self.png).decode()


Block = str | Table | Picture


@dataclass(frozen=True)
class Section:
    """Paragraphs, tables and figures under a heading."""

    title: str
    blocks: Sequence[Block]


def summary_rows(results: Results) -> dict[tuple[str, str, str], Row]:
    """Return the summary by (model, organ, metric)."""
    return results.summary.set_index(["model", "organ", "metric"]).to_dict("index")


def verdict_rows(results: Results) -> dict[tuple[str, str], list[Row]]:
    """Return the verdicts by (organ, metric), the leader first."""
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in results.verdicts.to_dict("records"):
        groups.setdefault((row["organ"], row["metric"]), []).append(row)
    return groups


def difference(value: float, metric: Metric) -> str:
    """Format a signed difference of scores."""
    return decimal(value, 2 if metric.unit else 4, signed=True)


def difference_interval(row: Row, metric: Metric) -> str:
    """Word the interval of a paired difference."""
    if math.isnan(row["ci_low"]):
        return "too few cases"
    return f"{difference(row['ci_low'], metric)} to {difference(row['ci_high'], metric)}"


def p_value(p: float) -> str:
    """Format a p-value, with more than three decimals if rounding would change its band."""
    digits = next((n for n in range(3, 17) if band(round(p, n)) == band(p)), 17)
    return "<0.001" if p < 0.001 else decimal(p, digits)


def percent(share: float) -> str:
    """Format a share, or a dash for NaN."""
    return decimal(100 * share, 1) + ("" if math.isnan(share) else "%")
