"""How far a long job has come: a bar on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

LOG_EVERY_S = 30


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[float], None]]:
    """Yield a function that any thread may call with the amount it has just done.

    With a total of 0, nothing is shown.
    """
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    drawn = bool(total) and console.is_interactive
    started = logged = time.monotonic()
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not drawn
    ) as bar:
        task = bar.add_task(description, total=total)

        def advance(amount: float) -> None:
            nonlocal logged
            bar.advance(task, amount)
            now, done = time.monotonic(), bar.tasks[0].completed
            if total and not drawn and now - logged >= LOG_EVERY_S:
                logged = now
                left = timedelta(seconds=round((now - started) * max(0, total / done - 1)))
                print(f"{description}: {done / total:.0%} of {total}, {left} left", file=sys.stderr)

        yield advance
