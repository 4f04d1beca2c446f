"""Scores what a study has finished, and writes one report over all its cohorts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd
from filelock import FileLock

from nnunet_organbench.analysis.writing import REPORT, Results, write_cohorts
from nnunet_organbench.errors import InputError
from nnunet_organbench.files import write_text
from nnunet_organbench.scoring.scores import Scores
from nnunet_organbench.study import remarks
from nnunet_organbench.study.baselines import check_earlier_model
from nnunet_organbench.study.cohorts import Cohort
from nnunet_organbench.study.combining.hooks import annotate, combined_rows
from nnunet_organbench.study.curves import learning_curves
from nnunet_organbench.study.models import Model, Repeat
from nnunet_organbench.study.schedule import finished, report_step
from nnunet_organbench.study.scoring import score_cohort
from nnunet_organbench.study.settings import CROSS_VALIDATION
from nnunet_organbench.study.study import Study
from nnunet_organbench.training.runs import read_run


@dataclass(frozen=True)
class StudyOutcome:
    """Each cohort's tables, the report, and the log of each step that did not finish.

    All are empty for a study that was handed to Slurm.
    """

    results: dict[str, Results] = field(default_factory=dict)
    report: Path | None = None
    failed: dict[str, Path] = field(default_factory=dict)


def finished_models(study: Study, cohort: Cohort | None = None) -> list[Model]:
    """Return the models with only those repeats that are trained, and have predicted `cohort`."""
    found = (replace(m, repeats=(*finished(study, m, cohort),)) for m in study.models)
    return [model for model in found if model.repeats]


def report_study(study: Study) -> StudyOutcome:
    """Write each cohort's tables and the report. It names whatever is not ready, or is faulty."""
    faults: dict[str, str] = {}
    trained = finished_models(study)
    findings = remarks.study_findings(study, trained)
    for model in trained.copy():
        try:
            check_earlier_model(study, model, *study.planned_division())
        except InputError as error:
            faults[f"check-{model.name}"] = f"The report leaves out {error}"
            trained.remove(model)
    if not trained:
        unfinished = f"No model has finished all its folds. See: organbench status {study.file}"
        raise InputError("\n".join(faults.values()) or unfinished)
    ready = replace(study, models=tuple(trained))
    unfair, departures = remarks.fairness(ready)

    with FileLock(study.output / "steps" / "writing.lock"):
        cohorts = {}
        for cohort in (None, *study.cohorts):
            name = cohort.name if cohort else CROSS_VALIDATION
            models = finished_models(ready, cohort) if cohort else trained
            cause = f"Prediction has not finished, so the cohort {name}"
            findings += remarks.left_out(trained, models, cause)
            try:
                if models:
                    cohorts[name] = _score(study, cohort, models)
            except InputError as error:
                faults[f"score-{name}"] = f"The cohort {name} could not be scored: {error}"
        if not cohorts:
            raise InputError("\n".join(faults.values()))
        findings += [*unfair, *(_first_lines(fault) for fault in faults.values())]
        labels = {model.name: model.label for model in trained}
        tables = {c.name: c.case_table for c in study.cohorts if c.case_table and c.name in cohorts}
        results = write_cohorts(
            {name: replace(s, findings=(*findings, *s.findings)) for name, s in cohorts.items()},
            study.output,
            reference_model=labels.get(study.settings.scoring.reference_model or ""),
            case_table=tables or None,
            costs=study.settings.scoring.costs or _costs(trained, study.folds[0]),
            margin=study.settings.scoring.margin,
            training=learning_curves(ready),
            departures=departures,
        )
        report_step(study).after()
    return StudyOutcome(dict(results), study.output / REPORT, _logs(study, faults))


def _score(study: Study, cohort: Cohort | None, models: Sequence[Model]) -> Scores:
    def folder(repeat: Repeat) -> Path:
        return cohort.predictions(repeat.name) if cohort else repeat.folder

    rows = {model.label: {r.seed: folder(r) for r in model.repeats} for model in models}
    scores = score_cohort(study, cohort, rows | combined_rows(study, cohort))
    scores = annotate(study, cohort, scores)
    return replace(scores, notes=(*remarks.cohort_notes(study, cohort, models), *scores.notes))


def _costs(models: Sequence[Model], fold: int) -> pd.DataFrame | None:
    runs = {model.label: read_run(model.repeats[0].fold_folder(fold)) for model in models}
    rows = [{"model": m, "parameters": r.parameters} for m, r in runs.items() if r and r.parameters]
    return pd.DataFrame(rows) if rows else None


def _first_lines(fault: str) -> str:
    """Shorten an error that names every faulty file. Its log has them all."""
    lines = fault.splitlines()
    return " ".join(lines[:2]) + " The logs in steps/ have the rest." * (len(lines) > 2)


def _logs(study: Study, faults: Mapping[str, str]) -> dict[str, Path]:
    logs = {name: study.output / "steps" / f"{name}.log" for name in faults}
    for name, log in logs.items():
        write_text(log, f"error: {faults[name]}\n")
    return logs
