"""The listed cases with their headers read: what each file's structures are called."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.cases import CaseList, Inputs, Masks
from nnunet_organbench.io.label_choice import IdMaps, choose_labels, id_maps
from nnunet_organbench.io.labels import (
    LabelChoice,
    LabelSet,
    Vocabulary,
    load_label_set,
    match_organs,
    organ_key,
    our_names,
)
from nnunet_organbench.io.readers.segmentation import Segmentation
from nnunet_organbench.io.segment_names import (
    choose_names,
    first_names,
    named_files,
    segment_labels,
)
from nnunet_organbench.io.structures import NamedFile, open_segmentation
from nnunet_organbench.wording import count, listing


class Faults(list[str]):
    """Every fault found so far, so that one run lists them all."""

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Take note of an `InputError` in the block, and go on after it."""
        try:
            yield
        except InputError as fault:
            self.append(str(fault))

    def raise_any(self) -> None:
        """Raise one `InputError` for them all."""
        if faults := sorted(set(self)):
            heading = [f"{len(faults)} faults in the input:"] if len(faults) > 1 else []
            raise InputError("\n".join(heading + faults))


@dataclass(frozen=True)
class NamedCases:
    """The reference or a model, ready to be read.

    Attributes:
        files: By case: its label map, or the masks that are scored.
        vocabulary: None if organs are named by id.
        members: The structures that make up each scored organ.
        segments: The structures that people drew and named.
        naming: Where the names are from, to go after "named by".
        notes, findings: Each goes after the side's name.
    """

    listed: CaseList
    files: Mapping[str, Sequence[NamedFile]]
    vocabulary: Vocabulary | None
    members: Mapping[str, tuple[str, ...]]
    segments: frozenset[str]
    naming: str
    notes: tuple[str, ...]
    findings: tuple[str, ...]

    @property
    def unscored(self) -> list[str]:
        """The structures that are part of no scored organ."""
        used = {member for members in self.members.values() for member in members}
        return [o for o in self.vocabulary.organs if o not in used] if self.vocabulary else []

    @property
    def incomplete(self) -> list[str]:
        """The organs of which only one part is labelled, as TotalSegmentator has no uterus."""
        alone = [organ for organ, members in self.members.items() if len(members) == 1]
        return [organ for organ in alone if self.vocabulary and not self.vocabulary.find(organ)]


@dataclass(frozen=True)
class _Side:
    """One side's headers. `segments` has the name of each number, by case."""

    listed: CaseList
    maps: Mapping[str, Segmentation]
    ids: IdMaps
    segments: Mapping[str, Mapping[int, str]]

    @property
    def masks(self) -> dict[str, Masks]:
        return {case: each for case, each in self.listed.cases.items() if isinstance(each, Masks)}

    @property
    def own_names(self) -> list[str]:
        """One spelling of each mask and segment."""
        names = [name for masks in self.masks.values() for name in masks.files]
        names += [name for each in self.segments.values() for name in each.values()]
        return list({organ_key(name): name for name in sorted(set(names))}.values())

    @property
    def label_sets(self) -> list[LabelSet]:
        ids = self.ids
        return [ids.labels] if ids.labels and (ids.unnamed or ids.tables) else ids.distinct_tables


def name_cases(
    inputs: Inputs,
    cases: Collection[str],
    labels: LabelChoice | None,
    reference_labels: LabelChoice | None,
    faults: Faults,
) -> tuple[NamedCases, dict[str, NamedCases]]:
    """Read the headers of `cases`, and match the organs of the reference and the models by name.

    A faulty file is added to `faults` and left out.
    """
    stated = None if labels is None else load_label_set(labels)
    stated_reference = None if reference_labels is None else load_label_set(reference_labels)
    lists = [inputs.reference, *inputs.models.values()]
    maps = [_open_maps(listed, cases, faults) for listed in lists]
    try:
        sides = _sides(lists, maps, stated, stated_reference)
        vocabularies, members = _match(sides, stated, stated_reference or stated)
    except InputError as error:
        # An unreadable file may be all that is wrong.
        Faults([*faults, str(error)]).raise_any()
        raise
    named = [
        _named(*each, cases=cases, faults=faults)
        for each in zip(sides, vocabularies, members, strict=True)
    ]
    return named[0], dict(zip(inputs.models, named[1:], strict=True))


def _open_maps(listed: CaseList, cases: Collection[str], faults: Faults) -> dict[str, Segmentation]:
    opened, maps = {}, listed.maps
    for case in filter(maps.__contains__, cases):
        with faults.noting():
            opened[case] = open_segmentation(maps[case])
    return opened


def _sides(
    lists: Sequence[CaseList],
    maps: Sequence[Mapping[str, Segmentation]],
    stated: LabelSet | None,
    stated_reference: LabelSet | None,
) -> list[_Side]:
    given = [*filter(None, (stated, stated_reference))]
    drawn = named_files(maps, given)
    sides: list[_Side] = []
    for listed, files, named in zip(lists, maps, drawn, strict=True):
        by_id = {case: file for case, file in files.items() if case not in named}
        ids = id_maps(listed, by_id, "--labels" if sides else "--reference-labels")
        sides.append(_Side(listed, files, ids, {}))
    choose_labels(sides[0].ids, [side.ids for side in sides[1:]], stated, stated_reference)

    sets = [*given, *(each for side in sides for each in side.label_sets)]
    keys = [
        first_names(named) | {*map(organ_key, side.own_names)}
        for side, named in zip(sides, drawn, strict=True)
    ]
    for place, named in enumerate(drawn):
        others = set().union(*keys[1:]) if place == 0 else keys[0]
        segments = {case: choose_names(file, sets, others) for case, file in named.items()}
        sides[place] = replace(sides[place], segments=segments)
    return sides


def _match(
    sides: Sequence[_Side], stated: LabelSet | None, stated_reference: LabelSet | None
) -> tuple[Sequence[Vocabulary | None], Sequence[Mapping[str, tuple[str, ...]]]]:
    """Return each side's vocabulary, and its members of every organ that is scored."""
    reference, *models = sides
    if not any(side.own_names or side.label_sets for side in sides):
        return [None] * len(sides), [{}] * len(sides)
    for side in sides:
        if side.ids.unnamed and not side.ids.labels:
            file = side.maps[side.ids.unnamed[0]].path
            above = f" If {side.ids.doubtful} is theirs, give that." if side.ids.doubtful else ""
            raise InputError(
                f"The ids in {file} have no names, so they cannot be matched with the named organs "
                f"of the other files. Give their label set with {side.ids.option}.{above}"
            )
    # A segment that no reference has was not drawn, which is not to say that it is absent.
    truth = _vocabulary(reference, stated_reference if reference.masks else None)
    vocabularies = [truth]
    for model in models:
        # Between two sets of masks, what only the reference has is a missing file, or missed.
        wants_all = reference.own_names or not model.own_names
        wanted = stated or ((stated_reference or truth) if wants_all else None)
        vocabularies.append(_vocabulary(model, wanted))
    # A set that the user stated for masks limits what is scored, as it does for a label map.
    given = zip(sides, [stated_reference, *[stated] * len(models)], strict=True)
    limits = [labels for side, labels in given if labels and side.own_names]
    members = match_organs([*limits, *vocabularies])[len(limits) :]
    if not members[0]:
        raise InputError(
            f"The label sets {listing(dict.fromkeys(each.name for each in vocabularies))} have no "
            "organ in common. Organs are matched by name: check --labels and --reference-labels."
        )
    return vocabularies, members


def _vocabulary(side: _Side, wanted: Vocabulary | None) -> Vocabulary:
    """Gather a side's organs. Where it has masks or segments, add the `wanted` ones: they lack."""
    sets, names = side.label_sets, side.own_names
    if len(sets) == 1 and not names:
        return sets[0]
    organs: dict[tuple[str, ...], str] = {}
    for organ in [*(organ for each in sets for organ in each.organs), *our_names(names)]:
        organs.setdefault(organ_key(organ), organ)
    kind = "mask files" if side.masks else "segments" if side.segments else "labels"
    found = Vocabulary(f"the {kind} in {side.listed}", [*organs.values()])
    if not wanted or (sets and not names):
        return found
    lacking = [organ for organ in wanted.organs if not found.members(organ, wanted)]
    if kind == "segments" and names and len(lacking) == len(wanted.organs):
        raise InputError(
            f"None of {found.name} ({listing(names, 3)}) is an organ of {wanted.name}. Segments go "
            "by name: rename them, or export them as a label map."
        )
    return Vocabulary(found.name, [*found.organs, *lacking])


def _named(
    side: _Side,
    vocabulary: Vocabulary | None,
    members: Mapping[str, tuple[str, ...]],
    *,
    cases: Collection[str],
    faults: Faults,
) -> NamedCases:
    known, masks = vocabulary or Vocabulary("", ()), side.masks
    used = [*dict.fromkeys(member for each in members.values() for member in each)]
    files: dict[str, list[NamedFile]] = {}
    for case, file in side.maps.items():
        with faults.noting():
            if case in side.segments:
                files[case] = [NamedFile(file, segment_labels(file, side.segments[case], known))]
            else:
                files[case] = [NamedFile(file, _respelled(side.ids.of(case), known))]
    for case in filter(masks.__contains__, cases):
        with faults.noting():
            for organ, path in masks[case].select(known, used).items():
                with faults.noting():
                    files.setdefault(case, []).append(NamedFile(open_segmentation(path), organ))
    drawn = {known.find(name) or name for each in side.segments.values() for name in each.values()}
    return NamedCases(
        side.listed,
        files,
        vocabulary,
        members,
        frozenset(drawn),
        naming=_naming(side),
        notes=tuple(_header_notes([each.file for case in files.values() for each in case])),
        findings=tuple(_findings(side)),
    )


def _respelled(labels: LabelSet | None, known: Vocabulary) -> LabelSet | None:
    if labels is None or labels is known:
        return labels
    return replace(labels, organs={known.find(o) or o: ids for o, ids in labels.organs.items()})


def _naming(side: _Side) -> str:
    ids = side.ids
    origins = {
        "the masks' names": side.masks,
        "the segments' names": any(side.segments.values()),
        ids.origin: ids.labels and (ids.unnamed or ids.tables),
        "each file's header": ids.tables and not ids.labels,
    }
    naming = " and ".join(origin for origin, is_used in origins.items() if is_used) or "their ids"
    if ids.doubtful and not ids.labels:
        naming += (
            f". {ids.doubtful} was not used, as nothing shows that it is about these files. "
            f"If it is, give it with {ids.option}"
        )
    return naming


def _header_notes(files: Sequence[Segmentation]) -> Iterator[str]:
    for note in dict.fromkeys(note for file in files for note in file.notes):
        paths = [file.path for file in files if note in file.notes]
        yield f"in {count(len(paths), 'file')}, such as {paths[0].name}, {note}."


def _findings(side: _Side) -> Iterator[str]:
    """Name the segmentations whose names look wrong beside the others'."""
    names = [name for each in side.segments.values() for name in each.values()]
    by_value = [f.path for case, f in side.maps.items() if f.segments and case not in side.segments]
    if names and by_value:
        yield (
            f"nobody named the segments of {listing(by_value, 3)}, so they go by their values, "
            "unlike those of the other files. Check them, and name them."
        )
    if len(names) == len(side.segments) == len({*map(organ_key, names)}) > 2:
        yield (
            f"each file has one segment, and each is named differently ({listing(names, 3)}), so "
            "each is scored as an organ of its own. If they are one organ, name them alike."
        )
