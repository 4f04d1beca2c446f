"""Spreading work over the cores this process may use, and not outliving a parent."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import track

from nnunet_organbench.errors import InputError

T = TypeVar("T")
R = TypeVar("R")
# A study sets this to share the machine among the runs that it starts side by side.
CORES_VARIABLE = "ORGANBENCH_CORES"


def usable_cores() -> int:
    """Count the cores of the allocation, which on a cluster are fewer than the host's."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, int(os.environ.get(CORES_VARIABLE, cores or 1)))


def when_orphaned(parent: int, action: Callable[[], object]) -> None:
    """Call `action` from a background thread once the process `parent` has gone."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        action()

    threading.Thread(target=watch, daemon=True).start()


def for_each(
    work: Callable[[T], R], items: Sequence[T], description: str, *, workers: int | None = None
) -> list[R]:
    """Map `work` over `items` in threads, with a progress bar. All bad input is named at once."""
    faults = []

    def attempt(item: T) -> Any:
        try:
            return work(item)
        except InputError as error:
            faults.append(str(error))

    if not items:
        return []
    with ThreadPoolExecutor(workers or usable_cores()) as pool:
        done = pool.map(attempt, items)
        results = list(track(done, description, len(items), console=Console(stderr=True)))
    if faults:
        raise InputError("\n".join(sorted(faults)))
    return results
