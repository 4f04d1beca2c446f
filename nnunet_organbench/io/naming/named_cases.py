"""The listed cases, ready to be read as structures by name."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.cases import CaseList, Inputs
from nnunet_organbench.io.faults import Faults
from nnunet_organbench.io.labels import (
    LabelChoice,
    LabelSet,
    Vocabulary,
    load_label_set,
)
from nnunet_organbench.io.naming.headers import Headers, read_headers
from nnunet_organbench.io.naming.matching import match_structures
from nnunet_organbench.io.naming.segments import (
    segment_labels,
)
from nnunet_organbench.io.readers.segmentation import Segmentation
from nnunet_organbench.io.structures import NamedFile, open_segmentation
from nnunet_organbench.wording import count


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
    try:
        sides = read_headers(lists, cases, stated, stated_reference, faults)
        vocabularies, members = match_structures(sides, stated, stated_reference or stated)
    except InputError as error:
        # An unreadable file may be all that is wrong.
        Faults([*faults, str(error)]).raise_any()
        raise
    named = [
        _named(*each, cases=cases, faults=faults)
        for each in zip(sides, vocabularies, members, strict=True)
    ]
    return named[0], dict(zip(inputs.models, named[1:], strict=True))


def _named(
    side: Headers,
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
    return NamedCases(
        side.listed,
        files,
        vocabulary,
        members,
        frozenset(known.find(name) or name for name in side.segment_names),
        naming=side.naming,
        is_guess=side.ids.is_guess,
        notes=(*_header_notes([f.file for each in files.values() for f in each]), *side.notes()),
        findings=tuple(side.findings()),
    )


def _respelled(labels: LabelSet | None, known: Vocabulary) -> LabelSet | None:
    if labels is None or labels is known:
        return labels
    return replace(labels, organs={known.find(o) or o: ids for o, ids in labels.organs.items()})


def _header_notes(files: Sequence[Segmentation]) -> Iterator[str]:
    for note in dict.fromkeys(note for file in files for note in file.notes):
        paths = [file.path for file in files if note in file.notes]
        yield f"in {count(len(paths), 'file')}, such as {paths[0].name}, {note}."
