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
from nnunet_organbench.io.naming.segments import (
    choose_names,
    first_names,
    named_files,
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
        segments: For the others, the organ of each segment's number.
    """

    listed: CaseList
    maps: Mapping[str, Segmentation]
    ids: IdMaps
    segments: Mapping[str, Mapping[int, str]]

    @cached_property
    def masks(self) -> dict[str, Masks]:
        """The cases that have masks."""
        return {case: each for case, each in self.listed.cases.items() if isinstance(each, Masks)}

    @cached_property
    def segment_names(self) -> list[str]:
        """Of every segment in every file."""
        return [name for each in self.segments.values() for name in each.values()]

    @cached_property
    def own_names(self) -> list[str]:
        """One spelling of each mask and segment."""
        names = {*self.segment_names, *(n for masks in self.masks.values() for n in masks.files)}
        return list({organ_key(name): name for name in sorted(names)}.values())

    @property
    def label_sets(self) -> list[LabelSet]:
        """Those that name its ids."""
        ids = self.ids
        return [ids.labels] if ids.labels and (ids.unnamed or ids.tables) else ids.distinct_tables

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
            if names and names[0] != chosen[number]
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
    faults: Faults,
) -> list[Headers]:
    """Read and name the label maps of `cases`. The first of `lists` is the reference."""
    maps = [_open_maps(listed, cases, faults) for listed in lists]
    given = [*filter(None, (stated, stated_reference))]
    drawn = named_files(maps, given)
    sides: list[Headers] = []
    for listed, files, named in zip(lists, maps, drawn, strict=True):
        by_id = {case: file for case, file in files.items() if case not in named}
        ids = id_maps(listed, by_id, "--labels" if sides else "--reference-labels")
        sides.append(Headers(listed, files, ids, {}))
    choose_labels(sides[0].ids, [side.ids for side in sides[1:]], stated, stated_reference)

    sets = [*given, *(each for side in sides for each in side.label_sets)]
    of_reference, *of_models = (
        first_names(named.values()) | {*map(organ_key, side.own_names)}
        for side, named in zip(sides, drawn, strict=True)
    )
    opposite = [set().union(*of_models), *[of_reference] * len(of_models)]
    return [
        replace(side, segments={c: choose_names(file, sets, others) for c, file in named.items()})
        for side, named, others in zip(sides, drawn, opposite, strict=True)
    ]


def _open_maps(listed: CaseList, cases: Collection[str], faults: Faults) -> dict[str, Segmentation]:
    opened, maps = {}, listed.maps
    for case in filter(maps.__contains__, cases):
        with faults.noting():
            opened[case] = open_segmentation(maps[case])
    return opened
