"""Scores what a study has finished, and writes one report over both cohorts."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from nnunet_organbench.analysis.evaluate import CACHE
from nnunet_organbench.analysis.writing import Results, write_cohorts
from nnunet_organbench.datasets.totalsegmentator import MANIFEST
from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_json
from nnunet_organbench.planning.overrides import stored_overrides
from nnunet_organbench.scoring.folders import score_folders
from nnunet_organbench.scoring.scores import Scores
from nnunet_organbench.stats.cohorts import BY_PROTOCOL
from nnunet_organbench.study.fairness import unfair_differences
from nnunet_organbench.study.schedule import (
    cohort_steps,
    prediction_step,
    report_step,
    training_step,
)
from nnunet_organbench.study.study import Model, Study
from nnunet_organbench.training.record import read_record
from nnunet_organbench.wording import count, listing

CROSS_VALIDATION, EXTERNAL = "cross-validation", "external"


def finished_models(study: Study) -> list[Model]:
    """Return the models that have all the study's folds."""
    return [
        model
        for model in study.models
        if all(training_step(study, model, fold).is_done() for fold in study.folds)
    ]


def report_study(study: Study) -> dict[str, Results]:
    """Write the tables of each cohort and the report. A model that is not ready is named."""
    trained = finished_models(study)
    if not trained:
        raise InputError(
            f"No model has finished all its folds. See: organbench status {study.file}"
        )
    external = study.settings.external and all(step.is_done() for step in cohort_steps(study))
    predicted = [model for model in trained if external and prediction_step(study, model).is_done()]
    findings = [*filter(None, [study.settings.note]), *unfair_differences(trained, study.folds)]
    findings += _left_out(study.models, trained, "Training has not finished, so the report")
    if study.raw_has_changed():
        findings.append(
            f"The raw files of {study.dataset} have changed since they were planned. The models "
            "learnt from, and are scored on, the earlier ones."
        )
    if study.settings.external:
        findings += _left_out(
            trained, predicted, "Prediction has not finished, so the external set"
        )
    labels = {model.name: model.label for model in trained}

    with FileLock(study.output / "steps" / "writing.lock"):
        cohorts = {CROSS_VALIDATION: _cross_validation(study, trained)}
        if predicted:
            cohorts[EXTERNAL] = _external(study, predicted)
        results = write_cohorts(
            {name: replace(s, findings=(*findings, *s.findings)) for name, s in cohorts.items()},
            study.output,
            reference_model=labels.get(study.settings.scoring.reference_model or ""),
            case_table=_subgroups(study) if predicted else None,
            costs=study.settings.scoring.costs or _costs(trained, study.folds[0]),
            margin=study.settings.scoring.margin,
        )
        report_step(study).after()
    return dict(results)


def _cross_validation(study: Study, models: Sequence[Model]) -> Scores:
    scores = score_folders(
        study.preprocessed / "gt_segmentations",
        {model.label: model.folder for model in models},
        **_scoring(study, CROSS_VALIDATION),
        folds=study.folds,
        images=_if_there(study.raw / "imagesTr"),
    )
    recipe = stored_overrides(read_json(models[0].folder / "plans.json")).recipe
    note = (
        f"The recipe: {count(recipe.epochs, 'epoch')} of "
        f"{count(recipe.iterations_per_epoch, 'iteration')} at batch size {recipe.batch_size}, "
        f"{recipe.precision} precision, on {study.dataset}."
    )
    return replace(scores, notes=(note, *scores.notes))


def _external(study: Study, models: Sequence[Model]) -> Scores:
    scores = score_folders(
        study.external_folder("labels"),
        {model.label: study.predictions(model) for model in models},
        **_scoring(study, EXTERNAL),
        reference_labels=study.external_labels,
        spurious="exclude",
        images=study.external_folder("images"),
    )
    notes = [
        f"Each model is the frozen ensemble of the {study.settings.checkpoint} checkpoints of "
        f"fold{'s' * (len(study.folds) > 1)} {listing(study.folds, len(study.folds))}."
    ]
    if cohort_steps(study):
        notes.append(
            f"The cases are from TotalSegmentator (Wasserthal et al. 2023), and listed in "
            f"{study.cohort.name}/{MANIFEST}. A kidney includes its cysts. TotalSegmentator has no "
            "uterus, so prostate_uterus is the prostate only, and is not labelled at all in v1."
        )
    settings = {**scores.settings, BY_PROTOCOL: ["spurious"]}
    return replace(scores, settings=settings, notes=(*notes, *scores.notes))


def _scoring(study: Study, cohort: str) -> dict[str, Any]:
    return {
        "labels": study.preprocessed / "dataset.json",
        "convention": study.settings.scoring.convention,
        "missed": study.settings.scoring.missed,
        "tolerance": study.tolerance,
        "cache": study.output / CACHE / cohort,
    }


def _subgroups(study: Study) -> Path | None:
    given = study.settings.external and study.settings.external.case_table
    return given or _if_there(study.cohort / MANIFEST)


def _costs(models: Sequence[Model], fold: int) -> pd.DataFrame | None:
    records = {model.label: read_record(model.fold_folder(fold)) for model in models}
    rows = [{"model": label, "parameters": r.parameters} for label, r in records.items() if r]
    return pd.DataFrame(rows) if rows else None


def _left_out(wanted: Sequence[Model], present: Sequence[Model], cause: str) -> list[str]:
    missing = [model.label for model in wanted if model not in present]
    return [f"{cause} leaves out {listing(missing, len(missing))}."] if missing else []


def _if_there(path: Path) -> Path | None:
    return path if path.exists() else None
