"""Findings for labels that lie on the wrong organ: swapped sides, or another data set's ids."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from nnunet_organbench.io.labels import organ_key
from nnunet_organbench.scoring.rules import CaseMeasurements
from nnunet_organbench.wording import count, listing


def lookalike_findings(model: str, cases: Mapping[str, CaseMeasurements]) -> Iterator[str]:
    """Name the organs that match another label in half or more of the cases that predict them.

    Swapped sides are named however few the cases, since one flipped file is enough to cause them.
    """
    predicted: dict[str, int] = defaultdict(int)
    matches: dict[tuple[str, str], list[str]] = defaultdict(list)
    for case, measurements in cases.items():
        for organ, measured in measurements.organs.items():
            predicted[organ] += measured.predicted > 0
            if measured.lookalike:
                matches[organ, measured.lookalike].append(case)
    swapped, misplaced = [], []
    for (organ, other), found in matches.items():
        where = f"{len(found)} of {count(predicted[organ], 'case')}"
        fact = f"its {organ} matches the reference's {other} far better than its own, in {where}"
        if _are_mirrored(organ, other):
            swapped.append(f"{fact} ({listing(found, 3)})")
        elif 2 * len(found) >= predicted[organ]:
            misplaced.append(fact)
    if swapped:
        yield (
            f"Left and right look swapped in {model}: {_some(swapped)}. Check the orientation in "
            "the files' headers, and the label set."
        )
    if misplaced:
        yield (
            f"The label ids of {model} may belong to another data set, or left and right may be "
            f"swapped: {_some(misplaced)}. Check --labels, --reference-labels and the orientation."
        )


def _are_mirrored(organ: str, other: str) -> bool:
    return set(organ_key(organ)) ^ set(organ_key(other)) == {"left", "right"}


def _some(facts: list[str], most: int = 4) -> str:
    rest = [f"and {len(facts) - most} more"] if len(facts) > most else []
    return "; ".join(facts[:most] + rest)
