"""The pieces of the page, and the lookups that all of them use."""

import base64
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nnunet_organbench.metrics.catalog import CORE, METRICS, Metric
from nnunet_organbench.report.panels import Chart
from nnunet_organbench.report.tables import Table
from nnunet_organbench.stats.results import Results
from nnunet_organbench.stats.wilcoxon import band
from nnunet_organbench.wording import count, decimal, listing

Row = dict[str, Any]
# The page shows no more organs than this, nor more pairs of models in all its organs together.
MAX_ORGANS, MAX_PAIRS = 300, 250_000


@dataclass(frozen=True)
class Picture:
    """A finished figure, whose `name` is that of its files.

    Attributes:
        scan: It shows label maps, so its colours must stay as they are.
        organ: The one organ that it shows, if any.
    """

    name: str
    title: str
    caption: str
    png: bytes
    pdf: bytes
    width_px: int
    folded: bool = False
    scan: bool = False
    organ: str = ""

    @property
    def files(self) -> dict[str, bytes]:
        """The contents of its files, by their endings."""
        return {"png": self.png, "pdf": self.pdf}

    @property
    def uri(self) -> str:
        """The PNG, for embedding."""
        return "data:image/png;base64," + base64.b64encode(self.png).decode()


Block = str | Table | Chart | Picture


@dataclass(frozen=True)
class Section:
    """Paragraphs, tables and figures under a heading."""

    title: str
    blocks: Sequence[Block]


def shown_organs(results: Results) -> list[str]:
    """Return the organs that the page shows one by one: all, or those where models differ most."""
    cube = results.cube
    most = min(MAX_ORGANS, MAX_PAIRS // len(cube.models) ** 2)
    if len(cube.scored_organs) <= most:
        return cube.scored_organs
    means = results.by_organ(cube.headline[0].column).loc[cube.scored_organs]
    widest = set((means.max(axis=1) - means.min(axis=1)).fillna(0).nlargest(most).index)
    return [organ for organ in cube.scored_organs if organ in widest]


def organs_with(results: Results, metric: Metric, organs: Sequence[str]) -> list[str]:
    """Leave out the organs that a metric is not meant for, as lesion F1 is not for the liver."""
    if metric.group == CORE:
        return list(organs)
    scored = results.by_organ(metric.column).notna().any(axis=1)
    return [organ for organ in organs if scored[organ]]


def labelled(value: float, metric: Metric, digits: int | None = None) -> str:
    """Word one case's score, as in "HD95 4.20 mm" or "False lesions 2"."""
    is_count = not (metric.unit or metric.is_share) and float(value).is_integer()
    number = decimal(value, 0 if is_count else metric.digits if digits is None else digits)
    return f"{metric.label} {number} {metric.unit}".strip().replace(" %", "%")


def named_test(results: Results) -> str:
    """Name the test that the verdicts rest on."""
    return f"two-sided {results.design.test}, Holm-corrected over all pairs of models"


def tolerances(results: Results, most: int | None = None) -> str:
    """Word the NSD tolerances, naming up to `most` organs for each. Nothing if none is known."""
    organs: dict[float, list[str]] = {}
    for organ, values in results.cube.tolerances_mm.items():
        for mm in values:
            organs.setdefault(mm, []).append(organ)
    if len(organs) == 1:
        return f"{next(iter(organs)):g} mm"
    return "; ".join(
        f"{mm:g} mm for {listing(names, most or len(names))}"
        for mm, names in sorted(organs.items())
    )


def context(results: Results, cohort: str, words: str) -> str:
    """Name the cohort for a caption, and the tolerance if these words of the table name NSD."""
    kind = ", cross-validated" if results.cube.cross_validated else ""
    text = f"Cohort: {cohort and cohort + ', '}{count(results.cube.counts[1], 'case')}{kind}."
    if METRICS["nsd"].label in words:
        text += f" NSD tolerance: {tolerances(results, 6) or 'not recorded'}."
    return text


def counts(row: Row) -> str:
    """Word a mean's n with its missed and spurious organs, where there are any."""
    faults = [f"{row[kind]} {kind}" for kind in ("missed", "spurious") if row[kind]]
    return ", ".join([f"n={row['n']}", *faults])


def p_value(p: float) -> str:
    """Format a p-value, with more than three decimals if rounding would change its band."""
    digits = next((n for n in range(3, 17) if band(round(p, n)) == band(p)), 17)
    return "<0.001" if p < 0.001 else decimal(p, digits)


def percent(share: float) -> str:
    """Format a share, or a dash for NaN."""
    return decimal(100 * share, 1) + ("" if math.isnan(share) else "%")
