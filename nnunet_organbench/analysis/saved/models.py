"""Each model's name: the one given, the table's own, or else the one that its path says."""

from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from nnunet_organbench.analysis.saved.part import Part
from nnunet_organbench.errors import InputError
from nnunet_organbench.wording import count, listing


def give_name(parts: list[Part], name: str) -> None:
    """Name a file's model. If it has several, the name goes before each of theirs."""
    own = {
        model for part in parts if "model" in part.table for model in part.table["model"].unique()
    }
    for part in parts:
        part.doubt = ""
        if len(own) > 1 and "model" in part.table:
            part.table["model"] = f"{name}/" + part.table["model"]
        else:
            part.table["model"] = name
    if len(own) == 1 and own != {name} and parts[0].findings:
        parts[0].notes.append(f"{name} was called {own.pop()} when it was scored.")


def name_after_paths(parts: list[Part]) -> Iterator[str]:
    """Name the models of the files that name none, and say so."""
    if not parts:
        return
    if not all(part.place for part in parts):
        raise InputError(
            "the data frame has no column for model. Add one, or give the frames by name, as "
            "{'unet': frame}."
        )
    _join_scattered_folds(parts)
    folders = {(Path(part.source).parent, part.place[:-1]) for part in parts}
    for part in parts:  # results.csv beside swin.csv is not named after their folder
        if (Path(part.source).parent, part.place) in folders:
            part.place += (Path(part.source).stem,)
    names = _name_places([part.place for part in parts])
    examples: dict[str, str] = {}
    for part in parts:
        if part.doubt and len(names) == 1:
            raise InputError(part.doubt)
        part.table["model"] = name = names[part.place]
        examples.setdefault(name, f"{name} ({part.source})")
    yield (
        f"{count(len(names), 'model')}, named after the path: {listing(examples.values(), 3)}. "
        "NAME=PATH gives another name."
    )


def _join_scattered_folds(parts: list[Part]) -> None:
    """Folds that were trained on different machines lie in different folders of one name."""
    places: dict[tuple[str, int], set[tuple[str, ...]]] = {}
    folded = [part for part in parts if "fold" in part.table]
    for part in folded:
        for fold in part.table["fold"].dropna().unique():
            places.setdefault((part.place[-1], fold), set()).add(part.place)
    apart = {name for (name, _), own in places.items() if len(own) > 1}
    first: dict[str, tuple[str, ...]] = {}
    for part in folded:
        if part.place[-1] not in apart and part.source.endswith("summary.json"):
            part.place = first.setdefault(part.place[-1], part.place)


def _name_places(places: Collection[tuple[str, ...]]) -> dict[tuple[str, ...], str]:
    """Name each model after the last part of its path that tells it from the others."""
    paths = {place: place for place in places}
    while len(paths) > 1 and len({path[-1:] for path in paths.values()}) == 1:
        paths = {place: path[:-1] for place, path in paths.items()}
    depths = range(1, max(map(len, paths.values()), default=0) + 1)
    ends = Counter(end for path in paths.values() for end in {path[-depth:] for depth in depths})
    return {
        place: "/".join(next((path[-n:] for n in depths if ends[path[-n:]] == 1), path)) or "model"
        for place, path in paths.items()
    }
