"""The metrics beyond the core that a table may hold: ours by their columns, and users' own."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from nnunet_organbench.analysis.saved.headers import Meaning, meaning
from nnunet_organbench.errors import InputError
from nnunet_organbench.io.sheets import column_key
from nnunet_organbench.metrics.catalog import CORE, METRICS, OWN, Metric, named
from nnunet_organbench.scoring.own_metrics import column_of, custom_metric, distinct, to_test
from nnunet_organbench.scoring.rules import MetricChoice, listed

_BUILT_IN = {column_key(m.column): m for m in METRICS.values() if m.group != CORE}


@dataclass(frozen=True)
class Headers:
    """Reads headers.

    Attributes:
        asked: The metrics that the user, or the run that made the table, named.
        has_organs: Whether the table has a column of organs. Without one, `lesion_dice` beside
            `liver_dice` is the Dice of an organ called lesion.
    """

    asked: tuple[Metric, ...] = ()
    has_organs: bool = False

    def __call__(self, header: str) -> Meaning:
        """Do as `meaning`, but know the added metrics too."""
        key, added = column_key(header), [each for each in self.asked if each.group != CORE]
        found = next((each for each in added if column_key(each.column) == key), None)
        if found := found or (_BUILT_IN.get(key) if self.has_organs else None):
            return Meaning(found.column, percent="%" in header and found.is_share, added=found)
        for metric in sorted(added, key=lambda each: -len(each.column)):
            name = r"[\W_]*".join(map(re.escape, metric.column.split("_")))
            if match := re.fullmatch(rf"(?i){name}[\W_]+(.+)|(.+?)[\W_]+{name}\W*", header[:200]):
                subject = meaning(match[1] or match[2])
                if not subject.measure:
                    return Meaning(metric.column, subject.subject, 1, subject.percent, metric)
        return meaning(header)


def asked_metrics(choice: MetricChoice | Mapping[str, str] | None) -> tuple[Metric, ...]:
    """Read names such as "minutes:lower" and "false_lesions", or a table of name and direction."""
    if isinstance(choice, Mapping):
        choice = [f"{name}:{better}" for name, better in choice.items()]
    return distinct(
        to_test(each if isinstance(each, Metric) else _from_text(str(each)))
        for each in listed(choice)
    )


def merged(stored: Iterable[Metric], asked: Iterable[Metric]) -> tuple[Metric, ...]:
    """Join the records of earlier runs, which know the unit and range, with those asked for."""
    records = {metric.column: metric for metric in distinct(stored)}
    for metric in asked:
        _require_direction(records.setdefault(metric.column, metric), metric.higher_is_better)
    return tuple(records.values())


def _from_text(text: str) -> Metric:
    name, _, better = (part.strip() for part in text.rpartition(":"))
    if not name or better.casefold() not in ("higher", "lower"):
        name, better = text, ""
    ours = named(name, METRICS.values()) or METRICS.get(column_of(name))
    if not (ours or meaning(name).subject):
        ours = METRICS.get(meaning(name).measure)  # such as DSC
    if ours:
        if better:
            _require_direction(to_test(ours), better.casefold() == "higher")
        return ours
    if not better:
        raise InputError(
            f"--metric {text}: say which values are better, as in "
            f"{text.partition(':')[0]}:higher or {text.partition(':')[0]}:lower."
        )
    return custom_metric(name, better="higher" if better.casefold() == "higher" else "lower")


def _require_direction(metric: Metric, higher_is_better: bool | None) -> None:
    if metric.higher_is_better != higher_is_better:
        better = "higher" if metric.higher_is_better else "lower"
        source = "by the run that scored it" if metric.group == OWN else "by its definition"
        raise InputError(
            f"{better} is better for {metric.column}, {source}. Write {metric.column}:{better}."
        )
