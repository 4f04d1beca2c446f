"""How far a long job has come: a bar on a terminal, and a line now and then in a log."""

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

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
                left = time_left((now - started) * max(0, total / done - 1))
                print(f"{description}: {done / total:.0%} of {total}, {left}", file=sys.stderr)

        yield advance


def time_left(seconds: float) -> str:
    """Word an estimate, as in "0:12:05 left"."""
    return f"{timedelta(seconds=round(seconds))} left"


def last_report(log: Path) -> str | None:
    """Return the last line that `progress` wrote in a log."""
    text = log.read_text(errors="replace") if log.is_file() else ""
    reports = re.findall(r"^.+: \d+% of \d+, .+ left$", text, re.MULTILINE)
    return reports[-1] if reports else None
