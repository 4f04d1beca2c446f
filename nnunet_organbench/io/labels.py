"""Label sets: which ids make up which organ, and how two sets are matched by name."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import Annotated, Any
from unicodedata import normalize

import numpy as np
from pydantic import BeforeValidator, Field

from nnunet_organbench.discovery import bundled_folder
from nnunet_organbench.errors import InputError
from nnunet_organbench.io.label_files import as_label_table, read_label_table
from nnunet_organbench.settings import Settings, check_settings, find_preset, read_toml

_SIDES = {"l": "left", "lt": "left", "r": "right", "rt": "right"}
# TG-263 marks a partly drawn organ with ~, and clinics mark one that has a margin with +.
_MARKS = {"partial": re.compile("~"), "plus": re.compile(r"\+\s*$")}


@dataclass(frozen=True)
class Vocabulary:
    """The structures that the reference or a model can have.

    Attributes:
        name: Where they are from, for messages.
        organs: Our name for each.
    """

    name: str
    organs: Collection[str]

    @cached_property
    def _by_key(self) -> dict[tuple[str, ...], str]:
        return {organ_key(organ): organ for organ in self.organs}

    def find(self, name: str) -> str | None:
        """Return this set's name for an organ, however it is spelled."""
        return name if name in self.organs else self._by_key.get(organ_key(name))

    def members(self, organ: str, other: "Vocabulary") -> tuple[str, ...]:
        """Name the labels here that make up `organ` when this set is compared with `other`.

        Beside AMOS, TotalSegmentator's left kidney includes its cyst, and its prostate stands in
        for prostate_uterus.
        """
        own = self.find(organ)
        related = _vocabulary()["within" if own else "parts"].get(organ, ())
        extra = [m for name in related if not other.find(name) for m in self.members(name, other)]
        return (own, *extra) if own else tuple(extra)


@dataclass(frozen=True)
class LabelSet(Vocabulary):
    """The meaning of the ids in a label map.

    Attributes:
        organs: The ids of each organ. Organs may share ids, as nnU-Net's regions do.
        ignore: The id of voxels that the reference leaves unlabelled.
        background: The ids besides 0 that stand for no organ.
        spellings: The organs' names as they were given.
    """

    organs: Mapping[str, tuple[int, ...]]
    ignore: int | None = None
    background: tuple[int, ...] = ()
    spellings: tuple[str, ...] = field(default=(), compare=False)

    @cached_property
    def ids(self) -> frozenset[int]:
        """Every id that belongs to an organ."""
        return frozenset(label for ids in self.organs.values() for label in ids)

    def disagreement(self, other: "LabelSet") -> str | None:
        """Word the first id on which two sets disagree. One may still join the other's organs."""
        alone = {ids[0]: organ for organ, ids in other.organs.items() if len(ids) == 1}
        for organ, ids in self.organs.items():
            if (same := other.find(organ)) and not _nested(ids, other.organs[same]):
                here, there = (", ".join(map(str, each)) for each in (ids, other.organs[same]))
                return f"{organ} is {here} in the first and {there} in the second"
            if not same and len(ids) == 1 and ids[0] in alone:
                return f"{ids[0]} is {organ} in the first and {alone[ids[0]]} in the second"
        return None


def canonical_name(name: str) -> str:
    """Return our name for an organ; one we do not know comes back in lower snake case."""
    ours = _aliases().get(spelling_key(name)) or "_".join(_words(name)) or name
    marks = [word for word, mark in _MARKS.items() if mark.search(name)]
    return "_".join([ours, *marks]) if marks and ours != name and is_bundled_organ(ours) else ours


def is_known_organ(name: str) -> bool:
    """Say whether a name, however it is spelled, is in `evaluation/aliases.toml`."""
    return spelling_key(name) in _aliases()


def is_bundled_organ(name: str) -> bool:
    """Say whether a name, however it is spelled, is in the aliases, TG-263 or a bundled set."""
    return organ_key(name) in _bundled_keys()


def is_anatomical(name: str) -> bool:
    """Say whether a name has a word for a part of the body."""
    words = _vocabulary()["words"]["anatomy"]
    return is_bundled_organ(name) or any(
        word in words or word.removesuffix("s") in words for word in _words(name)
    )


def sides_of(organ: str) -> list[str]:
    """Return the left and the right part of an organ that `aliases.toml` joins from the two."""
    return [p for p in _vocabulary()["parts"].get(organ, ()) if {*_words(p)} & {*_SIDES.values()}]


def is_background(name: str) -> bool:
    """Say whether a label's name means "everything else"."""
    return " ".join(_words(name)) in _vocabulary()["words"]["background"]


@cache
def organ_key(name: str) -> tuple[str, ...]:
    """Return what all the names of one organ have in common."""
    ours, standard = canonical_name(name), _standard_keys()
    key = spelling_key(ours)
    return standard.get(key) or standard.get(("".join(_words(ours)),)) or key


@cache
def spelling_key(name: str) -> tuple[str, ...]:
    """Drop case, punctuation and the order of words. Zone 1-2 is still not zone 2-1."""
    words = [_SIDES.get(word, word) for word in _words(name) if word not in ("and", "or")]
    return tuple(sorted(words, key=lambda word: "" if word.isdecimal() else word))


LabelChoice = str | Path | LabelSet | Mapping[str, int | Sequence[int]]


def load_label_set(name_or_path: LabelChoice) -> LabelSet:
    """Load a preset by name, or one of the files that `io.label_files` reads.

    From Python, a table of organ and ids, as in `dataset.json`, will do as well.
    """
    if isinstance(name_or_path, LabelSet):
        return name_or_path
    if isinstance(name_or_path, Mapping):
        return table_labels(name_or_path, "labels")
    path = find_preset(name_or_path, "evaluation/labels")
    return _checked_labels(read_label_table(path), str(name_or_path))


def table_labels(table: Mapping[Any, Any], name: str) -> LabelSet:
    """Make a label set from a table of organ and ids, or of id and organ."""
    return _checked_labels(as_label_table(table, name), name)


def our_names(names: Collection[str]) -> list[str]:
    """Return our name for each. Those that only spelling tells apart, as HPV+ and HPV-, stay."""
    ours = [canonical_name(name) for name in names]
    times = Counter(ours)
    return [our if times[our] == 1 else name for name, our in zip(names, ours, strict=True)]


def match_organs(sets: Sequence[Vocabulary]) -> list[dict[str, tuple[str, ...]]]:
    """For each set, give the members of every organ that all the sets can express."""
    in_all = {organ for organ in sets[0].organs if all(each.find(organ) for each in sets)}
    common = Vocabulary("common", in_all)
    others = {organ_key(o): o for each in sets for o in each.organs if not sets[0].find(o)}
    organs = [
        organ
        for organ in [*sets[0].organs, *others.values()]
        if all(each.members(organ, common) for each in sets)
    ]
    return [{organ: each.members(organ, common) for organ in organs} for each in sets]


_Id = Annotated[int, Field(ge=0, lt=2**32)]
_Ids = Annotated[list[_Id], BeforeValidator(lambda ids: [ids] if np.isscalar(ids) else ids)]


class _LabelFile(Settings):
    organs: dict[str, _Ids]
    ignore: _Id | None = None


def _checked_labels(table: Any, name: str) -> LabelSet:
    checked = check_settings(_LabelFile, table, name)
    named = {organ: tuple(filter(None, ids)) for organ, ids in checked.organs.items()}
    background = tuple(i for organ, ids in named.items() if is_background(organ) for i in ids)
    named = {organ: ids for organ, ids in named.items() if ids and not is_background(organ)}
    if not named:
        raise InputError(f"{name} names no organ. Give each organ's name and id.")
    organs = sorted(zip(our_names(named), named.values(), strict=True), key=lambda o: min(o[1]))
    return LabelSet(name, dict(organs), checked.ignore, background, (*named,))


def _nested(ids: Collection[int], others: Collection[int]) -> bool:
    return {*ids} <= {*others} or {*ids} >= {*others}


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", normalize("NFC", name))
    return re.findall(r"[^\W_]+", spaced.lower())


@cache
def _vocabulary() -> dict[str, dict[str, list[str]]]:
    return read_toml(Path(bundled_folder("evaluation")) / "aliases.toml")


@cache
def _aliases() -> dict[tuple[str, ...], str]:
    aliases = _vocabulary()["aliases"]
    return {spelling_key(n): organ for organ, names in aliases.items() for n in (organ, *names)}


@cache
def _standard_keys() -> dict[tuple[str, ...], tuple[str, ...]]:
    """Lead from each spelling in `evaluation/tg263.toml`, also as one word, to its standard."""
    tables = read_toml(Path(bundled_folder("evaluation")) / "tg263.toml")
    spellings = {n: name for name, others in tables["single"].items() for n in (name, *others)}
    for name, others in tables["paired"].items():
        for other, side in product((name, *others), (*_SIDES, "left", "right")):
            spellings[f"{other} {side}"] = spellings[f"{side} {other}"] = f"{name} {side}"
    return {
        key: spelling_key(name)
        for spelling, name in spellings.items()
        for key in (spelling_key(spelling), ("".join(_words(spelling)),))
    }


@cache
def _bundled_keys() -> frozenset[tuple[str, ...]]:
    presets = Path(bundled_folder("evaluation/labels")).glob("*.toml")
    names = [name for path in presets for name in read_toml(path)["organs"]]
    return frozenset(map(organ_key, [*names, *_vocabulary()["aliases"]])).union(
        _standard_keys().values()
    )
