"""Keeping the paths of DICOM input, which may hold patient details, out of what scoring returns."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, ParamSpec

from nnunet_organbench.io.privacy import Key
from nnunet_organbench.scoring.scores import Scores

P = ParamSpec("P")


def private(score: Callable[P, Scores]) -> Callable[P, Scores]:
    """Give a function its keyword `key`, and hide what that covers in its scores and errors."""

    @wraps(score)
    def hidden(*args: P.args, **options: P.kwargs) -> Scores:
        given: Any = options.get("key")
        key = options["key"] = Key() if given is None else given
        for option in options.values():
            if isinstance(option, str | os.PathLike):
                key.add_spelling(option)
        with key:
            scores = score(*args, **options)
            if not key:
                return scores
            return replace(
                scores,
                settings={**key.hide(dict(scores.settings)), "private": True},
                inputs=key.hide(dict(scores.inputs)),
                findings=key.hide(scores.findings),
                notes=(*key.hide(scores.notes), key.note),
            )

    return hidden
