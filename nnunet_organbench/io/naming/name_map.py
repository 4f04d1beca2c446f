"""`--names`: what each source calls the organs, and which of its structures it joins."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any, NamedTuple

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import PathLike, user_path
from nnunet_organbench.io.labels import LabelSet, canonical_name, organ_key, spelling_key
from nnunet_organbench.settings import read_toml
from nnunet_organbench.wording import listing

REFERENCE = "reference"
_OFFERS = "offers"
# A structure's name, and the source's own names that make it up.
Reading = tuple[str, Sequence[str]]


class Match(NamedTuple):
    """A structure's name, and the places in a file's list of names that make it up."""

    name: str
    places: tuple[int, ...]


@dataclass(frozen=True)
class Renaming:
    """The names of one source.

    Attributes:
        file: Where they are from, for messages.
        organs: The source's names for each organ. With none, the organ is left out.
        own: The organs that are listed for this source alone.
        offers: What a model should draw, even if it does so in no case.
    """

    file: str = ""
    organs: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    own: tuple[str, ...] = ()
    offers: tuple[str, ...] = ()

    @property
    def listed(self) -> list[str]:
        """The source's own names."""
        return [name for names in self.organs.values() for name in names]

    def apply(self, names: Sequence[str], place: object) -> list[Match]:
        """Rename the structures of one case, in the file's order.

        An organ is the union of its listed names that the case has. If it has none of them, the
        organ's own name counts as usual. The parts of a union remain, so both can be scored.
        """
        made, moved, taken = [], set[int](), set[tuple[str, ...]]()
        for organ, listed in self.organs.items():
            places = sorted({at for name in listed for at in self._find(name, names, place)})
            if places:
                made.append(Match(organ, tuple(places)))
            if places or not listed:
                taken.add(organ_key(organ))
            if len(listed) == 1:
                moved.update(places)
        kept = [
            Match(name, (at,))
            for at, name in enumerate(names)
            if at not in moved and organ_key(name) not in taken
        ]
        return sorted([*kept, *made], key=lambda match: match.places[0])

    def of_labels(self, labels: LabelSet) -> LabelSet:
        """Rename a label set. The ids of what is left out become background."""
        if not self.organs:
            return labels
        ids = [*labels.organs.values()]
        organs = {
            canonical_name(name) if name in self.organs else name: tuple(
                dict.fromkeys(label for at in places for label in ids[at])
            )
            for name, places in self.apply([*labels.organs], labels.name)
        }
        left_out = labels.ids.difference(*organs.values())
        return replace(labels, organs=organs, background=(*labels.background, *sorted(left_out)))

    def unused(self, names: Iterable[str], organs: Iterable[str]) -> Iterator[str]:
        """Word the names that are listed for these organs, and are not among `names`."""
        present = {organ_key(name): name for name in names}
        for name in dict.fromkeys(name for organ in organs for name in self.organs[organ]):
            if organ_key(name) not in present:
                nearest = get_close_matches(name, [*present.values()], n=1)
                yield f"{name} (did you mean {nearest[0]}?)" if nearest else name

    def halves(self, cases: Mapping[str, Iterable[Reading]]) -> dict[str, list[str]]:
        """For each union, name the cases that lack a part that another case has beside theirs."""
        parts: dict[str, dict[str, frozenset[tuple[str, ...]]]] = defaultdict(dict)
        for case, readings in cases.items():
            for name, own in readings:
                if name in self.organs:
                    parts[name][case] = frozenset(map(organ_key, own))
        halves = defaultdict(list)
        for organ, by_case in parts.items():
            seen = {*by_case.values()}
            for case, keys in by_case.items():
                if any(keys < other for other in seen):
                    halves[organ].append(case)
        return {**halves}

    def _find(self, name: str, names: Sequence[str], place: object) -> list[int]:
        """Take the closest spelling, so that the map can tell Cord from SpinalCord."""
        for key in (str, str.casefold, spelling_key, organ_key):
            found = [at for at, each in enumerate(names) if key(each) == key(name)]
            if len(found) > 1:
                raise InputError(
                    f"{place} has {listing(names[at] for at in found)}, and {name} in {self.file} "
                    "could be any of them. Rename one, or list the exact name."
                )
            if found:
                return found
        return []


@dataclass(frozen=True)
class NameMap:
    """A file of names.

    Attributes:
        common: The lines before the first table, which hold for every source.
        sources: Each source's own table.
    """

    file: str = ""
    common: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    sources: Mapping[str, Mapping[str, tuple[str, ...]]] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.file

    def of(self, source: str) -> Renaming:
        """Return the names of the reference or a model. Its own table overrides the common one."""
        own = dict(self.sources.get(self._table(source), {}))
        offers = own.pop(_OFFERS, ())
        lines = {organ_key(line[0]): line for line in (*self.common.items(), *own.items())}
        return Renaming(self.file, dict(lines.values()), tuple(own), offers)

    def others(self, sources: Iterable[str]) -> list[str]:
        """Name the tables that belong to none of these sources."""
        used = {*map(self._table, sources)}
        return [table for table in self.sources if table not in used]

    def between(self, reference: str, models: Iterable[str]) -> "NameMap":
        """Return the names for a run in which any one source, such as an observer, is the truth."""
        roles = {model: model for model in models} | {REFERENCE: reference}
        tables = {role: self.sources.get(self._table(source), {}) for role, source in roles.items()}
        return replace(self, sources=tables)

    def _table(self, source: str) -> str:
        alike = [table for table in self.sources if table.casefold() == source.casefold()]
        return alike[0] if len(alike) == 1 else source


NamesChoice = PathLike | Mapping[str, Any] | NameMap


def load_name_map(names: NamesChoice | None) -> NameMap:
    """Read and check a TOML file of names, or the same as a dictionary."""
    if names is None or isinstance(names, NameMap):
        return names or NameMap()
    if isinstance(names, Mapping):
        file, content = "names", names
    else:
        file, content = str(names), read_toml(user_path(names))
    tables = {str(key): value for key, value in content.items() if isinstance(value, Mapping)}
    common = {key: value for key, value in content.items() if str(key) not in tables}
    sources = {source: _lines(table, f"{file}, [{source}]") for source, table in tables.items()}
    name_map = NameMap(file, _lines(common, file), sources)
    if _OFFERS in name_map.common or name_map.of(REFERENCE).offers:
        raise InputError(f"{file}: `{_OFFERS}` belongs to one model. Put it under [ITS_NAME].")
    if not (common or any(sources.values())):
        raise InputError(f'{file} lists no names. Add a line such as SpinalCord = "Myelon".')
    return name_map


def _lines(table: Mapping[Any, Any], where: str) -> dict[str, tuple[str, ...]]:
    lines, seen = {}, dict[tuple[str, ...], str]()
    for key, value in table.items():
        organ, names = str(key).strip(), [value] if isinstance(value, str) else value
        if isinstance(value, Mapping):
            raise InputError(
                f"{where}: {organ} is a table. Put a name that has a dot in quotes, as in "
                '["unet.v2"], and give a union as a list.'
            )
        is_list = isinstance(names, list | tuple)
        if not (organ and is_list and all(isinstance(n, str) and n.strip() for n in names)):
            raise InputError(
                f'{where}: {organ} = {value!r} is not a name or a list of names. Write "Lung_L" or '
                '["Lung_L", "Lung_R"]. Label ids belong in --labels.'
            )
        if (first := seen.setdefault(organ_key(organ), key)) != key:
            raise InputError(f"{where}: {first} and {organ} are one organ. Join the two lines.")
        lines[_OFFERS if organ.lower() == _OFFERS else organ] = tuple(
            dict.fromkeys(name.strip() for name in names)
        )
    return lines
