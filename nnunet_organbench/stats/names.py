"""Finding a metric, a model or an organ, however its name is spelled."""

from collections.abc import Callable, Collection, Hashable, Iterable

from nnunet_organbench.errors import InputError, unknown_choice
from nnunet_organbench.io.labels import organ_key
from nnunet_organbench.metrics.catalog import METRICS, Metric, named
from nnunet_organbench.stats.cube import OVERALL
from nnunet_organbench.wording import listing


def find_metric(name: str, scored: Collection[Metric] = METRICS.values()) -> Metric:
    """Return the metric with this column, label or heading, in any letter case."""
    if metric := named(name, scored):
        return metric
    if metric := named(name, METRICS.values()):
        raise InputError(
            f"the scores have no {metric.label}. They have "
            f"{listing(each.label for each in scored) or 'none'}."
        )
    raise InputError(unknown_choice("metric", str(name), (each.column for each in scored)))


def find_organ(name: str, organs: Iterable[str]) -> str:
    """Return the organ, or "overall", that has this name or alias."""
    choices = [*organs, OVERALL]
    if not (found := match_names([name], choices, organ_key)):
        raise InputError(unknown_choice("organ", name, choices))
    return found[name]


def match_names(
    names: Collection[str], others: Collection[str], key: Callable[[str], Hashable]
) -> dict[str, str]:
    """Pair names with others: by their spelling, or else by a key that just one of each has."""
    same = {*names} & {*others}
    alike: dict[Hashable, tuple[list[str], list[str]]] = {}
    for side, group in enumerate((names, others)):
        for name in group:
            if name not in same:
                alike.setdefault(key(name), ([], []))[side].append(name)
    found = {a[0]: b[0] for a, b in alike.values() if len(a) == len(b) == 1}
    return {name: found.get(name, name) for name in names if name in same or name in found}
