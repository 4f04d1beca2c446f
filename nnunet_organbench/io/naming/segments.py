"""Which organ each drawn segment is, given the names that people and tools leave on them."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.file_names import owner, pattern
from nnunet_organbench.io.labels import (
    LabelSet,
    Vocabulary,
    is_anatomical,
    is_bundled_organ,
    is_known_organ,
    organ_key,
)
from nnunet_organbench.io.naming.name_map import Match
from nnunet_organbench.io.readers.formats import volume_name
from nnunet_organbench.io.readers.segmentation import Segmentation

# The files of one side, by case.
Files = Mapping[str, Segmentation]
Key = tuple[str, ...]
Names = dict[int, str]


def named_files(
    sides: Sequence[Files], stated: Sequence[Vocabulary]
) -> list[dict[str, Segmentation]]:
    """Return each side's files that go by their segments' names, or have no segment at all.

    The others go by value: their segments have no names, or only the file's own. 3D Slicer calls
    the segment of a map with a single label after the file.
    """
    real = {
        organ_key(names[0])
        for files in sides
        for case, file in files.items()
        for names in (file.segments or {}).values()
        if names and not _is_after_file(names[0], case, file, stated)
    }
    return [
        {
            case: file
            for case, file in files.items()
            if file.segments == {}
            or (file.is_selective and any((file.segments or {}).values()))
            or any(n and organ_key(n[0]) in real for n in (file.segments or {}).values())
        }
        for files in sides
    ]


def first_names(files: Iterable[Segmentation]) -> set[Key]:
    """Return the keys of the names that users see."""
    return {organ_key(n[0]) for file in files for n in (file.segments or {}).values() if n}


def choose_names(file: Segmentation, sets: Sequence[Vocabulary], others: set[Key]) -> Names:
    """Name each segment. One whose name means nothing to the other side goes by its next name.

    So Slicer's "left deep back muscle" is found by its id, `autochthon_left`.

    Args:
        others: The keys of the other sides' masks and segments.
    """

    def standing(name: str) -> int:
        if any(each.find(name) for each in sets):
            return 3
        return 2 if organ_key(name) in others else int(is_known_organ(name))

    shown = first_names([file])
    chosen = {}
    for number, names in (file.segments or {}).items():
        first, *rest = names or (f"Segment_{number}",)
        free = [] if is_known_organ(first) else [n for n in rest if organ_key(n) not in shown]
        chosen[number] = max([first, *free], key=standing)
    return chosen


def without_blanks(file: Segmentation, names: Mapping[int, str], *, is_reference: bool) -> Names:
    """Drop the segments that have nothing in them. A model's stay, since it offers those organs."""
    kept = {number: name for number, name in names.items() if number not in file.blank}
    seen = {*map(organ_key, kept.values())}
    for number, name in () if is_reference else names.items():
        if organ_key(name) not in seen:
            seen.add(organ_key(name))
            kept[number] = name
    return kept


def segment_labels(
    file: Segmentation,
    names: Mapping[int, str],
    matches: Iterable[Match],
    known: Vocabulary,
    scored: Collection[str],
) -> LabelSet:
    """Return a file's segments under the names in `known`. Only a `scored` one must be unique."""
    numbers, organs = [*names], dict[str, tuple[int, ...]]()
    for name, places in matches:
        organ, own = known.find(name) or name, tuple(numbers[at] for at in places)
        if organ in organs and organ in scored:
            raise InputError(
                f"{file.path} has two segments for {organ}: {names[organs[organ][0]]} and "
                f"{names[own[0]]}. Merge or rename one, or say which is meant with --names."
            )
        organs[organ] = (*organs.get(organ, ()), *own)
    left_out = {*(file.segments or ())}.difference(*organs.values())
    return LabelSet("that its segments make up", organs, background=tuple(sorted(left_out)))


def _is_after_file(name: str, case: str, file: Segmentation, stated: Sequence[Vocabulary]) -> bool:
    is_organ = is_bundled_organ(name) or (is_anatomical(name) and "#" not in pattern(name))
    if is_organ or any(each.find(name) for each in stated):
        return False
    words = tuple(w for w in owner(name) if w not in ("nii", "gz", "nrrd", "mha"))
    # Several labels are numbered after it.
    forms = {words, words[:-1] if len(words) > 1 and words[-1].isdecimal() else words}
    return not forms.isdisjoint(map(owner, (case, volume_name(file.path) or case)))
