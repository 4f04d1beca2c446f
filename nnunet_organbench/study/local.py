"""Runs the steps on this machine's GPUs or cores."""

import os
import queue
import signal
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from datetime import datetime

from nnunet_organbench.errors import InputError
from nnunet_organbench.processes import STOP_SIGNALS, usable_cores
from nnunet_organbench.study.launcher import Launcher, Outcome
from nnunet_organbench.study.settings import Execution
from nnunet_organbench.study.steps import Step

RETRY_BUSY_S = 5
# A running step is reported after half a minute, and then half as often each time, down to hourly.
FIRST_REPORT_S, RAREST_REPORT_S = 30, 3600


def device_slots(execution: Execution) -> list[dict[str, str]]:
    """Return one environment for each run that can go on at the same time."""
    if execution.device == "cpu":
        return [{}] * (execution.runs_at_once or 1)
    import torch  # seconds that a study on the CPU or on Slurm can spare

    count, size = torch.cuda.device_count(), execution.gpus_per_run
    if count < size:
        raise InputError(
            f"A run needs {size} GPU(s) and torch finds {count}. Check the driver and "
            'CUDA_VISIBLE_DEVICES, add a [slurm] table, or set device = "cpu" under [execution].'
        )
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")
    groups = [",".join(visible[at : at + size]) for at in range(0, count - size + 1, size)]
    runs = range(execution.runs_at_once or len(groups))
    return [{"CUDA_VISIBLE_DEVICES": groups[run % len(groups)]} for run in runs]


def run_locally(steps: Sequence[Step], slots: Sequence[dict[str, str]]) -> dict[str, Outcome]:
    """Run what is left to do. A step that another launcher has is passed over, then awaited."""
    launcher = Launcher()
    free: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()
    for slot in slots:
        free.put(slot)
    futures: dict[str, Future[Outcome]] = {}
    awaited: set[str] = set()

    def attempt(step: Step) -> Outcome:
        # Steps start in order, so those awaited here are already running or over.
        before = {futures[name].result() for name in step.needs} - {Outcome.DONE}
        if before:
            return Outcome.BUSY if before == {Outcome.BUSY} else Outcome.BLOCKED
        if step.is_done():
            return Outcome.DONE
        if launcher.stopping.is_set():
            return Outcome.STOPPED
        if step.is_running():
            if step.name not in awaited:
                _say(step, Outcome.BUSY)
            awaited.add(step.name)
            return Outcome.BUSY
        if step.name in awaited and step.file("failed").is_file():
            return Outcome.FAILED
        cores = max(1, usable_cores() // (len(slots) if step.uses_device else 1))
        slot = free.get()
        try:
            _say(step, "started")
            outcome = _run_reporting(launcher, step, cores, slot)
        finally:
            free.put(slot)
        _say(step, step.failure() if outcome is Outcome.FAILED else outcome)
        return outcome

    previous = {
        number: signal.signal(number, lambda *_: launcher.stop()) for number in STOP_SIGNALS
    }
    try:
        while steps:
            with ThreadPoolExecutor(len(slots)) as pool:
                for step in steps:
                    futures[step.name] = pool.submit(attempt, step)
            steps = [step for step in steps if futures[step.name].result() is Outcome.BUSY]
            if steps:
                launcher.stopping.wait(RETRY_BUSY_S)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if launcher.stopping.is_set():
        raise KeyboardInterrupt
    return {name: future.result() for name, future in futures.items()}


def _run_reporting(launcher: Launcher, step: Step, cores: int, slot: dict[str, str]) -> Outcome:
    with ThreadPoolExecutor(1) as pool:
        running, pause = pool.submit(launcher.run, step, cores, slot), FIRST_REPORT_S
        while wait([running], pause).not_done:
            _say(step, step.progress() or "running")
            pause = min(2 * pause, RAREST_REPORT_S)
        return running.result()


def _say(step: Step, event: str) -> None:
    print(f"{datetime.now():%Y-%m-%d %H:%M:%S}  {step.name}: {event}\n", end="", flush=True)
