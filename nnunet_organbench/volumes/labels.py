"""Label sets: which ids make up which organ, and how two sets are matched by name."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from nnunet_organbench.discovery import bundled_folder
from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_json
from nnunet_organbench.settings import Settings, check_settings, find_preset, read_toml

_SIDES = {"l": "left", "lt": "left", "r": "right", "rt": "right"}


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
        return {_key(organ): organ for organ in self.organs}

    def find(self, name: str) -> str | None:
        """Return this set's name for an organ, however it is spelled."""
        return name if name in self.organs else self._by_key.get(_key(canonical_name(name)))

    def members(self, organ: str, other: "LabelSet") -> tuple[str, ...]:
        """Name the labels here that make up `organ` when this set is compared with `other`.

        These are the organ itself and those of its parts that `other` does not label: beside
        AMOS, TotalSegmentator's left kidney includes its cyst.
        """
        parts = [part for part in _vocabulary()["parts"].get(organ, ()) if not other.find(part)]
        return tuple(filter(None, map(self.find, [organ, *parts])))

    def ids_of(self, organ: str, other: "LabelSet") -> tuple[int, ...]:
        """Return the ids of the `members` of `organ`."""
        members = self.members(organ, other)
        return tuple(dict.fromkeys(label for member in members for label in self.organs[member]))


def canonical_name(name: str) -> str:
    """Return our name for an organ; one we do not know comes back in lower snake case."""
    return _our_names().get(_key(name)) or "_".join(_words(name)) or name


def load_label_set(name_or_path: str | Path) -> LabelSet:
    """Load a preset by name, a TOML file like the presets, or a `dataset.json`."""
    path = find_preset(name_or_path, "evaluation/labels")
    if path.suffix.lower() == ".json":
        table = _dataset_labels(path)
    else:
        table = read_toml(path)
    checked = check_settings(_LabelFile, table, path)
    named = {organ: [label for label in ids if label] for organ, ids in checked.organs.items()}
    named = {organ: ids for organ, ids in named.items() if ids}
    if not named:
        raise InputError(f"{path} names no organ. Give each organ's name and id.")
    return name_labels(str(name_or_path), named, checked.ignore)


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


def shared_organs(reference: LabelSet, predictions: Iterable[LabelSet]) -> tuple[str, ...]:
    """Name the organs that the reference's set and every prediction's set can all express."""
    others = list(predictions)
    wholes = [organ for other in others for organ in other.organs if not reference.find(organ)]
    return tuple(
        organ
        for organ in dict.fromkeys([*reference.organs, *wholes])
        if all(reference.members(organ, o) and o.members(organ, reference) for o in others)
    )


_Id = Annotated[int, Field(ge=0, lt=2**32)]
_Ids = Annotated[list[_Id], BeforeValidator(lambda ids: ids if isinstance(ids, list) else [ids])]


class _LabelFile(Settings):
    organs: dict[str, _Ids]
    ignore: _Id | None = None


def _dataset_labels(path: Path) -> dict[str, Any]:
    """Read nnU-Net v2's name-to-id table, or the id-to-name table of v1 and the Decathlon."""
    content = read_json(path)
    labels = content.get("labels", content) if isinstance(content, dict) else None
    if not isinstance(labels, dict):
        raise InputError(f'{path} has no table "labels". Give a dataset.json that names its ids.')
    if all(key.isdecimal() and isinstance(name, str) for key, name in labels.items()):
        by_name: dict[str, list[str]] = {}
        for label, name in labels.items():
            by_name.setdefault(name, []).append(label)
        return {"organs": by_name}
    return {"ignore": labels.pop("ignore", None), "organs": labels}


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


@cache
def _key(name: str) -> tuple[str, ...]:
    return tuple(sorted(_SIDES.get(w, w) for w in _words(name) if w not in ("and", "or")))


@cache
def _vocabulary() -> dict[str, dict[str, list[str]]]:
    return read_toml(Path(bundled_folder("evaluation")) / "aliases.toml")


@cache
def _our_names() -> dict[tuple[str, ...], str]:
    aliases = _vocabulary()["aliases"]
    return {_key(name): organ for organ, names in aliases.items() for name in (organ, *names)}
