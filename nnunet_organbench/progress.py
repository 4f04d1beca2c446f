"""How far a long job has come: a bar on a terminal, and a line now and then in a log."""

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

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
            if total and done and not drawn and now - logged >= LOG_EVERY_S:
                logged = now
                left = time_left((now - started) * max(0, total / done - 1))
                print(f"{description}: {done / total:.0%} of {total}, {left}", file=sys.stderr)

        yield advance


def last_report(log: str) -> str | None:
    """Return the last of those lines in a log."""
    reports = re.findall(r"^.+: \d+% of \d+, .+ left$", log, re.MULTILINE)
    return reports[-1] if reports else None


def time_left(seconds: float) -> str:
    """Word an estimate."""
    minutes = seconds / 60
    return f"{minutes / 60:.1f} h left" if minutes > 90 else f"{max(1, minutes):.0f} min left"
