"""Label sets: which ids make up which organ, and how two sets are matched by name."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any
from unicodedata import normalize

import numpy as np
from pydantic import BeforeValidator, Field

from nnunet_organbench.discovery import bundled_folder
from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_json, read_text
from nnunet_organbench.settings import Settings, check_settings, find_preset, read_toml

_SIDES = {"l": "left", "lt": "left", "r": "right", "rt": "right"}
# In a label description file: the id, three colours, opacity, two switches and the name.
_ITK_SNAP_LINE = re.compile(r'^ *(\d+)(?:[ \t]+[\d.]+){6}[ \t]+"(.*)"', re.MULTILINE)


@dataclass(frozen=True)
class LabelSet:
    """The meaning of the ids in a label map.

    Attributes:
        name: A preset's name or a file's path.
        organs: The ids of each organ, by our name for it. Organs may share ids, as nnU-Net's
            regions do.
        ignore: The id of voxels that the reference leaves unlabelled.
    """

    name: str
    organs: Mapping[str, tuple[int, ...]]
    ignore: int | None = None

    @cached_property
    def ids(self) -> frozenset[int]:
        """Every id that belongs to an organ."""
        return frozenset(label for ids in self.organs.values() for label in ids)

    @cached_property
    def _by_key(self) -> dict[tuple[str, ...], str]:
        return {organ_key(organ): organ for organ in self.organs}

    def find(self, name: str) -> str | None:
        """Return this set's name for an organ, however it is spelled."""
        return name if name in self.organs else self._by_key.get(organ_key(name))

    def members(self, organ: str, other: "LabelSet") -> tuple[str, ...]:
        """Name the labels here that make up `organ` when this set is compared with `other`.

        Beside AMOS, TotalSegmentator's left kidney includes its cyst, and its prostate stands in
        for prostate_uterus.
        """
        own = self.find(organ)
        related = _vocabulary()["within" if own else "parts"].get(organ, ())
        extra = [m for name in related if not other.find(name) for m in self.members(name, other)]
        return (own, *extra) if own else tuple(extra)

    def ids_of(self, members: Iterable[str]) -> tuple[int, ...]:
        """Return the ids of these labels together."""
        return tuple(dict.fromkeys(label for member in members for label in self.organs[member]))


def canonical_name(name: str) -> str:
    """Return our name for an organ; one we do not know comes back in lower snake case."""
    return _our_names().get(_key(name)) or "_".join(_words(name)) or name


def is_known_organ(name: str) -> bool:
    """Say whether a name, however it is spelled, is in `evaluation/aliases.toml`."""
    return _key(name) in _our_names()


@cache
def organ_key(name: str) -> tuple[str, ...]:
    """Return what all the names of one organ have in common."""
    return _key(canonical_name(name))


LabelChoice = str | Path | LabelSet | Mapping[str, int | Sequence[int]]


def load_label_set(name_or_path: LabelChoice) -> LabelSet:
    """Load a preset by name, a TOML file like the presets, a `dataset.json`, or ITK-SNAP's labels.

    From Python, a table of organ and ids, as in `dataset.json`, will do as well.
    """
    if isinstance(name_or_path, LabelSet):
        return name_or_path
    if isinstance(name_or_path, Mapping):
        name, table = "labels", _dataset_labels(name_or_path, "labels")
    else:
        name, path = str(name_or_path), find_preset(name_or_path, "evaluation/labels")
        if path.suffix.lower() == ".json":
            table = _dataset_labels(read_json(path), name)
        elif described := _ITK_SNAP_LINE.findall(read_text(path)):
            table = _dataset_labels(dict(described), name)
        else:
            table = read_toml(path)
    checked = check_settings(_LabelFile, table, name)
    named = {organ: [label for label in ids if label] for organ, ids in checked.organs.items()}
    named = {organ: ids for organ, ids in named.items() if ids}
    if not named:
        raise InputError(f"{name} names no organ. Give each organ's name and id.")
    return name_labels(name, named, checked.ignore)


def name_labels(name: str, ids: Mapping[str, Sequence[int]], ignore: int | None = None) -> LabelSet:
    """Make a label set under our organ names, ordered by id.

    Labels that only their spelling tells apart, such as `HPV+` and `HPV-`, keep it.
    """
    ours = [canonical_name(organ) for organ in ids]
    organs = {
        our if ours.count(our) == 1 else organ: tuple(ids[organ])
        for organ, our in zip(ids, ours, strict=True)
    }
    return LabelSet(name, dict(sorted(organs.items(), key=lambda item: min(item[1]))), ignore)


def match_organs(sets: Sequence[LabelSet]) -> list[dict[str, tuple[str, ...]]]:
    """For each set, give the members of every organ that all the sets can express."""
    in_all = {organ: () for organ in sets[0].organs if all(each.find(organ) for each in sets)}
    common = LabelSet("common", in_all)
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


def _dataset_labels(content: Any, source: str) -> dict[str, Any]:
    """Read nnU-Net v2's name-to-id table, or the id-to-name table of v1 and the Decathlon."""
    labels = content.get("labels", content) if isinstance(content, Mapping) else None
    if not isinstance(labels, Mapping):
        raise InputError(f'{source} has no table "labels". Give a dataset.json that names its ids.')
    if all(str(key).isdecimal() and isinstance(name, str) for key, name in labels.items()):
        by_name: dict[str, list[str]] = {}
        for label, name in labels.items():
            by_name.setdefault(name, []).append(label)
        return {"organs": by_name}
    organs = dict(labels)
    return {"ignore": organs.pop("ignore", None), "organs": organs}


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", normalize("NFC", name))
    return re.findall(r"[^\W_]+", spaced.lower())


def _key(name: str) -> tuple[str, ...]:
    """Drop the order of a name's words, but not of its numbers: zone 1-2 is not zone 2-1."""
    words = [_SIDES.get(word, word) for word in _words(name) if word not in ("and", "or")]
    return tuple(sorted(words, key=lambda word: "" if word.isdecimal() else word))


@cache
def _vocabulary() -> dict[str, dict[str, list[str]]]:
    return read_toml(Path(bundled_folder("evaluation")) / "aliases.toml")


@cache
def _our_names() -> dict[tuple[str, ...], str]:
    aliases = _vocabulary()["aliases"]
    return {_key(name): organ for organ, names in aliases.items() for name in (organ, *names)}
