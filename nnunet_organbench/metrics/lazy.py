"""Properties that are computed at first use, by many threads at once."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # mypy knows only this one as a property
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """Python 3.11's own holds one lock for all instances, so that threads would take turns."""

        def __init__(self, function: Callable) -> None:
            super().__init__(function)
            self.lock = nullcontext()
