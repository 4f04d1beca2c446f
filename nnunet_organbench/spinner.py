"""Showing that a long step is under way."""

from contextlib import AbstractContextManager, nullcontext

from rich.console import Console


def step(description: str) -> AbstractContextManager[object]:
    """Show a spinner on a terminal while the block runs. Blocks must not nest."""
    console = Console(stderr=True)
    return console.status(description) if console.is_terminal else nullcontext()
