"""Getting verdicts: from the cache, or from a child process, whose crash or hang harms nothing."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, Self

import torch

from nnunet_organbench.engine.cache import Entry
from nnunet_organbench.engine.trials import Trial, Verdict
from nnunet_organbench.processes import CORES_VARIABLE

COMMAND = (sys.executable, "-P", "-m", "nnunet_organbench.checking.child")


class Checker:
    """Starts the child when it is first needed, and again after a trial has ended it.

    Args:
        say: Is told of each trial that has to be run.
        again: Run each trial once more, even if its verdict was kept.
    """

    def __init__(self, say: Callable[[str], object], *, again: bool = False) -> None:
        self._say, self._again = say, again
        self._answered: list[tuple[Trial, Verdict]] = []
        self._child: Any = None
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._end_child()

    def known(self, trial: Trial) -> Verdict | None:
        """Return the verdict if it can be had without running anything."""
        earlier = next((verdict for asked, verdict in self._answered if asked == trial), None)
        return earlier or (None if self._again else Entry(trial).read())

    def verdict(self, trial: Trial) -> Verdict:
        """Return the verdict, running the trial if need be."""
        if verdict := self.known(trial):
            return verdict
        entry = Entry(trial)
        self._say(f"Checking {trial} on {trial.job.device}, once for this machine.")
        with entry.lock():
            if not (verdict := self.known(trial)):  # unless another process has meanwhile
                verdict = self._ask(trial)
                if verdict.lasting:
                    entry.write(verdict)
        self._answered.append((trial, verdict))
        return verdict

    def _ask(self, trial: Trial) -> Verdict:
        if self._child is None:
            self._start_child(trial)
        try:
            pickle.dump(trial, self._child.stdin)
            self._child.stdin.flush()
            verdict, goes_on = pickle.load(self._child.stdout)
        except (EOFError, BrokenPipeError):
            verdict, goes_on = Verdict(self._cause_of_death(), lasting=False), False
        if not goes_on:
            self._end_child()
        return verdict

    def _start_child(self, trial: Trial) -> None:
        self._log = self._cleanup.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
        # What the child leaves behind when it dies is removed from here.
        scratch = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="organbench-"))
        on_cpu = trial.job.device_type == "cpu"
        self._child = subprocess.Popen(
            [*COMMAND, str(os.getpid()), scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | ({CORES_VARIABLE: str(torch.get_num_threads())} if on_cpu else {}),
        )

    def _cause_of_death(self) -> str:
        status = self._child.wait()
        self._log.seek(0)
        output = self._log.read().strip()
        if "Timeout (" in output:  # how `faulthandler` ends a process
            return "its check did not finish in time"
        last = output.rpartition("\n")[2]
        return f"its check crashed: {signal.strsignal(-status) if status < 0 else last}"

    def _end_child(self) -> None:
        """Wait until it has gone, since some cards take one process at a time."""
        if self._child is not None:
            with suppress(BrokenPipeError), self._child:
                self._child.kill()
            self._child = None
        self._cleanup.close()
