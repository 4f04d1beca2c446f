"""Turning a request to stop into a checkpoint, and leaving no worker behind."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from nnunet_organbench.processes import STOP_SIGNALS, when_orphaned

_training_process: int | None = None


@dataclass
class StopRequest:
    """The number of the signal that has asked training to stop, or 0."""

    signal: int = 0


@contextmanager
def deferring_signals(request: StopRequest) -> Iterator[None]:
    """Note the stop signals in `request` instead of dying of them.

    Workers forked meanwhile block these, and so live on to feed the last step when a cluster
    signals every process at once. They end themselves if the trainer is killed outright.
    With -num_gpus, the death of the launching process reaches each rank as SIGINT.
    """
    global _training_process

    def note(number: int, _: Any) -> None:
        request.signal = number

    handled = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else []
    previous = {number: signal.signal(number, note) for number in handled}
    _training_process = os.getpid()
    try:
        yield
    finally:
        _training_process = None
        for number, handler in previous.items():
            signal.signal(number, handler)


def _tie_worker_to_trainer() -> None:
    if _training_process is not None:
        # Handlers would not do: the workers of batchgenerators and of torch put back their own.
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        when_orphaned(os.getppid(), lambda: os._exit(1))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_tie_worker_to_trainer)
