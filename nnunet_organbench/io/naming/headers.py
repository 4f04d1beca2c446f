"""The headers of the label maps of the reference and the models, and the names in them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from nnunet_organbench.io.cases import CaseList, Masks
from nnunet_organbench.io.faults import Faults
from nnunet_organbench.io.labels import (
    LabelSet,
    organ_key,
)
from nnunet_organbench.io.naming.label_choice import IdMaps, choose_labels, id_maps
from nnunet_organbench.io.naming.name_map import Match, Reading, Renaming
from nnunet_organbench.io.naming.segments import (
    choose_names,
    first_names,
    named_files,
    without_blanks,
)
from nnunet_organbench.io.readers.segmentation import Segmentation
from nnunet_organbench.io.structures import open_segmentation
from nnunet_organbench.wording import listing


@dataclass(frozen=True)
class Headers:
    """What the files of the reference, or of one model, say before any voxel is read.

    Attributes:
        maps: By case, the files that are not masks.
        ids: Those of them that go by their values.
        segments: For the others, the name of each segment's number.
        renaming: This side's part of `--names`.
    """

    listed: CaseList
    maps: Mapping[str, Segmentation]
    ids: IdMaps
    segments: Mapping[str, Mapping[int, str]]
    renaming: Renaming
    is_reference: bool

    @cached_property
    def masks(self) -> dict[str, Masks]:
        """The cases that have masks."""
        return {case: each for case, each in self.listed.cases.items() if isinstance(each, Masks)}

    @cached_property
    def given(self) -> dict[str, tuple[str, ...]]:
        """By case, its structures' names before `--names`. One case stands for each label set."""
        cases = {id(self.ids.of(case)): case for case in (*self.ids.unnamed, *self.ids.tables)}
        labelled = {case: self.ids.of(case) for case in cases.values()}
        return {
            **{case: (*labels.organs,) for case, labels in labelled.items() if labels},
            **{case: (*masks.files,) for case, masks in self.masks.items()},
            **{case: (*names.values(),) for case, names in self.segments.items()},
        }

    @cached_property
    def matches(self) -> dict[str, list[Match]]:
        """By case, its structures after `--names`. Their places are in `given`."""
        skipped = self.halves if self.skips_halves else {}
        return {
            case: [match for match in matches if case not in skipped.get(match.name, ())]
            for case, matches in self._renamed.items()
        }

    @cached_property
    def readings(self) -> dict[str, list[Reading]]:
        """The same, with the given names in place of their places."""
        return self._with_names(self.matches)

    @cached_property
    def halves(self) -> dict[str, list[str]]:
        """For each union, the cases that lack one of its parts."""
        return self.renaming.halves(self._with_names(self._renamed))

    @property
    def skips_halves(self) -> bool:
        """A clinic may draw one lung only. That is no reference for both."""
        return self.is_reference and self.is_selective

    @cached_property
    def _renamed(self) -> dict[str, list[Match]]:
        done: dict[tuple[str, ...], list[Match]] = {}
        for case, names in self.given.items():
            if names not in done:
                place = self.maps[case].path if case in self.maps else self.masks[case].place
                done[names] = self.renaming.apply(names, place)
        return {case: done[names] for case, names in self.given.items()}

    def _with_names(self, cases: Mapping[str, list[Match]]) -> dict[str, list[Reading]]:
        return {
            case: [(name, [self.given[case][at] for at in places]) for name, places in matches]
            for case, matches in cases.items()
        }

    @cached_property
    def segment_names(self) -> list[str]:
        """Of every segment in every file."""
        return [match.name for case in self.segments for match in self.matches[case]]

    @cached_property
    def own_names(self) -> list[str]:
        """One spelling of each mask and segment. That of `--names` comes first."""
        names = {*self.segment_names, *(m.name for case in self.masks for m in self.matches[case])}
        ordered = sorted(names, key=lambda name: (name in self.renaming.organs, name))
        return list({organ_key(name): name for name in ordered}.values())

    @cached_property
    def label_sets(self) -> list[LabelSet]:
        """Those that name its ids."""
        ids = self.ids
        sets = [ids.labels] if ids.labels and (ids.unnamed or ids.tables) else ids.distinct_tables
        return [*map(self.renaming.of_labels, sets)]

    @property
    def spellings(self) -> list[str]:
        """Each name as its source spells it. Of two for one organ, the later counts."""
        of_ids = [name for each in self.label_sets for name in each.spellings]
        return [*of_ids, *self.own_names, *self.renaming.organs]

    @property
    def is_selective(self) -> bool:
        """Whether it has files in which only what was needed is drawn, as in a clinic's DICOM."""
        return any(self.maps[case].is_selective for case in self.segments)

    @property
    def naming(self) -> str:
        """Where the names are from, to go after "named by"."""
        ids = self.ids
        origins = {
            "the masks' names": self.masks,
            "the segments' names": self.segment_names,
            ids.origin: ids.labels and self.label_sets,
            "each file's header": ids.tables and not ids.labels,
        }
        naming = " and ".join(origin for origin, used in origins.items() if used) or "their ids"
        if ids.doubtful and not ids.labels:
            naming += (
                f". {ids.doubtful} was not used, as nothing shows that it is about these files. "
                f"If it is, give it with {ids.option}"
            )
        return naming

    def notes(self) -> Iterator[str]:
        """Name the segments that go by another name than the one that users see."""
        renamed = {
            f"{names[0]} as {chosen[number]}": None
            for case, chosen in self.segments.items()
            for number, names in (self.maps[case].segments or {}).items()
            if names and names[0] != chosen.get(number, names[0])
        }
        if renamed:
            yield f"some segments go by their ids: {listing(renamed, 3)}."

    def findings(self) -> Iterator[str]:
        """Name the segmentations whose names look wrong beside the others'."""
        names = self.segment_names
        by_value = [f.path for c, f in self.maps.items() if f.segments and c not in self.segments]
        if names and by_value:
            yield (
                f"nobody named the segments of {listing(by_value, 3)}, so they go by their values, "
                "unlike those of the other files. Check them, and name them."
            )
        if len(names) == len(self.segments) == len(self.own_names) > 2:
            yield (
                f"each file has one segment, and each is named differently ({listing(names, 3)}), "
                "so each is scored as an organ of its own. If they are one organ, name them alike."
            )


def read_headers(
    lists: Sequence[CaseList],
    cases: Collection[str],
    stated: LabelSet | None,
    stated_reference: LabelSet | None,
    renamings: Sequence[Renaming],
    faults: Faults,
) -> list[Headers]:
    """Read and name the label maps of `cases`. The first of `lists` is the reference."""
    maps = [_open_maps(listed, cases, faults) for listed in lists]
    given = [*filter(None, (stated, stated_reference))]
    drawn = named_files(maps, given)
    sides: list[Headers] = []
    for listed, files, named, renaming in zip(lists, maps, drawn, renamings, strict=True):
        by_id = {case: file for case, file in files.items() if case not in named}
        ids = id_maps(listed, by_id, "--labels" if sides else "--reference-labels")
        sides.append(Headers(listed, files, ids, {}, renaming, is_reference=not sides))
    choose_labels(sides[0].ids, [side.ids for side in sides[1:]], stated, stated_reference)

    sets = [*given, *(each for side in sides for each in side.label_sets)]
    of_reference, *of_models = (
        first_names(named.values()) | {*map(organ_key, side.own_names)}
        for side, named in zip(sides, drawn, strict=True)
    )
    opposite = [set().union(*of_models), *[of_reference] * len(of_models)]
    for at, (side, named, others) in enumerate(zip(sides, drawn, opposite, strict=True)):
        meant = others.union(map(organ_key, side.renaming.listed))
        segments = {
            case: without_blanks(
                file, choose_names(file, sets, meant), is_reference=side.is_reference
            )
            for case, file in named.items()
        }
        sides[at] = replace(side, segments=segments)
    return sides


def _open_maps(listed: CaseList, cases: Collection[str], faults: Faults) -> dict[str, Segmentation]:
    opened, maps = {}, listed.maps
    for case in filter(maps.__contains__, cases):
        with faults.noting():
            opened[case] = open_segmentation(maps[case])
    return opened
