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


def span(numbers: Iterable[float]) -> str:
    """Word the range of some numbers, as in "1" or "2 to 7"."""
    ordered = sorted(numbers)
    return " to ".join(dict.fromkeys(f"{end:g}" for end in ordered[:1] + ordered[-1:]))
