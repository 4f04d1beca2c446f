"""Numba, set up once for all our loops."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile a function, once per installation. It releases the GIL, so threads can share it."""
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # a read-only container has nowhere to keep the compiled code
        compiled.enable_caching()
    return compiled
