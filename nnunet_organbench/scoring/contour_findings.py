"""Warnings about the unusual contours of the organs that were scored."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from nnunet_organbench.scoring.measurements import CaseMeasurements
from nnunet_organbench.scoring.remarks import REFERENCE
from nnunet_organbench.wording import count, listing


def contour_findings(
    models: Iterable[str],
    cases: Sequence[str],
    measured: Mapping[tuple[str, str], CaseMeasurements],
) -> Iterator[str]:
    """Yield one sentence for each source and each kind of remark."""
    found: dict[tuple[str, str], dict[str, dict[str, None]]] = defaultdict(dict)
    for model in models:
        for case in cases:
            for side, by_organ in measured[model, case].remarks.items():
                source = REFERENCE if side == "reference" else model
                for organ, said in by_organ.items():
                    for remark in said:
                        found[source, remark].setdefault(organ, {})[case] = None
    for (source, remark), organs in found.items():
        where = [
            f"{organ} ({listing(its, 2) if len(its) < 3 else _several(its)})"
            for organ, its in organs.items()
        ]
        yield f"In {source}, a structure {remark}. This holds for {listing(where, 6)}."


def _several(cases: Mapping[str, None]) -> str:
    return f"{count(len(cases), 'case')}, such as {next(iter(cases))}"
