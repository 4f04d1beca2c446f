"""`organbench run`: a study from its file to its report."""

import shlex
from dataclasses import replace
from pathlib import Path

from nnunet_organbench.study.agenda import all_steps
from nnunet_organbench.study.launcher import Outcome
from nnunet_organbench.study.local import device_slots, run_locally
from nnunet_organbench.study.preflight import check_inputs, refuse_edited_maps
from nnunet_organbench.study.report import StudyOutcome, finished_models, report_study
from nnunet_organbench.study.schedule import report_step
from nnunet_organbench.study.slurm import submit
from nnunet_organbench.study.study import open_study


def run_study(study_file: str | Path, *, report_only: bool = False) -> StudyOutcome:
    """Do whatever the study still lacks, or with `report_only` just report on what it has."""
    with open_study(study_file) as study:
        failed = {}
        if report_only:
            refuse_edited_maps(study)
        else:
            steps = all_steps(study)
            check_inputs(study)
            study.take_stock()
            for step in steps:
                if step.is_done():
                    step.take_stock()
            if study.settings.slurm:
                submit(steps, report_step(study), study.settings.slurm)
                return StudyOutcome()
            outcomes = run_locally(steps, device_slots(study.settings.execution))
            unfinished = (Outcome.FAILED, Outcome.STOPPED)
            failed = {s.name: s.file("log") for s in steps if outcomes[s.name] in unfinished}
            if outcomes["plan"] is not Outcome.DONE or not finished_models(study):
                return StudyOutcome(failed=failed)
        outcome = report_study(study)
        return replace(outcome, failed=failed | outcome.failed)


def remaining_commands(study_file: str | Path) -> list[str]:
    """Return the shell commands that would finish the study. Nothing is run or written."""
    with open_study(study_file) as study:
        check_inputs(study)
        lines = [
            f"export {name}={shlex.quote(value)}"
            for name, value in sorted(study.environment.items())
        ]
        steps = [step for step in all_steps(study) if not step.is_done()]
        return lines + [shlex.join(step.command()) for step in (*steps, report_step(study))]
