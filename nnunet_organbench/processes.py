"""This process's cores, environment and parent, and spreading work over those cores."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from nnunet_organbench.errors import InputError
from nnunet_organbench.progress import progress

T = TypeVar("T")
R = TypeVar("R")
# A study sets this to share the machine among the runs that it starts side by side.
CORES_VARIABLE = "ORGANBENCH_CORES"
# Ctrl-C, a request to end, and a cluster's warning. Windows lacks the last.
STOP_SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGUSR1")]


def usable_cores() -> int:
    """Count the cores of the allocation, which on a cluster are fewer than the host's."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, int(os.environ.get(CORES_VARIABLE, cores or 1)))


def check_workers(workers: int | None) -> None:
    """Refuse a number of workers below one. None stands for the default."""
    if workers is not None and workers < 1:
        raise InputError(f"The number of workers is {workers}. Ask for at least one.")


@contextmanager
def environment(variables: Mapping[str, str | None]) -> Iterator[None]:
    """Set environment variables, or with None unset them, while the block runs."""

    def apply(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})

    before = {name: os.environ.get(name) for name in variables}
    apply(variables)
    try:
        yield
    finally:
        apply(before)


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
        finally:
            advance(1)

    with (
        progress(description, len(items)) as advance,
        ThreadPoolExecutor(workers or usable_cores()) as pool,
    ):
        results = list(pool.map(attempt, items))
    if faults:
        raise InputError("\n".join(sorted(faults)))
    return results
