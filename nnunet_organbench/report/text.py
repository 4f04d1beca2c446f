"""Fitting names into a width, without breaking them in the middle of a word."""

import re
from functools import lru_cache

_LONGEST_WORD = 36  # anything longer would be wider than a phone
_PIECE = re.compile(rf"[^ _/]{{1,{_LONGEST_WORD}}}[ _/]*|[ _/]+")


def pieces(text: str) -> list[str]:
    """Split where a line may end: after spaces, underscores and slashes."""
    return _PIECE.findall(text)


@lru_cache(maxsize=2**15)
def width(text: str) -> float:
    """Estimate a text's width in ems, generously for a book face such as LaTeX's."""
    return sum(map(_letter_width, text.rstrip()))


def _letter_width(letter: str) -> float:
    if letter in "MW%@" or ord(letter) > 0x2E80:
        return 1.05
    if letter.isupper() or letter in "mw−+±<>=&#":
        return 0.83
    return 0.32 if letter in " .,:;il()" else 0.54


def wrap(text: str, ems: float) -> list[str]:
    """Break a text into lines of at most this width, or of one word."""
    if width(text) <= ems:
        return [text.rstrip()]
    lines = [""]
    for piece in pieces(text):
        if lines[-1] and width(lines[-1] + piece) > ems:
            lines.append("")
        lines[-1] += piece
    return [line.rstrip() for line in lines]
