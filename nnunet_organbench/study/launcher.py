"""Starts steps in processes of their own, and stops them together."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from enum import StrEnum

from nnunet_organbench.files import write_text
from nnunet_organbench.processes import CORES_VARIABLE, STOP_SIGNALS
from nnunet_organbench.study import worker
from nnunet_organbench.study.steps import Step


class Outcome(StrEnum):
    DONE = "done"
    FAILED = "failed"
    STOPPED = "stopped"
    BUSY = "in another launcher's hands"
    BLOCKED = "not started, as a step before it did not finish"


_OUTCOMES = {
    0: Outcome.DONE,
    worker.BUSY: Outcome.BUSY,
    -signal.SIGTERM: Outcome.STOPPED,
    **{128 + number: Outcome.STOPPED for number in STOP_SIGNALS},
}


def step_environment(cores: int, variables: Mapping[str, str]) -> dict[str, str]:
    """Return the environment of a process that has so many cores."""
    limits = {"nnUNet_def_n_proc": str(min(8, cores)), "OMP_NUM_THREADS": str(cores)}
    ours = {CORES_VARIABLE: str(cores), "PYTHONUNBUFFERED": "1"}
    return {**limits, **os.environ, **variables, **ours}


class Launcher:
    """Several threads may call `run` at once; `stop` is safe in a signal handler."""

    def __init__(self) -> None:
        self.stopping = threading.Event()
        self._running: set[subprocess.Popen[bytes]] = set()

    def run(self, step: Step, cores: int, environment: Mapping[str, str]) -> Outcome:
        """Run one step to its end, with its output added to its log."""
        if self.stopping.is_set():
            return Outcome.STOPPED
        step.folder.mkdir(parents=True, exist_ok=True)
        with step.file("log").open("ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", worker.__name__, str(os.getpid())],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=step_environment(cores, {**step.environment, **environment}),
                start_new_session=True,
            )
        self._running.add(process)
        if self.stopping.is_set():
            process.terminate()
        process.communicate(pickle.dumps(step))
        self._running.discard(process)
        _signal_group(process, signal.SIGKILL)  # whatever it left behind
        outcome = _OUTCOMES.get(process.returncode, Outcome.FAILED)
        if outcome is Outcome.FAILED and self.stopping.is_set():
            return Outcome.STOPPED
        if outcome is Outcome.FAILED:
            write_text(step.file("failed"), f"exit status {process.returncode}\n")
        return outcome

    def stop(self) -> None:
        """Ask every running step to save and end. Their calls of `run` then return."""
        self.stopping.set()
        for process in self._running.copy():
            _signal_group(process, signal.SIGTERM)


def _signal_group(process: subprocess.Popen[bytes], number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)
