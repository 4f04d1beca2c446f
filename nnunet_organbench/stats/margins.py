"""The gaps that a user says do not matter, by metric and organ."""

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TypeAlias

from nnunet_organbench.errors import InputError, unknown_choice
from nnunet_organbench.io.labels import organ_key
from nnunet_organbench.metrics.catalog import METRICS, Metric
from nnunet_organbench.scoring.own_metrics import to_test
from nnunet_organbench.stats.cube import OVERALL, ScoreCube
from nnunet_organbench.stats.names import find_metric

MarginChoice: TypeAlias = Mapping[str, float | str]
# By metric's column and organ. The organ "" stands for every organ that is not named.
Margins: TypeAlias = dict[tuple[str, str], float]


def read_margins(
    given: MarginChoice | None, metrics: Collection[Metric] = METRICS.values()
) -> Margins:
    """Read margins such as {"dice": 0.01, "dice:pancreas": 0.03}."""
    if not isinstance(given, Mapping | None):
        raise InputError(f"the margin is {given!r}. Name its metric, as in {{'dice': 0.01}}.")
    margins: Margins = {}
    for name, size in (given or {}).items():
        with _about(f"{name}={size}"):
            metric_name, _, organ = (part.strip() for part in str(name).partition(":"))
            metric = to_test(find_metric(metric_name, metrics))
            if any(m == metric.column and organ_key(o) == organ_key(organ) for m, o in margins):
                raise InputError("it is given twice. Keep one.")
            margins[metric.column, organ] = _size(size, metric)
    return margins


def check_margins(margins: Margins, organs: Collection[str], metrics: Collection[Metric]) -> None:
    """Refuse a margin that would apply to nothing."""
    known = {organ_key(organ) for organ in ("", OVERALL, *organs)}
    for (metric, organ), size in margins.items():
        with _about(f"{metric}{organ and ':'}{organ}={size:g}"):
            find_metric(metric, metrics)
            if organ_key(organ) not in known:
                raise InputError(unknown_choice("organ", organ, [*organs, OVERALL]))


def margins_for(margins: Margins, cube: ScoreCube) -> Margins:
    """Return the margins that apply to a cohort, under its names for the organs."""
    organs = ["", *cube.organs, OVERALL]
    return {
        (metric, name): size
        for (metric, given), size in margins.items()
        for name in ([given] if given in organs else organs)
        if cube.has_metric(metric) and organ_key(name) == organ_key(given)
    }


def margin_of(margins: Margins, metric: str, organ: str) -> float:
    """Return the margin that holds for an organ or overall, or NaN."""
    return margins.get((metric, organ), margins.get((metric, ""), math.nan))


@contextmanager
def _about(margin: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"the margin {margin}: {error}") from None


def _size(given: float | str, metric: Metric) -> float:
    widest = metric.highest - metric.lowest
    with suppress(ValueError):
        if 0 < (size := float(str(given).strip().removesuffix(metric.unit))) < widest:
            return size
    below = f" and below {widest:g}" if math.isfinite(widest) else ""
    example = f"2 for 2 {metric.unit}" if metric.unit else "0.01"
    raise InputError(f"give a number above 0{below}, such as {example}.")
