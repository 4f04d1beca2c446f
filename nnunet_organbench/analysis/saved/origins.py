"""Scores that were made in nnU-Net's folders keep their folds and warnings, wherever they lie."""

from pathlib import Path

from nnunet_organbench.analysis.saved.part import Part, each_distinct
from nnunet_organbench.io import nnunet
from nnunet_organbench.io.nnunet import place_of


def trace(part: Part, path: Path, recorded: Path | None = None) -> list[nnunet.Place]:
    """Mark the scores in a file by where it lies, and by where it says that they were made."""
    folders = [path.resolve().parent, path.absolute().parent]
    found = [*map(place_of, folders), recorded and place_of(recorded), nnunet.origin_of(folders[0])]
    places = [place for place in found if isinstance(place, nnunet.Place)]
    if any(place.fold == "all" for place in places):
        part.table = part.table.drop(columns="fold", errors="ignore")
        part.findings.append(trained_on_its_cases(part.source))
    elif places:
        fold = places[0].fold
        folds = nnunet.folds_of(places[0]) if fold is None else {}
        default = nnunet.UNKNOWN_FOLD if fold is None else fold
        cases = part.table["case"]
        part.table["fold"] = each_distinct(cases, lambda c: folds.get(c, default)).astype("Int64")
    validations = [folders[0], *(places[0].validations if places else ())]
    part.notes += [note[0].upper() + note[1:] for note in nnunet.checkpoint_notes(validations)]
    return places


def trained_on_its_cases(source: str) -> str:
    """Word the finding for nnU-Net's fold_all."""
    return f"{source} is from fold_all, which is scored on the cases that it was trained on."
