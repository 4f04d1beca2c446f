"""Scores as they stand in a sentence or a table."""

import math

from nnunet_organbench.metrics.catalog import Metric
from nnunet_organbench.wording import EMPTY, decimal


def score(value: float, metric: Metric) -> str:
    """Format a score without its unit."""
    return decimal(value, metric.digits)


def gap(first: float, second: float, metric: Metric) -> str:
    """Format the distance between two means as that between the two numbers shown."""
    return score(
        abs(round(float(first), metric.digits) - round(float(second), metric.digits)), metric
    )


def gap_interval(low: float, high: float, metric: Metric) -> str:
    """Word a gap's interval, rounded outwards so that it still holds the gap shown."""
    if math.isnan(low):
        return EMPTY
    scale = 10**metric.digits
    low, high = math.floor(round(low * scale, 6)), math.ceil(round(high * scale, 6))
    return f"{score(low / scale, metric)} to {score(high / scale, metric)}"


def with_unit(value: float, metric: Metric) -> str:
    """Format a score with its unit."""
    return f"{score(value, metric)} {metric.unit}".strip()


def heading(metric: Metric) -> str:
    """Name a metric with its unit, as in "HD95 (mm)"."""
    return f"{metric.label} ({metric.unit})" if metric.unit else metric.label
