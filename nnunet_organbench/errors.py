"""The error for anything a user can put right."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message names the file, the cause and the fix."""


def unknown_choice(what: str, given: str, choices: Iterable[str]) -> str:
    """Word a mistyped name, with the nearest match and the valid choices."""
    names = list(choices)
    nearest = get_close_matches(given, names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"unknown {what} {given!r}.{hint} Choose from: {', '.join(names)}."
