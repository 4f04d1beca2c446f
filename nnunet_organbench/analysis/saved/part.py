"""What one file, or one sheet of it, adds to a cohort."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

RULES = ("convention", "missed", "spurious")
STATUSES = ("found", "missed", "spurious", "absent")
# The sizes of the two masks, in any unit. They tell the status, and are then dropped.
SIZES = ("reference_size", "predicted_size")


@dataclass
class Part:
    """Some rows of scores, and how they were read.

    Attributes:
        source: What messages call the file.
        table: Columns of `cases.csv`, indexed by the line that each row came from.
        layout: How the file was read, in a few words, unless it is laid out as ours are.
        place: If the table names no model, the parts of its path that may.
        doubt: Why it can be read in two ways, if no other file shows which is right.
        record: The `settings` and `inputs` of the run that made the scores.
    """

    source: str
    table: pd.DataFrame
    layout: str = ""
    place: tuple[str, ...] = ()
    doubt: str = ""
    findings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    record: Mapping[str, Any] = field(default_factory=dict)


def each_distinct(names: pd.Series, change: Callable[[str], Any]) -> pd.Series:
    """Map a long column of few names."""
    changed = {name: change(name) for name in names.unique()}
    return names if all(old is new for old, new in changed.items()) else names.map(changed)


def rules_of(record: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return every rule that a run's scores were made under, even if its tables differed."""
    settings, earlier = record.get("settings", {}), record.get("inputs", {}).get("rules", {})
    return {
        rule: sorted({*earlier.get(rule, ()), *([settings[rule]] if rule in settings else ())})
        for rule in RULES
    }
