"""Checkpoints that are whole or absent, and when the next one is due."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import replacing

LONGEST_UNSAVED_S = 600
# Saving more often than that is allowed to cost this share of the time.
SAVING_SHARE = 0.01


def write_whole(path: Path, save: Callable[[Any], None]) -> None:
    """Let `save` write to an open file, which takes the place of `path` once it is on the disk."""
    try:
        with replacing(path) as partial, partial.open("wb") as file:
            save(file)
            file.flush()
            os.fsync(file.fileno())
    except (OSError, RuntimeError) as error:  # torch turns a short write into the latter
        raise InputError(
            f"{path} could not be written ({_root_cause(error)}). The earlier "
            "checkpoint is intact. Free some disk space and resume with --c."
        ) from error


def _root_cause(error: BaseException) -> BaseException:
    """Return the system's own error, which torch buries under those of its archive writer."""
    if isinstance(error, OSError) or error.__context__ is None:
        return error
    return _root_cause(error.__context__)


class SavingPace:
    """Spaces checkpoints by elapsed time, where nnU-Net counts epochs."""

    _next = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next

    @contextmanager
    def saving(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        now = time.monotonic()
        self._next = now + min(LONGEST_UNSAVED_S, (now - started) / SAVING_SHARE)
