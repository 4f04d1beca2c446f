"""Organs that a table gives by id."""

import re

from nnunet_organbench.analysis.saved.part import Part, each_distinct
from nnunet_organbench.errors import InputError
from nnunet_organbench.io.labels import LabelSet, is_background, is_known_organ, organ_key
from nnunet_organbench.wording import listing

_IDS = re.compile(
    r"(?i)(?:label|class|organ|structure|segment)?[ _-]?(\d{1,10})(?:\.0)?|\(([\d, ]{1,999})\)"
)


def ids_of(name: str) -> tuple[int, ...]:
    """Return the ids in "3", "label_3" or nnU-Net's "(1, 2)". An organ's name has none."""
    match = _IDS.fullmatch(name)
    return tuple(sorted(map(int, re.findall(r"\d+", match[1] or match[2])))) if match else ()


def is_organ(name: str, labels: LabelSet | None) -> bool:
    """Whether a name is surely an organ's."""
    return is_known_organ(name) or bool(ids_of(name) or (labels and labels.find(name)))


def name_organs(part: Part, given: LabelSet | None, own: LabelSet | None = None) -> None:
    """Name the ids from the label set that came with the file, or else from the one given."""
    ids = {name: each for name in part.table["organ"].unique() if (each := ids_of(name))}
    if "class0" in ids:
        ids = _monai_ids(part, ids, given)
    labels = own or given
    names, asked = _by_ids(labels), _by_ids(given)
    unnamed = {(label,) for label in (0, *(labels.background if labels else ()))}
    named = {name: names[each] for name, each in ids.items() if each in names}
    if own and given:
        for name, organ in named.items():
            if organ_key(other := asked.get(ids[name], organ)) != organ_key(organ):
                raise InputError(
                    f"{part.source}: {name} is {organ} in {own.name}, which came with the scores, "
                    f"but {other} in {given.name}. Leave out --labels, or fix that file."
                )
    elif given and (lacking := [n for n in ids if n not in named and ids[n] not in unnamed]):
        raise InputError(
            f"{part.source} has scores for {listing(lacking)}, which {given.name} does not name. "
            "Give --labels the label set that these scores were made with."
        )
    named |= {name: "background" for name, each in ids.items() if each in unnamed}
    if named:
        part.table["organ"] = each_distinct(part.table["organ"], lambda n: named.get(n, n))


def drop_background(part: Part) -> None:
    """Leave out the background, whose Dice near 1 would lift every mean."""
    organs = part.table["organ"]
    rows = organs.isin(list(filter(is_background, organs.unique())))
    if rows.all():
        raise InputError(f"{part.source} has scores for the background only. Name the organs.")
    if rows.any():
        part.table = part.table[~rows]
        part.notes.append("The scores of the background (label 0) were left out.")


def _by_ids(labels: LabelSet | None) -> dict[tuple[int, ...], str]:
    return {tuple(sorted(ids)): organ for organ, ids in labels.organs.items()} if labels else {}


def _monai_ids(
    part: Part, ids: dict[str, tuple[int, ...]], labels: LabelSet | None
) -> dict[str, tuple[int, ...]]:
    """MONAI counts its classes from 0, whether or not it scored the background."""
    known = [(0,), *_by_ids(labels)][-len(ids) :]
    if not labels or len(ids) not in (len(labels.organs), len(labels.organs) + 1):
        raise InputError(
            f"{part.source}: class0 may be the background or the first organ. Give --labels with "
            "just the organs that were scored, or put the organs' names in the table."
        )
    return dict(zip(sorted(ids, key=ids.__getitem__), known, strict=True))
