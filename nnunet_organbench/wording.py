"""Numbers, counts and lists as they stand in a sentence."""

import math
from collections.abc import Iterable

from nnunet_organbench.metrics.catalog import Metric

EMPTY = "–"


def listing(names: Iterable[object], most: int = 10) -> str:
    """Join names as in "a, b and c", counting those past the first `most`."""
    words = [str(name) for name in names]
    if len(words) > most:
        words[most:] = [f"{len(words) - most} more"]
    return " and ".join([", ".join(words[:-1]), words[-1]]) if len(words) > 1 else "".join(words)


def count(number: int, noun: str) -> str:
    """Word a count, as in "1 case" and "2 cases"."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def decimal(value: float, digits: int, *, signed: bool = False) -> str:
    """Format a number, or a dash for NaN."""
    if math.isnan(value):
        return EMPTY
    return f"{value:{'+' if signed else ''}.{digits}f}".replace("-", "−")


def score(value: float, metric: Metric) -> str:
    """Format a score without its unit."""
    return decimal(value, 2 if metric.unit else 3)


def with_unit(value: float, metric: Metric) -> str:
    """Format a score with its unit."""
    return f"{score(value, metric)} {metric.unit}".strip()


def heading(metric: Metric) -> str:
    """Name a metric with its unit, as in "HD95 (mm)"."""
    return f"{metric.label} ({metric.unit})" if metric.unit else metric.label
