"""Finds at the start the faults that would otherwise end a study after weeks of training."""

from nnunet_organbench.analysis.writing import check_options
from nnunet_organbench.datasets.amos import find_cases
from nnunet_organbench.errors import InputError
from nnunet_organbench.io.faults import Faults
from nnunet_organbench.io.labels import load_label_set
from nnunet_organbench.planning.json_files import read_description
from nnunet_organbench.scoring.tolerances import load_tolerances
from nnunet_organbench.study.agenda import all_steps
from nnunet_organbench.study.baselines import check_checkpoints, check_earlier_model
from nnunet_organbench.study.combining.hooks import check_combinations
from nnunet_organbench.study.models import Kind
from nnunet_organbench.study.rehearsal import check_external
from nnunet_organbench.study.schedule import amos_steps
from nnunet_organbench.study.settings import CROSS_VALIDATION
from nnunet_organbench.study.study import Study
from nnunet_organbench.wording import listing


def check_inputs(study: Study) -> None:
    """Raise `InputError` for a missing source, or anything that a later step would refuse."""
    settings, path = study.settings, study.description_file
    if settings.amos and not amos_steps(study)[0].is_done():
        find_cases(settings.amos, settings.modality)
    if path is None and not settings.amos:
        raise InputError(f"{study.raw} has no dataset.json. Add one, in nnU-Net's format.")
    if settings.groups and not settings.groups.is_file():
        raise InputError(f"{study.file}: groups: {settings.groups} is not a file. Check the path.")
    check_combinations(study)
    refuse_edited_maps(study)
    organs = load_label_set(path or "amos").organs
    load_tolerances(settings.scoring.tolerance).check_names(organs)
    if study.raw_has_changed():
        raise InputError(
            f"{study.raw} has changed since it was planned, so the models would learn from and be "
            "scored on the old files. Restore it. Or, to start again, give the plans another name "
            f"in the overrides, or delete {study.preprocessed} and the models' folders."
        )
    is_converted = all(step.is_done() for step in amos_steps(study))
    splits, held_out = study.checked_division() if is_converted else (None, [])

    faults, cases = Faults(), {}
    for model in study.models:
        with faults.noting():
            check_earlier_model(study, model, splits, held_out)
            if model.kind is Kind.BASELINE:
                check_checkpoints(study, model)
    amos = {"file_ending": ".nii.gz", "channel_names": {"0": settings.modality}}
    description = amos | read_description(path) if path else amos
    for cohort in (cohort for cohort in study.cohorts if cohort.external):
        with faults.noting():
            cases[cohort.name] = check_external(study, cohort, description, held_out)
    faults.raise_any()
    for cohort in study.cohorts:
        check_options(None, cases=cases.get(cohort.name), case_table=cohort.case_table)
    check_options(
        study.output,
        models=[model.label for model in study.models],
        cohorts=(CROSS_VALIDATION, *(cohort.name for cohort in study.cohorts)),
        costs=settings.scoring.costs,
        margin=settings.scoring.margin,
    )


def refuse_edited_maps(study: Study) -> None:
    """Raise `InputError` for a corrected map, which would be scored as the model's own."""
    if edited := [path for step in all_steps(study) for path in step.edited()]:
        raise InputError(
            f"{listing(edited)} changed after the prediction, and cannot be scored as the model's. "
            "Move those files away, and run the study to predict them again."
        )
