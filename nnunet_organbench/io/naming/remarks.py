"""The sentences that say which names matched, and what was not drawn or not offered.

Each goes after the name of the reference or a model.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from nnunet_organbench.io.labels import Vocabulary, spelling_key
from nnunet_organbench.io.naming.headers import Headers
from nnunet_organbench.wording import count, listing

_ALL = 10**6  # as a limit on the length of a list


def matched(side: Headers, members: Mapping[str, tuple[str, ...]]) -> Iterator[str]:
    """Name each scored structure that needed more than its spelling to be matched."""
    scored = Vocabulary("scored", members)
    pairs = {
        f"{' plus '.join(own)} as {organ}": None
        for matches in side.readings.values()
        for name, own in matches
        if (organ := scored.find(name)) and [*map(spelling_key, own)] != [spelling_key(organ)]
    }
    if pairs:
        yield f"these names matched: {'; '.join(pairs)}."


def not_offered(organs: Sequence[str], model: str) -> Iterator[str]:
    """List what the reference has, and a model has in no case."""
    if organs:
        yield (
            f"not offered in any case, and so not scored: {listing(organs, _ALL)}. If one has "
            f"another name there, or should count as missed, say so under [{model}] in --names."
        )


def not_drawn(undrawn: Mapping[str, Collection[str]]) -> Iterator[str]:
    """List the organs that some cases' reference leaves out."""
    if times := Counter(organ for organs in undrawn.values() for organ in sorted(organs)):
        organs = (f"{organ} ({count(number, 'case')})" for organ, number in times.items())
        yield f"not drawn in some cases, which are left out for it: {listing(organs, _ALL)}."


def doubts(side: Headers, sides: Sequence[Headers]) -> Iterator[str]:
    """Name what looks wrong in the name map: a name that no file has, or half a union."""
    renaming = side.renaming
    common = [organ for organ in renaming.organs if organ not in renaming.own]
    unused = [*renaming.unused(_given([side]), renaming.own)]
    if side.is_reference:  # a common line need only fit one source
        unused += renaming.unused(_given(sides), common)
    if unused:
        yield f"no file has these names from {renaming.file}: {listing(unused)}."
    for organ, cases in side.halves.items():
        result = ", so it counts as not drawn there" if side.skips_halves else ""
        yield f"{organ} lacks one of its parts in {listing(cases, 3)}{result}."


def _given(sides: Sequence[Headers]) -> list[str]:
    return sorted({name for side in sides for names in side.given.values() for name in names})
