"""Signs that a model was not scored as meant: on itself, or under the wrong names."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.cases import real_path
from nnunet_organbench.io.labels import is_bundled_organ, organ_key
from nnunet_organbench.io.naming.named_cases import NamedCases
from nnunet_organbench.io.written import Written
from nnunet_organbench.scoring.measurements import CaseMeasurements
from nnunet_organbench.wording import count, listing

Measured = Mapping[str, CaseMeasurements]


def model_findings(
    model: str, reference: NamedCases, predictions: NamedCases, cases: Measured
) -> Iterator[str]:
    """Yield the findings about one model."""
    yield from _copies(model, reference, predictions, cases)
    yield from _edits(model, predictions, cases)
    yield from _lookalikes(model, cases, is_guess=predictions.is_guess)
    yield from _misnamed(model, reference, cases)


def _copies(
    model: str, reference: NamedCases, predictions: NamedCases, cases: Measured
) -> Iterator[str]:
    """No model is right in every voxel of several cases."""
    same = [
        case
        for case in cases
        if predictions.files[case][0].file.path.samefile(reference.files[case][0].file.path)
    ]
    organs = [organ for case in cases.values() for organ in case.organs.values()]
    equal = (
        o.reference == o.predicted == o.overlap and o.values.get("dice_uncropped", 1) == 1
        for o in organs
    )
    if len(cases) > 1 and all(equal):
        same = list(cases)
    if same:
        yield (
            f"{model} equals the reference in every voxel of {count(len(same), 'case')} "
            f"({listing(same, 3)}), so it may be the truth and not a prediction. Check its path."
        )


def _edits(model: str, predictions: NamedCases, cases: Measured) -> Iterator[str]:
    scored = {real_path(path) for case, path in predictions.listed.maps.items() if case in cases}
    edited = [
        name
        for folder in sorted({path.parent for path in scored})
        for name in Written(folder).edited_volumes()
        if folder / name in scored
    ]
    if edited:
        yield (
            f"{count(len(edited), 'map')} of {model} changed after the prediction "
            f"({listing(edited, 3)}), so the scores are not those of the model alone."
        )


def _misnamed(model: str, reference: NamedCases, cases: Measured) -> Iterator[str]:
    """Name the segments that nothing matched, where an organ lacks on the same side."""
    facts: dict[str, list[str]] = defaultdict(list)
    for case, measured in cases.items():
        organs = measured.organs
        missed = [name for name, organ in organs.items() if organ.reference and not organ.predicted]
        for segment, lookalike in measured.unmatched.items():
            if lookalike in missed:
                lacking = [lookalike]
            elif is_bundled_organ(segment):  # a real structure, and no slip of the pen
                continue
            else:
                lacking = [lookalike] if lookalike and lookalike not in organs else missed
            if lacking:
                fact = (
                    f"it lacks {listing(lacking, 3)}, and its segment {segment} has no counterpart"
                )
                facts[fact].append(case)
        for name, organ in organs.items():
            if not organ.reference and organ.lookalike in reference.segments:
                facts[f"its {name} lies on the reference's segment {organ.lookalike}"].append(case)
    if facts:
        yield (
            f"A segment may be misnamed for {model}: "
            f"{_some([f'{fact} ({listing(found, 3)})' for fact, found in facts.items()])}. "
            "Segments are matched by name, so name them alike."
        )


def _lookalikes(model: str, cases: Measured, *, is_guess: bool) -> Iterator[str]:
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
    if misplaced and is_guess:
        raise InputError(
            f"The ids of {model} are not those in the reference's header: {_some(misplaced)}. "
            "Give its label set with --labels."
        )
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
