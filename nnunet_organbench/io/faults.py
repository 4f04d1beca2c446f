"""Collecting bad input, so that one run names every faulty file."""

from collections.abc import Iterator
from contextlib import contextmanager

from nnunet_organbench.errors import InputError


class Faults(list[str]):
    """Every fault found so far."""

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Take note of an `InputError` in the block, and go on after it."""
        try:
            yield
        except InputError as fault:
            self.append(str(fault))

    def raise_any(self) -> None:
        """Raise one `InputError` for them all."""
        if faults := sorted(set(self)):
            heading = [f"{len(faults)} faults in the input:"] if len(faults) > 1 else []
            raise InputError("\n".join(heading + faults))
