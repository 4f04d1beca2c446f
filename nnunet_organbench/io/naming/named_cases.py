"""The listed cases, ready to be read as structures by name."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.cases import CaseList, Inputs, Masks
from nnunet_organbench.io.faults import Faults
from nnunet_organbench.io.labels import (
    LabelChoice,
    LabelSet,
    Vocabulary,
    load_label_set,
    organ_key,
    sides_of,
)
from nnunet_organbench.io.naming import remarks
from nnunet_organbench.io.naming.headers import Headers, read_headers
from nnunet_organbench.io.naming.matching import match_structures
from nnunet_organbench.io.naming.name_map import REFERENCE, Match, NamesChoice, load_name_map
from nnunet_organbench.io.naming.segments import Key, segment_labels
from nnunet_organbench.io.readers.segmentation import Segmentation
from nnunet_organbench.io.structures import NamedFile, open_segmentation
from nnunet_organbench.wording import count, listing


@dataclass(frozen=True)
class NamedCases:
    """The reference or a model, ready to be read.

    Attributes:
        files: By case: its label map, or the masks that are scored.
        vocabulary: None if organs are named by id.
        members: The structures that make up each scored organ.
        segments: The structures that people drew and named.
        naming: Where the names are from, to go after "named by".
        is_guess: Whether those names hold only as long as the scores bear them out.
        notes, findings: Each goes after the side's name.
        spellings: What the source itself calls each structure, where that is known.
        explained: The structures that are not scored, for a reason that the notes give.
        undrawn: By case, the organs that a clinic's reference leaves out. They may be present.
    """

    listed: CaseList
    files: Mapping[str, Sequence[NamedFile]]
    vocabulary: Vocabulary | None
    members: Mapping[str, tuple[str, ...]]
    segments: frozenset[str]
    naming: str
    is_guess: bool
    notes: tuple[str, ...]
    findings: tuple[str, ...]
    spellings: Mapping[str, str]
    explained: frozenset[str]
    undrawn: Mapping[str, frozenset[str]] = field(default_factory=dict)

    @property
    def unscored(self) -> list[str]:
        """The structures that are part of no scored organ, for lack of a counterpart."""
        used = self.explained.union(*self.members.values())
        return [o for o in self.vocabulary.organs if o not in used] if self.vocabulary else []

    @property
    def incomplete(self) -> list[str]:
        """The organs of which only one part is labelled, as TotalSegmentator has no uterus."""
        alone = [organ for organ, members in self.members.items() if len(members) == 1]
        return [organ for organ in alone if self.vocabulary and not self.vocabulary.find(organ)]


def name_cases(
    inputs: Inputs,
    cases: Collection[str],
    labels: LabelChoice | None,
    reference_labels: LabelChoice | None,
    faults: Faults,
    names: NamesChoice | None = None,
    always_drawn: Collection[str] = (),
) -> tuple[NamedCases, dict[str, NamedCases]]:
    """Read the headers of `cases`, and match the organs of the reference and the models by name.

    A faulty file is added to `faults` and left out.

    Args:
        always_drawn: What a reference has wherever it is present, as lesions are.
    """
    stated = None if labels is None else load_label_set(labels)
    stated_reference = None if reference_labels is None else load_label_set(reference_labels)
    lists = [inputs.reference, *inputs.models.values()]
    name_map, sources = load_name_map(names), [REFERENCE, *inputs.models]
    renamings = [*map(name_map.of, sources)]
    try:
        sides = read_headers(lists, cases, stated, stated_reference, renamings, faults)
        vocabularies, members = match_structures(sides, stated, stated_reference or stated)
    except InputError as error:
        # An unreadable file may be all that is wrong.
        Faults([*faults, str(error)]).raise_any()
        raise
    truth, *models = (
        _named(*each, sides=sides, cases=cases, faults=faults)
        for each in zip(sides, vocabularies, members, strict=True)
    )
    lacking = [
        _not_offered(truth, model) if side.own_names else []
        for side, model in zip(sides[1:], models, strict=True)
    ]
    dropped = [organ for organs in lacking for organ in organs]
    undrawn = _undrawn(sides[0], truth, {*map(organ_key, always_drawn)})
    notes = [*remarks.not_drawn(undrawn)]
    if others := name_map.others(sources):
        notes.append(f"{name_map.file} has tables for no source of this run: {listing(others)}.")
    return replace(_explaining(truth, dropped, notes), undrawn=undrawn), {
        name: _explaining(model, dropped, [*remarks.not_offered(organs, name)])
        for name, model, organs in zip(inputs.models, models, lacking, strict=True)
    }


def _not_offered(truth: NamedCases, model: NamedCases) -> list[str]:
    ours, theirs = truth.vocabulary, model.vocabulary
    return [o for o in truth.unscored if ours and theirs and not theirs.members(o, ours)]


def _explaining(side: NamedCases, organs: Sequence[str], notes: Sequence[str]) -> NamedCases:
    own = [side.vocabulary.find(organ) for organ in organs] if side.vocabulary else []
    explained = side.explained.union(filter(None, own))
    return replace(side, explained=explained, notes=(*side.notes, *notes))


def _undrawn(
    side: Headers, truth: NamedCases, always: Collection[Key]
) -> dict[str, frozenset[str]]:
    undrawn = {}
    optional = {o: own for o, own in truth.members.items() if organ_key(o) not in always}
    for case in (case for case in side.segments if side.maps[case].is_selective):
        drawn = {organ_key(match.name) for match in _matches(side, case, truth.members)}
        organs = [o for o, own in optional.items() if drawn.isdisjoint(map(organ_key, own))]
        if organs:
            undrawn[case] = frozenset(organs)
    return undrawn


def _matches(side: Headers, case: str, members: Mapping[str, tuple[str, ...]]) -> list[Match]:
    """Return a case's structures. A clinic's one kidney is no reference for a model's two."""
    matches = side.matches[case]
    if not side.skips_halves:
        return matches
    drawn = {organ_key(match.name) for match in matches}
    pairs = ({*map(organ_key, sides_of(o))} for o, own in members.items() if o not in own)
    lone = {key for pair in pairs if not pair <= drawn for key in pair}
    lone -= {*map(organ_key, members)}
    return [match for match in matches if organ_key(match.name) not in lone]


def _named(
    side: Headers,
    vocabulary: Vocabulary | None,
    members: Mapping[str, tuple[str, ...]],
    *,
    sides: Sequence[Headers],
    cases: Collection[str],
    faults: Faults,
) -> NamedCases:
    known, masks = vocabulary or Vocabulary("", ()), side.masks
    used = [*dict.fromkeys(member for each in members.values() for member in each)]
    files: dict[str, list[NamedFile]] = {}
    for case, file in side.maps.items():
        with faults.noting():
            if case in side.segments:
                names, matches = side.segments[case], _matches(side, case, members)
                files[case] = [NamedFile(file, segment_labels(file, names, matches, known, used))]
            else:
                files[case] = [NamedFile(file, _respelled(side, case, known))]
    for case in filter(masks.__contains__, cases):
        with faults.noting():
            for organ, path in _mask_files(side, case, known, used):
                with faults.noting():
                    files.setdefault(case, []).append(NamedFile(open_segmentation(path), organ))
    parts = (name for own in side.renaming.organs.values() if len(own) > 1 for name in own)
    read = [each.file for of_case in files.values() for each in of_case]
    return NamedCases(
        side.listed,
        files,
        vocabulary,
        members,
        frozenset(known.find(name) or name for name in side.segment_names),
        naming=side.naming,
        is_guess=side.ids.is_guess,
        notes=(*_header_notes(read), *side.notes(), *remarks.matched(side, members)),
        findings=(*side.findings(), *remarks.doubts(side, sides)),
        spellings={known.find(name) or name: name for name in side.spellings},
        explained=frozenset(filter(None, map(known.find, parts))),
    )


def _mask_files(
    side: Headers, case: str, known: Vocabulary, organs: Sequence[str]
) -> Iterator[tuple[str, Path]]:
    """Yield the masks of each of `organs`. A union has several."""
    masks = side.masks[case]
    paths = {name: [masks.files[each] for each in own] for name, own in side.readings[case]}
    first = Masks(masks.place, {name: own[0] for name, own in paths.items()})
    selected = first.select(known, organs)
    for name, own in paths.items():
        if (organ := known.find(name)) and organ in selected:
            yield from ((organ, path) for path in own)


def _respelled(side: Headers, case: str, known: Vocabulary) -> LabelSet | None:
    labels = side.ids.of(case)
    if labels is None or labels is known:
        return labels
    labels = side.renaming.of_labels(labels)
    return replace(labels, organs={known.find(o) or o: ids for o, ids in labels.organs.items()})


def _header_notes(files: Sequence[Segmentation]) -> Iterator[str]:
    for note in dict.fromkeys(note for file in files for note in file.notes):
        paths = [file.path for file in files if note in file.notes]
        yield f"in {count(len(paths), 'file')}, such as {paths[0]}, {note}."
