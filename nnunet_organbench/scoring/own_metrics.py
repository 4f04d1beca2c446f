"""Metrics that users bring, as a function or as a column, and their record in the provenance."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from nnunet_organbench.errors import InputError
from nnunet_organbench.metrics.catalog import COMPUTED, METRICS, OWN, EmptyRule, Metric, named
from nnunet_organbench.settings import check_settings

if TYPE_CHECKING:
    from nnunet_organbench.metrics.pair import Pair

MaskFunction = Callable[[np.ndarray, np.ndarray, tuple[float, ...]], float]
# The columns of `cases.csv` that are no metric.
_TAKEN = re.compile(
    r"model|fold|seed|case|organ|status|metric|observer|against|(reference|predicted)_(ml|size)"
    r"|(tolerance|diagonal|finest_spacing)_mm|nsd_[\d_]+mm"
)


class _Record(BaseModel):
    """What `compare` needs to know of a user's metric. None is an end with no limit."""

    name: str = Field(max_length=100)
    better: Literal["higher", "lower"]
    unit: str = ""
    lowest: float | None = None
    highest: float | None = None
    definition: str = ""


def custom_metric(
    name: str,
    function: MaskFunction | None = None,
    *,
    better: Literal["higher", "lower"],
    unit: str = "",
    lowest: float | None = None,
    highest: float | None = None,
    missed: EmptyRule = COMPUTED,
    spurious: EmptyRule = COMPUTED,
    definition: str = "",
) -> Metric:
    """Describe a metric of your own, for `metrics=` in `evaluate`, `score_arrays` or `compare`.

    Args:
        name: Its name in the report. Its column is the same, in lower case with underscores.
        function: Takes the reference's mask, the prediction's mask and the spacing in mm, and
            returns a number, or NaN for no score. The masks are boolean arrays of the whole
            image, with the axes of the reference's file. Several threads may call it at once.
            `compare` needs no function.
        better: `higher` or `lower`.
        lowest, highest: The range of its values. A value outside it is an error.
        missed, spurious: The score if the prediction, or the reference, is empty: a number, None
            for no score, or `diagonal` for the image's. By default the function is called.
        definition: A sentence for the report's methods.

    Raises:
        InputError: If the name is taken, or a value is not one of those above.
    """
    source = f"the metric {name!r}"
    fields = {"name": name, "better": better, "unit": unit, "definition": definition}
    record = check_settings(_Record, {**fields, "lowest": lowest, "highest": highest}, source)
    column = column_of(record.name)
    if not column or _TAKEN.fullmatch(column) or column in METRICS or named(name, METRICS.values()):
        raise InputError(f"{source} needs a name that no column of cases.csv has. Rename it.")
    if not (function is None or callable(function)):
        raise InputError(f"{source}: {function!r} is no function. Give one of two masks.")
    metric = Metric(
        column,
        record.name.strip(),
        record.unit,
        record.better == "higher",
        lowest=-math.inf if record.lowest is None else record.lowest,
        highest=math.inf if record.highest is None else record.highest,
        missed=missed,
        spurious=spurious,
        digits=2 if record.unit else 3,
        group=OWN,
        definition=record.definition,
        tested=True,
    )
    for option, rule in (("missed", missed), ("spurious", spurious)):
        if rule not in (None, "computed", "diagonal") and not _is_in_range(rule, metric):
            raise InputError(
                f"{source}: {option} is {rule!r}. Give a number in its range, None or 'diagonal'."
            )
    return replace(metric, compute=function and partial(_call, function, metric))


def column_of(name: str) -> str:
    """Return the column of a user's metric. It is safe in a file's name."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def to_test(metric: Metric) -> Metric:
    """Return a metric's record for a user who asks that the models be tested on it."""
    if metric.higher_is_better is None:
        raise InputError(
            f"{metric.column} has a sign, so errors in both directions cancel in its mean, and "
            "models cannot be ranked on it. Choose another metric."
        )
    return replace(metric, tested=True)


def distinct(metrics: Iterable[Metric]) -> tuple[Metric, ...]:
    """Drop repeats, and refuse two metrics that would share a column."""
    by_column: dict[str, Metric] = {}
    for metric in metrics:
        first = by_column.setdefault(metric.column, metric)
        if (first, first.compute) != (metric, metric.compute):
            raise InputError(f"two different metrics are called {metric.column}. Rename one.")
    return tuple(by_column.values())


def store_metrics(metrics: Iterable[Metric]) -> dict[str, list[Any]]:
    """Return the setting that names the metrics which a user added or asked to test, if any."""
    records = [
        _Record(
            name=metric.label,
            better="higher" if metric.higher_is_better else "lower",
            unit=metric.unit,
            lowest=metric.lowest if math.isfinite(metric.lowest) else None,
            highest=metric.highest if math.isfinite(metric.highest) else None,
            definition=metric.definition,
        ).model_dump()
        if metric.group == OWN
        else metric.column
        for metric in metrics
    ]
    return {"metrics": records} if records else {}


def stored_metrics(settings: Mapping[str, Any]) -> list[Metric]:
    """Undo `store_metrics`. The functions are not stored."""
    return [
        to_test(METRICS[each])
        if isinstance(each, str) and each in METRICS
        else custom_metric(**vars(check_settings(_Record, each, "a metric in provenance.json")))
        for each in settings.get("metrics", ())
    ]


def _call(function: MaskFunction, metric: Metric, pair: "Pair") -> float:
    is_whole = pair.reference.count and pair.prediction.count
    hint = "" if is_whole else " A mask was empty: give that score as missed= or spurious=."
    try:
        value = function(pair.reference.array(), pair.prediction.array(), pair.frame.spacing_mm)
    except Exception as error:
        error.add_note(f"This is in the function of the metric {metric.label!r}.{hint}")
        raise
    value = value.item() if getattr(value, "shape", None) == () else value  # type: ignore[attr-defined]
    if not (_is_in_range(value, metric) or (isinstance(value, float) and math.isnan(value))):
        raise InputError(
            f"the metric {metric.label!r} returned {value!r:.60}. Return one finite number from "
            f"{metric.lowest:g} to {metric.highest:g}, or NaN for no score.{hint}"
        )
    return float(value)


def _is_in_range(value: object, metric: Metric) -> bool:
    number = float(value) if isinstance(value, Real) else math.nan
    return math.isfinite(number) and metric.lowest <= number <= metric.highest
