"""A clinic's limits, by organ and metric: reading them, and finding those of each organ."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from nnunet_organbench.errors import InputError, unknown_choice
from nnunet_organbench.io.labels import is_known_organ, organ_key
from nnunet_organbench.io.sheets import column_key
from nnunet_organbench.metrics.catalog import METRICS, Metric
from nnunet_organbench.settings import find_preset, read_toml
from nnunet_organbench.stats.names import find_metric

LimitsChoice: TypeAlias = str | Path | Mapping[str, Any]
DEFAULT, PASS_RATE = "default", "pass_rate"


@dataclass(frozen=True)
class Limit:
    """The range that a column of the scores must lie in, with both ends allowed."""

    metric: Metric
    low: float = -math.inf
    high: float = math.inf

    def __str__(self) -> str:
        low, high = (f"{end:g}".replace("-", "−") for end in (self.low, self.high))
        text = f"at least {low}" if math.isinf(self.high) else f"{low} to {high}"
        text = f"at most {high}" if math.isinf(self.low) else text
        return f"{text} {self.metric.unit}".strip().replace(" %", "%")


@dataclass(frozen=True)
class Limits:
    """What a limits file says.

    Attributes:
        name: The file's name, without its folder.
        given: The file's content, for the provenance.
        tables: By organ as it was spelled, or `DEFAULT`, and by column. None lifts a default.
        pass_rates: The share of cases that must pass, by organ or `DEFAULT`.
    """

    name: str
    given: Mapping[str, Any]
    is_preset: bool
    tables: Mapping[str, Mapping[str, Limit | None]]
    pass_rates: Mapping[str, float]

    def table_of(self, organ: str) -> str | None:
        """Return the name of an organ's own table, if it has one."""
        names = [name for name in self.tables if name != DEFAULT]
        alike = (name for name in names if organ_key(name) == organ_key(organ))
        return organ if organ in names else next(alike, None)

    def own(self, organ: str) -> Mapping[str, Limit | None]:
        """Return the limits that name an organ."""
        return self.tables.get(self.table_of(organ) or "", {})

    def of(self, organ: str) -> list[Limit]:
        """Return an organ's limits, with the defaults that it does not replace."""
        return list(filter(None, {**self.tables.get(DEFAULT, {}), **self.own(organ)}.values()))

    def pass_rate(self, organ: str) -> float:
        """Return the share of an organ's cases that must pass. Unless it is given, all must."""
        return self.pass_rates.get(self.table_of(organ) or "", self.pass_rates.get(DEFAULT, 1.0))

    def check_organs(self, organs: Collection[str]) -> None:
        """Refuse a name that is no organ, and limits that would apply to nothing."""
        keys, spelled = {organ_key(organ) for organ in organs}, dict[tuple[str, ...], str]()
        for name in (name for name in self.tables if name != DEFAULT):
            first = spelled.setdefault(organ_key(name), name)
            if first != name and not {first, name} <= {*organs}:
                raise InputError(f"{self.name}: {first} and {name} are the same organ. Keep one.")
            if organ_key(name) not in keys and not is_known_organ(name):
                raise InputError(f"{self.name}: {unknown_choice('organ', name, organs)}")
        if not any(map(self.of, organs)):
            raise InputError(
                f"{self.name} has no limit for any scored organ. Add a table such as "
                f"[{next(iter(organs))}] or [{DEFAULT}], with a line such as dice = 0.8."
            )


def load_limits(
    choice: LimitsChoice, metrics: Collection[Metric], others: Iterable[str] = ()
) -> Limits:
    """Read a TOML file, a preset or a table.

    Args:
        metrics: Those that are scored.
        others: Further columns of numbers, such as ratings, whose better direction is not known.
    """
    if isinstance(choice, Mapping):
        name, given, is_preset = (
            "the table of limits",
            {str(k): v for k, v in choice.items()},
            False,
        )
    else:
        path = find_preset(choice, "evaluation/limits")
        is_preset = str(choice).lower() == path.stem and path.suffix == ".toml"
        name, given = path.name, read_toml(path)
    columns = {column_key(column): plain_metric(column) for column in others}
    tables: dict[str, dict[str, Limit | None]] = {}
    rates: dict[str, float] = {}
    for organ, table in given.items():
        if _is_rate(organ):
            organ, table = DEFAULT, {organ: table}
        elif not isinstance(table, Mapping) or (table and {*table} <= {"min", "max"}):
            raise InputError(
                f"{name}: {organ} is in no table. Put it under [{DEFAULT}] for every organ, or "
                "under an organ's name, such as [liver]."
            )
        organ = DEFAULT if organ.casefold() == DEFAULT else organ
        limits = tables.setdefault(organ, {})
        for key, value in table.items():
            try:
                if _is_rate(key):
                    _add(rates, organ, _pass_rate(value))
                else:
                    metric = columns.get(column_key(key)) or _metric(key, metrics)
                    is_plain = metric in columns.values()
                    _add(limits, metric.column, _limit(value, metric, is_plain=is_plain))
            except InputError as error:
                raise InputError(f"{name}: [{organ}] {key}: {error}") from None
    return Limits(name, given, is_preset, tables, rates)


def plain_metric(column: str) -> Metric:
    """Describe a column of which only the name is known."""
    return Metric(column, column, "", None, lowest=-math.inf, highest=math.inf, digits=2)


def _is_rate(key: str) -> bool:
    return column_key(key) == column_key(PASS_RATE)


def _add(table: dict[str, Any], key: str, value: object) -> None:
    if key in table:
        raise InputError("it is given twice. Keep one.")
    table[key] = value


def _metric(name: str, metrics: Collection[Metric]) -> Metric:
    metric = find_metric(name, [*METRICS.values(), *metrics])
    if metric not in metrics:
        options = {
            "radiotherapy": "--metrics radiotherapy",
            "lesions": "--lesions",
            "crop": "--crop",
        }
        fix = (
            f"Score with {options[metric.group]}, or remove"
            if metric.group in options
            else "Remove"
        )
        raise InputError(f"the scores have no {metric.label}. {fix} this limit.")
    return metric


def _pass_rate(value: object) -> float:
    if not 0 < (rate := _number(value)) <= 1:
        raise InputError("give a share above 0 and up to 1, such as 0.9 for 90% of the cases.")
    return rate


def _limit(value: object, metric: Metric, *, is_plain: bool) -> Limit | None:
    """A number is the worst score that is accepted. For a signed metric, it is the largest size."""
    if value is False:
        return None
    if isinstance(value, Mapping):
        if not value or not {*value} <= {"min", "max"}:
            raise InputError("give min, max or both, as in { min = -10, max = 10 }.")
        ends = {key: _number(end) for key, end in value.items()}
    elif is_plain:
        raise InputError(
            f"say which side is good. Write {{ min = {value} }} or {{ max = {value} }}."
        )
    elif metric.higher_is_better is None:
        ends = {"min": -abs(_number(value)), "max": abs(_number(value))}
    else:
        ends = {"min" if metric.higher_is_better else "max": _number(value)}
    possible = Limit(metric, metric.lowest, metric.highest)
    if metric.higher_is_better is not None and not all(
        possible.low <= end <= possible.high for end in ends.values()
    ):
        raise InputError(f"{metric.label} is always {possible}. Give a limit in that range.")
    limit = Limit(metric, ends.get("min", -math.inf), ends.get("max", math.inf))
    if limit.low > limit.high:
        raise InputError("min is above max, so no case could pass. Swap them.")
    return limit


def _number(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e15:
        raise InputError(f"{value!r} is not a number. Write one, with no quotes and no unit.")
    return float(value)
