"""What a file's name says: whose case it is, and what it holds. Nothing here touches a disk."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from enum import Enum
from unicodedata import normalize

Words = tuple[str, ...]


class Role(Enum):
    """The words that say what a file holds. A name with several has the first of these roles."""

    # MONAI's SaveImage adds "trans" by default.
    PREDICTION = ("pred", "preds", "predicted", "prediction", "predictions", "trans")
    TRUTH = ("gt", "truth", "ground", "groundtruth", "true", "ref", "reference", "manual")
    LABELS = (
        *("seg", "segm", "segmentation", "segmentations", "label", "labels", "labelmap"),
        *("mask", "masks", "annotation"),
    )
    IMAGE = ("image", "images", "imaging", "img", "volume", "scan", "ct", "mr", "mri", "pet")
    UNSAID = ()

    @property
    def is_labels(self) -> bool:
        """Whether the name says that the file is not an image."""
        return self not in (Role.IMAGE, Role.UNSAID)


_LABEL_WORDS = frozenset(word for role in Role if role.is_labels for word in role.value)
# An MR sequence, or the number that nnU-Net gives an image's channel.
_CHANNEL = re.compile(r"(^|[\W_])(t[12](ce|[cfnw])?|flair|adc|dwi)$|._000\d$", re.IGNORECASE)


def words(name: str) -> Words:
    """Split a name into words and numbers, whatever its case and Unicode form."""
    return tuple(re.findall(r"[^\W\d_]+|\d+", normalize("NFKC", name).casefold()))


def role_of(name: str) -> Role:
    """Return what a name says that the file holds."""
    found = set(words(name))
    said = next((role for role in Role if found.intersection(role.value)), Role.UNSAID)
    return Role.IMAGE if said is Role.UNSAID and _CHANNEL.search(name) else said


def owner(name: str) -> Words:
    """Return a name's words but for those that mean labels: `a_gt` and `pred_a` are both `a`'s."""
    return tuple(word for word in words(name) if word not in _LABEL_WORDS)


def pattern(name: str) -> Words:
    """Return what numbered names have in common."""
    return tuple("#" if word.isdecimal() else word for word in words(name))


def without(name: str, part: str) -> Words | None:
    """Return what a name adds to `part`, or None if it does not contain that."""
    inner = words(part)
    return next((start + end for start, span, end in _cuts(words(name)) if span == inner), None)


def runs_of_words(name: str) -> list[Words]:
    """Return every run of words in a name."""
    return [span for _, span, _ in _cuts(words(name))]


def related(names: Iterable[str]) -> list[list[str]]:
    """Group the names that may be about one case, as `a_seg`, `image_a` and `a_t1` are."""
    subjects = {n: tuple(w for w in owner(n) if w not in Role.IMAGE.value) for n in names}
    known = set(subjects.values())
    groups = defaultdict(list)
    for name, subject in subjects.items():
        roots = (span for _, span, _ in _cuts(subject) if span in known)
        groups[min(roots, key=len, default=subject)].append(name)
    return list(groups.values())


def readings(names: Iterable[str], cases: Collection[str]) -> list[dict[str, str]]:
    """Return each way to find cases in names that add the same words to theirs, widest first.

    So `a_0000_seg` stands for `a`, and `img01` for `label01`. Each reading gives a case's name.
    """
    by_words = {owner(case): case for case in cases}
    if len(by_words) < len(cases):
        return []
    by_words |= {words(case): case for case in cases}
    found: dict[tuple[Words, Words, int], dict[str, str]] = defaultdict(dict)
    for name in names:
        for start, span, end in _cuts(words(name)):
            if case := by_words.get(span):
                # `a_seg` and `a-seg` add the same words, and are two readings.
                twins = 0
                while found[start, end, twins].setdefault(case, name) != name:
                    twins += 1
    return sorted(found.values(), key=len, reverse=True)


def match_cases(names: Iterable[str], cases: Collection[str]) -> dict[str, str]:
    """Return the widest of the `readings`, or nothing if another is as wide."""
    best, *others = readings(names, cases) or [{}]
    return best if all(other == best or len(other) < len(best) for other in others) else {}


def _cuts(whole: Words) -> Iterator[tuple[Words, Words, Words]]:
    """Yield every run of words, with those before and after it."""
    for start in range(len(whole)):
        for stop in range(start + 1, len(whole) + 1):
            yield whole[:start], whole[start:stop], whole[stop:]
