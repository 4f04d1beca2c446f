"""What the ids and mask files on each side mean, and which organs can be scored."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.labels import (
    LabelChoice,
    LabelSet,
    load_label_set,
    match_organs,
    name_labels,
    organ_key,
)
from nnunet_organbench.io.readers.maps import find_masks
from nnunet_organbench.scoring.pairs import OrganIds
from nnunet_organbench.scoring.sources import Source
from nnunet_organbench.wording import listing

# A label map's place among a case's files, which are otherwise listed by their masks' ids.
WHOLE_MAP = 0


@dataclass(frozen=True)
class Side:
    """The reference or a model, with the meaning of its labels.

    Attributes:
        labels: None if organs are named by id. Masks and segments are given an id each.
        members: The labels that make up each scored organ.
    """

    source: Source
    labels: LabelSet | None
    members: Mapping[str, tuple[str, ...]]

    @property
    def organs(self) -> OrganIds | None:
        """The ids of each scored organ."""
        if self.labels is None:
            return None
        return {organ: self.labels.ids_of(members) for organ, members in self.members.items()}

    @property
    def used(self) -> list[str]:
        """The labels that are part of a scored organ."""
        return [member for members in self.members.values() for member in members]

    @property
    def unscored(self) -> OrganIds:
        """The ids of every other label."""
        used = set(self.used)
        return (
            {o: ids for o, ids in self.labels.organs.items() if o not in used}
            if self.labels
            else {}
        )

    @property
    def incomplete(self) -> list[str]:
        """The organs of which only one part is labelled, as TotalSegmentator has no uterus."""
        alone = [organ for organ, members in self.members.items() if len(members) == 1]
        return [organ for organ in alone if self.labels and not self.labels.find(organ)]

    def files(self, case: str) -> dict[int, Path]:
        """Return a case's label map, or the masks that are scored."""
        if not (self.labels and self.source.cases[case].is_dir()):
            return {WHOLE_MAP: self.source.cases[case]}
        masks = find_masks(self.source.cases[case], self.labels, self.used)
        return {self.labels.organs[member][0]: path for member, path in masks.items()}


def label_sides(
    reference: Source,
    predictions: Sequence[Source],
    labels: LabelChoice | None,
    reference_labels: LabelChoice | None,
) -> list[Side]:
    """Return the reference's side and then each model's."""
    stated = None if labels is None else load_label_set(labels)
    stated_reference = stated if reference_labels is None else load_label_set(reference_labels)
    own = [None if stated else _own_labels(source) for source in predictions]
    if reference_labels is None and (found := _own_labels(reference)):
        if stated:
            _require_same_ids(stated, found)
        stated_reference = stated or found
    elif not (stated_reference or reference.is_named) and any(own):
        stated_reference, *others = filter(None, own)
        for other in others:
            _require_same_ids(stated_reference, other)

    sources = [reference, *predictions]
    given = [stated_reference]
    for source, found in zip(predictions, own, strict=True):
        given.append(stated if source.is_named else stated or found or stated_reference)
    sets = [_mask_labels(s, g) if s.is_named else g for s, g in zip(sources, given, strict=True)]
    if reference.is_named and not reference.has_mask_files:
        # A segment that no reference has was not drawn, which is not to say that it is absent.
        sets[0] = _mask_labels(reference, None)
    if reference.is_named and not stated:
        # Between two sets of masks, what only the reference has is a missing file, or missed.
        wanted = given[0] or sets[0]
        sets[1:] = [
            _mask_labels(source, wanted) if source.is_named else each
            for source, each in zip(predictions, sets[1:], strict=True)
        ]
    if not any(sets):
        return [Side(source, None, {}) for source in sources]
    named = [each for each in sets if each]
    if len(named) < len(sets):
        unnamed = sources[sets.index(None)]
        option = "--reference-labels" if unnamed is reference else "--labels"
        raise InputError(
            f"The ids in {unnamed.path} have no names, so they cannot be matched with masks or "
            f"segments. Give their label set with {option}."
        )

    # A set that the user stated for masks limits what is scored, as it does for a label map.
    limits = [each for source, each in zip(sources, given, strict=True) if source.is_named and each]
    members = match_organs([*limits, *named])[len(limits) :]
    if not members[0]:
        raise InputError(
            f"The label sets {listing(dict.fromkeys(each.name for each in named))} have no organ "
            "in common. Organs are matched by name: check --labels and --reference-labels."
        )
    return [Side(*each) for each in zip(sources, named, members, strict=True)]


def matching_notes(sides: Mapping[str, Side]) -> Iterator[str]:
    """Say, for each named side, which labels were merged and which were left out."""
    said: dict[str, list[str]] = {}
    for name, side in sides.items():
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


def _own_labels(source: Source) -> LabelSet | None:
    path = None if source.is_named else source.dataset_json()
    return load_label_set(path) if path else None


def _require_same_ids(one: LabelSet, other: LabelSet) -> None:
    """Refuse to choose between two label sets for the reference that contradict each other."""
    for organ, ids in one.organs.items():
        if (same := other.find(organ)) and {*ids} != {*other.organs[same]}:
            raise InputError(
                f"{one.name} and {other.name} give {organ} different ids, so the reference's are "
                "unclear. Say which it has with --reference-labels."
            )


def _mask_labels(source: Source, wanted: LabelSet | None) -> LabelSet:
    """Number the masks of any case, and the `wanted` ones that none has: they are then missed."""

    kind = "mask files" if source.has_mask_files else "segments"

    def numbered(names: list[str]) -> LabelSet:
        ids = {name: [label] for label, name in enumerate(names, 1)}
        return name_labels(f"the {kind} in {source.path}", ids)

    names = list({organ_key(name): name for name in sorted(source.structures or ())}.values())
    found = numbered(names)
    lacking = [o for o in wanted.organs if not found.members(o, wanted)] if wanted else []
    if wanted and kind == "segments" and len(lacking) == len(wanted.organs):
        raise InputError(
            f"None of {found.name} ({listing(names, 3)}) is an organ of {wanted.name}. Segments go "
            "by name: rename them, or export them as a label map."
        )
    return numbered(names + lacking)
