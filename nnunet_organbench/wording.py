"""Numbers, counts and lists as they stand in a sentence."""

import math
from collections.abc import Iterable
from typing import Protocol

EMPTY = "–"


class Metric(Protocol):
    """What wording needs of a metric's record, which lies in a package above this module."""

    @property
    def label(self) -> str: ...
    @property
    def unit(self) -> str: ...
    @property
    def digits(self) -> int: ...


def listing(names: Iterable[object], most: int = 10) -> str:
    """Join names as in "a, b and c", counting those past the first `most`."""
    words = [str(name) for name in names]
    if len(words) > most:
        words[most:] = [f"{len(words) - most} more"]
    return " and ".join([", ".join(words[:-1]), words[-1]]) if len(words) > 1 else "".join(words)


def count(number: int, noun: str) -> str:
    """Word a count, as in "1 case" and "2 cases"."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def decimal(value: float, places: int, *, signed: bool = False) -> str:
    """Format a number, or a dash for NaN."""
    if math.isnan(value):
        return EMPTY
    return f"{value:{'+' if signed else ''}.{places}f}".replace("-", "−")


def score(value: float, metric: Metric) -> str:
    """Format a score without its unit."""
    return decimal(value, digits(metric))


def gap(first: float, second: float, metric: Metric) -> str:
    """Format the distance between two means as that between the two numbers shown."""
    return score(
        abs(round(float(first), digits(metric)) - round(float(second), digits(metric))), metric
    )


def gap_interval(low: float, high: float, metric: Metric) -> str:
    """Word a gap's interval, rounded outwards so that it still holds the gap shown."""
    if math.isnan(low):
        return EMPTY
    scale = 10 ** digits(metric)
    low, high = math.floor(round(low * scale, 6)), math.ceil(round(high * scale, 6))
    return f"{score(low / scale, metric)} to {score(high / scale, metric)}"


def digits(metric: Metric) -> int:
    """Return the decimals that a score is shown with."""
    return metric.digits


def span(numbers: Iterable[float]) -> str:
    """Word the range of some numbers, as in "1" or "2 to 7"."""
    ordered = sorted(numbers)
    return " to ".join(dict.fromkeys(f"{end:g}" for end in ordered[:1] + ordered[-1:]))


def with_unit(value: float, metric: Metric) -> str:
    """Format a score with its unit."""
    return f"{score(value, metric)} {metric.unit}".strip()


def heading(metric: Metric) -> str:
    """Name a metric with its unit, as in "HD95 (mm)"."""
    return f"{metric.label} ({metric.unit})" if metric.unit else metric.label
