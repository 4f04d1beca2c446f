"""Timing two ways to do one piece of work, and ending a process that hangs in it."""

import faulthandler
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from nnunet_organbench.engine.trials import Verdict

Work = Callable[[], object]
# A part stays off if it takes longer than this share of the time, plus this many seconds of noise.
SLOWEST, NOISE_S = 1.05, 0.001
_ROUNDS, _ENOUGH_S = 7, 20


class Watchdog:
    """Ends the process if one piece of work takes minutes longer than any before it."""

    patience_s, compiling_patience_s = 600.0, 3600.0
    _patience_s = _longest_s = 0.0

    @contextmanager
    def guarding(self, *, compiling: bool) -> Iterator[None]:
        self._patience_s = self.compiling_patience_s if compiling else self.patience_s
        self.wind(0)
        try:
            yield
        finally:
            self._patience_s = self._longest_s = 0
            faulthandler.cancel_dump_traceback_later()

    def wind(self, seconds_taken: float) -> None:
        """Start the time again. Its thread needs no GIL, so it also ends a kernel that spins."""
        self._longest_s = max(self._longest_s, seconds_taken)
        if self._patience_s:
            limit = self._patience_s + 5 * self._longest_s
            faulthandler.dump_traceback_later(limit, exit=True, file=sys.__stderr__ or 2)


watchdog = Watchdog()


class Load:
    """Tells whether other programs have kept this thread from its core since this was made."""

    def __init__(self) -> None:
        self._wall, self._own = time.perf_counter(), time.thread_time()

    def is_high(self) -> bool:
        return time.thread_time() - self._own < 0.7 * (time.perf_counter() - self._wall)


def seconds(work: Work, device: str, times: int = 1) -> float:
    """Time so many calls as a whole: waiting for the device after each would change the work."""
    synchronize = torch.get_device_module(torch.device(device)).synchronize
    synchronize()
    start = time.perf_counter()
    for _ in range(times):
        work()
    synchronize()
    taken = time.perf_counter() - start
    watchdog.wind(taken)
    return taken / times


def race(ours: Work, theirs: Work, device: str, error: float, slowest: float = 0) -> Verdict:
    """Give the verdict on a part that is right. Both run in turn, so a busy spell slows both.

    Args:
        slowest: The largest share of their time that ours may take, if not `SLOWEST`.
    """
    allowed = slowest or SLOWEST
    mine: list[float] = []
    others: list[float] = []
    load = Load()
    for done in range(1, _ROUNDS + 1):
        others.append(seconds(theirs, device))
        mine.append(seconds(ours, device))
        is_clear = min(mine) < 0.8 * allowed * min(others) or sum(mine + others) > _ENOUGH_S
        if done > 1 and is_clear:
            break
    figures = {"error": error, "seconds": min(mine), "seconds_against": min(others)}
    if min(mine) <= allowed * min(others) + NOISE_S * (allowed > 1):
        return Verdict(None, figures)
    even = all(statistics.median_low(times) < 1.2 * min(times) for times in (mine, others))
    steady = even and not load.is_high()
    fault = "it is slower" if min(mine) > min(others) else "it gains too little"
    return Verdict(fault + ("" if steady else " on this busy device"), figures, lasting=steady)
