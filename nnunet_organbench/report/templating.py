"""The templates, in which users' text always stays text."""

import base64
import gzip
from functools import cache, lru_cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from nnunet_organbench.report.text import pieces

_SHORT = 18  # a name of up to so many letters stays on one line
_LONG = 26  # a longer word may not fit on a phone's line


@lru_cache(maxsize=4096)
def _name(text: str) -> Markup:
    """Let a long name break between its words, and nowhere else."""
    if len(text) <= _SHORT:
        breaks = " " in text or "-" in text
        return Markup('<span class="word">{}</span>' if breaks else "{}").format(text)
    words = (
        Markup('<span class="word">{}</span>').format(piece.rstrip(" ")) for piece in pieces(text)
    )
    gaps = (" " if piece.endswith(" ") else Markup("<wbr>") for piece in pieces(text))
    return Markup("").join(word + gap for word, gap in zip(words, gaps, strict=True))


def _prose(text: str) -> Markup:
    """Let the long names in a sentence break between their words."""
    if len(text) <= _LONG:
        return escape(text)
    words = text.split(" ")
    return Markup(" ").join(_name(word) if len(word) > _LONG else word for word in words)


def _packed(content: bytes) -> str:
    return base64.b64encode(gzip.compress(content, 3, mtime=0)).decode()


@cache
def environment() -> Environment:
    """Return the loader of the templates."""
    templates = Environment(
        loader=PackageLoader("nnunet_organbench.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters |= {"name": _name, "prose": _prose, "packed": _packed}
    return templates


def macros(template: str) -> Any:
    """Return a template's macros, as functions."""
    return environment().get_template(template).module
