"""What one file, or one sheet of it, adds to a cohort."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from nnunet_organbench.metrics.catalog import Metric
from nnunet_organbench.scoring.choices import stated_rules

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
        metrics: Those that the user added to that run.
        lesions: That run's, each with the `line` of its organ in `table`.
        unused: The columns that were not read.
    """

    source: str
    table: pd.DataFrame
    layout: str = ""
    place: tuple[str, ...] = ()
    doubt: str = ""
    findings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    record: Mapping[str, Any] = field(default_factory=dict)
    metrics: Sequence[Metric] = ()
    lesions: pd.DataFrame | None = None
    unused: Sequence[str] = ()


def each_distinct(names: pd.Series, change: Callable[[str], Any]) -> pd.Series:
    """Map a long column of few names."""
    changed = {name: change(name) for name in names.unique()}
    return names if all(old is new for old, new in changed.items()) else names.map(changed)


def rules_of(record: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return every rule that a run's scores were made under, even if its tables differed."""
    stated = stated_rules(record.get("settings", {}))
    rules = {rule: [*used] for rule, used in record.get("inputs", {}).get("rules", {}).items()}
    return rules | {rule: sorted({*rules.get(rule, ()), used}) for rule, used in stated.items()}
