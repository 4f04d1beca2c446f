"""Hands the steps to Slurm as jobs that depend on one another, so nothing need stay running."""

import shutil
import signal
import subprocess
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import submitit
from filelock import FileLock
from submitit.core.utils import FailedJobError

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_text, write_text
from nnunet_organbench.processes import usable_cores
from nnunet_organbench.study.launcher import Launcher, Outcome
from nnunet_organbench.study.slurm_settings import Slurm
from nnunet_organbench.study.steps import Step

MAX_TIME_LIMITS = 1000
# With a GraceTime, Slurm sends SIGTERM and leaves the job RUNNING, with a PreemptTime. A job that
# then saves and exits would count as failed. The batch script gets no signal, so it asks.
_REQUEUE_IF_PRE_EMPTED = [
    "status=$?",
    'now=$(SLURM_TIME_FORMAT=standard squeue -h -j "$SLURM_JOB_ID" -O State,PreemptTime)',
    r'[[ $status != 0 && $now =~ ^RUNNING\ +[0-9] ]] && scontrol requeue "$SLURM_JOB_ID"',
    "exit $status",
]


class StepJob:
    """What runs on the node. submitit calls `checkpoint` on pre-emption and at the time limit."""

    def __init__(self, step: Step) -> None:
        self.step = step

    def __call__(self) -> None:
        self._launcher = Launcher()
        signal.signal(signal.SIGTERM, lambda *_: self._launcher.stop())
        # In a thread, because `checkpoint` interrupts this one and must wait for the step too.
        self._pool = ThreadPoolExecutor(1)
        attempt = self._pool.submit(self._attempt)
        while not attempt.done():
            time.sleep(0.5)
        if attempt.result() is not Outcome.DONE:  # so that Slurm starts no dependent job
            raise RuntimeError(f"{self.step.name} {attempt.result()}; see {self.step.file('log')}")

    def _attempt(self) -> Outcome:
        while (outcome := self._launcher.run(self.step, usable_cores(), {})) is Outcome.BUSY:
            self._launcher.stopping.wait(30)
        return outcome

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        self._launcher.stop()
        self._pool.shutdown()
        return submitit.helpers.DelayedSubmission(StepJob(self.step))


def queued_jobs(steps: Sequence[Step]) -> dict[str, str]:
    """Return the job id of each step that Slurm still has, waiting or running."""
    submitted = {
        step.name: read_text(step.file("job")) for step in steps if step.file("job").is_file()
    }
    if not submitted or not shutil.which("squeue"):
        return {}
    listing = subprocess.run(
        ["squeue", "--all", "--noheader", "--format=%i"], capture_output=True, text=True
    )
    if listing.returncode:
        raise InputError(f"squeue failed: {listing.stderr.strip()}. Try again when Slurm answers.")
    return {name: job for name, job in submitted.items() if job in listing.stdout.split()}


def submit(steps: Sequence[Step], report: Step, settings: Slurm) -> None:
    """Submit each step that is neither done nor queued, and the report to follow them all."""
    if not shutil.which("sbatch"):
        raise InputError(
            "The study has a [slurm] table, but sbatch is not on PATH. Run this on the "
            "cluster's login node, or remove the table to run here."
        )
    with FileLock(report.folder / "submit.lock"):
        jobs = queued_jobs([*steps, report])
        earlier_report = jobs.pop(report.name, None)
        already = len(jobs)
        for step in steps:
            needed = [jobs[name] for name in step.needs if name in jobs]
            if step.name not in jobs and (needed or not step.is_done()):
                jobs[step.name] = _submit(step, settings, "afterok", needed)
        if earlier_report and len(jobs) == already:
            print(f"Nothing to submit: {already + 1} jobs are in the queue.")
            return
        _submit(report, settings, "afterany", [*jobs.values(), *filter(None, [earlier_report])])


def _submit(step: Step, settings: Slurm, condition: str, after: Sequence[str]) -> str:
    executor = submitit.SlurmExecutor(step.folder / "slurm", max_num_timeout=MAX_TIME_LIMITS)
    options = settings.options(model=step.model, runs_network=step.uses_device, gpus=step.gpus)
    cores = options.get("cpus-per-task")
    executor.update_parameters(
        job_name=step.name,
        time=settings.request(step.model if step.uses_device else None).minutes,
        wckey=None,  # submitit would give its own name, which some sites refuse
        setup=list(settings.setup),
        teardown=_REQUEUE_IF_PRE_EMPTED,
        dependency=":".join([condition, *after]) if after else None,
        # Since Slurm 22.05, srun no longer takes the job's cores by itself.
        srun_args=[f"--cpus-per-task={cores}"] if cores else [],
        additional_parameters=options,
    )
    try:
        job = executor.submit(StepJob(step)).job_id
    except FailedJobError as error:
        raise InputError(
            f"Slurm refused {step.name}: {str(error).strip()}. Fix the [slurm] table and run "
            "the study again; the jobs already submitted are kept."
        ) from error
    write_text(step.file("job"), job)
    print(f"{step.name}: job {job}")
    return job
