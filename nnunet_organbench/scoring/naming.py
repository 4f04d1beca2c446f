"""Telling a file's case from its name, after other tools have added to it."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from nnunet_organbench.io.sheets import name_key

# Words that say what a file holds, not whose it is. MONAI's SaveImage adds "trans" by default.
_LABEL_WORDS = frozenset(
    ("seg", "segmentation", "label", "labels", "mask", "gt", "truth", "pred", "prediction", "trans")
)


def match_cases(names: Iterable[str], cases: Collection[str]) -> dict[str, str]:
    """Return the name that stands for each case, where names add the same words to their cases'.

    So `a_0000_seg` stands for `a`, and `img01` for `label01`. Nothing is returned if the names
    can be read in two ways.
    """
    by_words = {tuple(w for w in _words(case) if w not in _LABEL_WORDS): case for case in cases}
    if len(by_words) < len(cases):
        return {}
    readings: dict[tuple[tuple[str, ...], ...], dict[str, str]] = defaultdict(dict)
    for name in names:
        words = _words(name)
        for start in range(len(words)):
            for stop in range(start + 1, len(words) + 1):
                case = by_words.get(words[start:stop])
                if case and readings[words[:start], words[stop:]].setdefault(case, name) != name:
                    return {}
    most = max(map(len, readings.values()), default=0)
    best = [reading for reading in readings.values() if len(reading) == most]
    return best[0] if best and all(reading == best[0] for reading in best) else {}


def map_among(case: str, names: Collection[str]) -> str | None:
    """Return which of the files in a case's folder is its label map, or None if they are masks."""
    own = _words(case)
    rests = {name: _words(name) for name in names}
    prefixed = [name for name, words in rests.items() if words[: len(own)] == own]
    rests |= {name: rests[name][len(own) :] for name in prefixed}
    if len(names) == len(prefixed) == 1:
        return prefixed[0]
    maps = [name for name, words in rests.items() if words and _LABEL_WORDS.issuperset(words)]
    return maps[0] if len(maps) == 1 and {*names} <= {*maps, *prefixed} else None


def _words(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W\d_]+|\d+", name_key(name)))
