"""The one-page card that travels with an exported model."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from nnunet_organbench.metrics.catalog import Metric
from nnunet_organbench.metrics.wording import heading, score
from nnunet_organbench.report.templating import environment
from nnunet_organbench.stats.cube import OVERALL
from nnunet_organbench.stats.results import Results
from nnunet_organbench.stats.summary import FAILURE_DICE
from nnunet_organbench.wording import EMPTY, count, listing

# An organ is named among the limits if it fails in more than this share of a cohort's cases.
WEAK_SHARE = 0.05


def card_page(
    title: str,
    *,
    facts: Mapping[str, str],
    command: str,
    cohorts: Mapping[str, Results],
    optimistic: Collection[str],
    ids: Mapping[str, Sequence[int]],
    volumes_ml: Mapping[str, tuple[float, float]],
    limits: Sequence[str],
) -> str:
    """Return the card as HTML.

    Args:
        cohorts: Each with the scores of this model alone.
        optimistic: The cohorts on which something about it was chosen.
        ids, volumes_ml: Each organ's labels, and its smallest and largest training volume.
    """
    groups = [
        (
            f"{name}, {count(results.cube.counts[1], 'case')}"
            + ", optimistic" * (name in optimistic),
            [*map(heading, results.cube.headline), "Failed"],
        )
        for name, results in cohorts.items()
    ]
    rows = [
        [
            organ,
            ", ".join(map(str, ids.get(organ, ()))),
            " to ".join(f"{ml:,.{int(ml < 10)}f}" for ml in volumes_ml.get(organ, ())),
            *(cell for results in cohorts.values() for cell in _cells(results, organ)),
        ]
        for organ in (*ids, OVERALL)
    ]
    tolerances = dict.fromkeys(filter(None, (each.tolerance_text for each in cohorts.values())))
    caption = [
        f"Means over the cases. An organ has failed if it was missed, or its Dice is below "
        f"{FAILURE_DICE}. NSD is at {listing(tolerances)}.",
        *dict.fromkeys(filter(None, (results.penalty for results in cohorts.values()))),
    ]
    return (
        environment()
        .get_template("card.html")
        .render(
            title=title,
            facts=facts,
            command=command,
            groups=groups,
            rows=rows,
            caption=" ".join(caption),
            limits=[*limits, *_weak_organs(cohorts, ids)],
        )
    )


def _row(results: Results, organ: str, metric: str) -> Mapping[str, float]:
    return results.summary_rows.get((results.cube.models[0], organ, metric), {})


def _cells(results: Results, organ: str) -> list[str]:
    def mean(metric: Metric) -> str:
        row = _row(results, organ, metric.column)
        return score(row["mean"], metric) if row else EMPTY

    failed = _failure_rate(results, organ)
    return [*map(mean, results.cube.headline), EMPTY if failed is None else f"{failed:.0%}"]


def _failure_rate(results: Results, organ: str) -> float | None:
    rate = _row(results, organ, "dice").get("failure_rate")
    return rate if rate is not None and rate >= 0 else None  # NaN where no reference has it


def _weak_organs(cohorts: Mapping[str, Results], organs: Collection[str]) -> Iterator[str]:
    for name, results in cohorts.items():
        rates = {organ: _failure_rate(results, organ) for organ in organs}
        if weak := [organ for organ, rate in rates.items() if rate and rate > WEAK_SHARE]:
            yield f"It failed in over {WEAK_SHARE:.0%} of the {name} cases for {listing(weak)}."
        if untested := [organ for organ, rate in rates.items() if rate is None]:
            yield f"None of the {name} cases has a reference for {listing(untested)}."
