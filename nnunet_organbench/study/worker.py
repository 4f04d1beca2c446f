"""The process of one step. It holds the step's lock for exactly as long as the work lives.

Run as `python -m nnunet_organbench.study.worker PARENT_PID`, with a pickled step as its input.
"""

import multiprocessing
import os
import pickle
import shlex
import signal
import sys
from importlib.metadata import entry_points

from filelock import FileLock, Timeout

from nnunet_organbench.processes import when_orphaned
from nnunet_organbench.study.steps import Step

BUSY = os.EX_TEMPFAIL


def _leave_it_to_the_ranks(number: int, _: object) -> None:
    """The ranks have had the signal too. If this process ended first, they could not save."""
    if not multiprocessing.active_children():
        raise SystemExit(128 + number)


def work(step: Step) -> int:
    """Run the step's command in this process, unless it is done or in other hands."""
    try:
        lock = FileLock(step.file("lock")).acquire(timeout=1)
    except Timeout:
        return BUSY
    with lock:
        if step.is_done():
            return 0
        step.file("failed").unlink(missing_ok=True)
        step.before()
        if step.gpus > 1:
            signal.signal(signal.SIGTERM, _leave_it_to_the_ranks)
        sys.argv = list(step.command())
        print(f"$ {shlex.join(sys.argv)}")
        status = entry_points(group="console_scripts")[sys.argv[0]].load()()
        if not status:
            step.after()
        return status or 0


if __name__ == "__main__":
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)  # Slurm's warning is for the launcher
    when_orphaned(int(sys.argv[1]), lambda: os.killpg(0, signal.SIGTERM))
    sys.exit(work(pickle.load(sys.stdin.buffer)))
elif __name__ == "__mp_main__":  # one of nnU-Net's helper processes
    when_orphaned(os.getppid(), lambda: os.kill(os.getpid(), signal.SIGTERM))
