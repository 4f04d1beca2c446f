"""How far a study has come, read from its files."""

from collections.abc import Collection
from pathlib import Path

import pandas as pd

from nnunet_organbench.study.schedule import report_step, study_steps
from nnunet_organbench.study.slurm import queued_jobs
from nnunet_organbench.study.steps import Step, Training
from nnunet_organbench.study.study import open_study
from nnunet_organbench.training.record import read_record
from nnunet_organbench.wording import listing


def study_status(study_file: str | Path) -> pd.DataFrame:
    """Return one row for each step of a study.

    The columns are step, model, fold, state, epoch, epochs, seconds_left, log and note. A state is
    `done`, `running`, `queued`, `failed`, `stopped` or `waiting`. The plan is `outdated` once the
    raw files have changed, and a step is `edited` if one of its label maps was.
    """
    with open_study(study_file) as study:
        steps = [*study_steps(study), report_step(study)]
        queued = queued_jobs(steps)
        rows = []
        for step in steps:
            row = {
                "step": step.name,
                "model": step.model,
                "fold": step.fold,
                "state": _state(step, queued),
            }
            if step.name == "plan" and row["state"] == "done" and study.raw_has_changed():
                row["state"] = "outdated"
            rows.append(
                row | _progress(step) | {"log": step.file("log"), "note": _note(step, row["state"])}
            )
    types = {"fold": "Int64", "epoch": "Int64", "epochs": "Int64", "seconds_left": float}
    return pd.DataFrame(rows).astype(types)


def _state(step: Step, queued: Collection[str]) -> str:
    if step.is_running():
        return "running"
    if step.edited():
        return "edited"
    if step.is_done():
        return "done"
    if step.name in queued:
        return "queued"
    if step.file("failed").is_file():
        return "failed"
    if not step.outputs and not isinstance(step, Training) and step.file("done").is_file():
        return "done"  # the report, which is made afresh on every run
    return "stopped" if step.file("log").is_file() or _progress(step)["epoch"] else "waiting"


def _note(step: Step, state: object) -> str | None:
    """Say how far a running step is, why a failed one did, or which maps were edited."""
    if state == "edited":
        return f"{listing(step.edited())} changed after the prediction"
    return step.progress() if state == "running" else step.failure() if state == "failed" else None


def _progress(step: Step) -> dict[str, float | None]:
    if not (isinstance(step, Training) and (record := read_record(step.fold_folder))):
        return {"epoch": None, "epochs": None, "seconds_left": None}
    left = step.seconds_left()
    return {"epoch": record.epochs_done, "epochs": record.epochs, "seconds_left": left}
