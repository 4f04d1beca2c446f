"""How far a study has come, read from its files."""

from collections.abc import Collection
from pathlib import Path

import pandas as pd

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.written import Written
from nnunet_organbench.study.agenda import all_steps
from nnunet_organbench.study.curves import learning_curves
from nnunet_organbench.study.schedule import report_step
from nnunet_organbench.study.slurm import queued_jobs
from nnunet_organbench.study.steps import Step, Training
from nnunet_organbench.study.study import open_study
from nnunet_organbench.wording import listing

CURVES = "learning-curves.png"


def study_status(study_file: str | Path) -> pd.DataFrame:
    """Return one row for each step of a study.

    The columns are step, model, seed, fold, cohort, state, epoch, epochs, seconds_left, log and
    note. A state is `done`, `running`, `queued`, `failed`, `stopped` or `waiting`. The plan is
    `outdated` once the raw files have changed, and a step is `edited` if one of its label maps was.
    """
    with open_study(study_file) as study:
        steps = [*all_steps(study), report_step(study)]
        queued = queued_jobs(steps)
        rows = []
        for step in steps:
            state = _state(step, queued)
            if step.name == "plan" and state == "done" and study.raw_has_changed():
                state = "outdated"
            place = {key: getattr(step, key) for key in ("model", "seed", "fold", "cohort")}
            ending = {"log": step.file("log"), "note": _note(step, state)}
            rows.append({"step": step.name, **place, "state": state, **_progress(step), **ending})
    whole = dict.fromkeys(("seed", "fold", "epoch", "epochs"), "Int64")
    return pd.DataFrame(rows).astype(whole | {"seconds_left": "float"})


def draw_curves(study_file: str | Path) -> Path:
    """Draw the learning curves so far, as the report will, and return the picture's file."""
    from nnunet_organbench.report import curves  # matplotlib is slow to import

    with open_study(study_file) as study:
        if (epochs := learning_curves(study)).empty:
            raise InputError("No run has finished an epoch yet, so there is no curve. Try later.")
        written = Written(study.output, "Choose another output folder")
        written.write_bytes(CURVES, curves.learning_curves(epochs).png)
        return study.output / CURVES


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


def _note(step: Step, state: str) -> str | None:
    """Say how far a running step is, why a failed one did, or which maps were edited."""
    if state == "edited":
        return f"{listing(step.edited())} changed after the prediction"
    return step.progress() if state == "running" else step.failure() if state == "failed" else None


def _progress(step: Step) -> dict[str, float | None]:
    if not (isinstance(step, Training) and (epochs := step.epochs())):
        return {"epoch": None, "epochs": None, "seconds_left": None}
    return {"epoch": epochs[0], "epochs": epochs[1], "seconds_left": step.seconds_left()}
