"""The sentences that say how a run read its inputs, and what it merged or left out."""

from collections.abc import Iterable, Iterator, Mapping

from nnunet_organbench.io.cases import Inputs
from nnunet_organbench.io.naming.named_cases import NamedCases
from nnunet_organbench.wording import count, listing

REFERENCE = "the reference"


def reading_lines(reference: NamedCases, models: Mapping[str, NamedCases]) -> list[str]:
    """Give the layout, cases and label set of the reference, and of each group of like models."""

    def line(side: NamedCases) -> str:
        cases = count(len(side.listed.cases), "case")
        return f"{cases} ({side.listed.layout}). Organs are named by {side.naming}."

    lines = _shared({model: [line(side)] for model, side in models.items()})
    return [f"The reference: {line(reference)}", *lines]


def notes(reference: NamedCases, models: Mapping[str, NamedCases]) -> Iterator[str]:
    """Yield what a reader needs to know about the files and labels."""
    yield from (f"The reference: {note}" for note in (*reference.listed.notes, *reference.notes))
    yield from _shared({name: (*m.listed.notes, *m.notes) for name, m in models.items()})
    yield from _matching_notes([(REFERENCE, reference), *models.items()])
    for organ in reference.incomplete:
        yield f"A case whose reference lacks {organ} is left out for it."
    for model, side in models.items():
        if extra := sorted(side.listed.cases.keys() - reference.listed.cases.keys()):
            yield f"{model} has cases with no reference, which are not scored: {listing(extra)}."
    sets = (each.names for files in reference.files.values() for each in files)
    if any(getattr(labels, "ignore", None) is not None for labels in sets):
        yield "Whatever is predicted where the reference has the ignore label is left out."


def input_paths(inputs: Inputs) -> dict[str, object]:
    """Return what the user gave, for the provenance."""
    return {
        "reference": str(inputs.reference),
        "predictions": {model: str(listed) for model, listed in inputs.models.items()},
    }


def _shared(said: Mapping[str, Iterable[str]]) -> Iterator[str]:
    """Say each sentence once, after the names of the models that it holds for."""
    for text in dict.fromkeys(text for texts in said.values() for text in texts):
        models = [model for model, texts in said.items() if text in texts]
        yield f"{'Every model' if 1 < len(models) == len(said) else ', '.join(models)}: {text}"


def _matching_notes(sides: Iterable[tuple[str, NamedCases]]) -> Iterator[str]:
    said: dict[str, list[str]] = {}
    for name, side in sides:
        for organ, members in side.members.items():
            if len(members) > 1:
                said.setdefault(f"{organ} is {' plus '.join(members)}", []).append(name)
        for organ in side.incomplete:
            said.setdefault(f"{organ} is {side.members[organ][0]} only", []).append(name)
        if side.unscored:
            fact = f"these labels have no counterpart and are not scored: {listing(side.unscored)}"
            said.setdefault(fact, []).append(name)
    for fact, names in said.items():
        yield f"In {listing(names)}, {fact}."
