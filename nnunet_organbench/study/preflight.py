"""Finds at the start the faults that would otherwise end a study after weeks of training."""

from nnunet_organbench.analysis.writing import check_options
from nnunet_organbench.datasets.amos import find_cases
from nnunet_organbench.datasets.images import list_images
from nnunet_organbench.datasets.totalsegmentator import find_subjects
from nnunet_organbench.errors import InputError
from nnunet_organbench.io.discovery.paths import find_reference
from nnunet_organbench.io.labels import load_label_set
from nnunet_organbench.planning.folds import require_same_splits
from nnunet_organbench.planning.json_files import read_description
from nnunet_organbench.scoring.tolerances import load_tolerances
from nnunet_organbench.study.report import CROSS_VALIDATION, EXTERNAL
from nnunet_organbench.study.schedule import (
    amos_steps,
    cohort_steps,
    plan_step,
    prediction_step,
    study_steps,
)
from nnunet_organbench.study.study import Study
from nnunet_organbench.wording import listing

_AMOS = {"file_ending": ".nii.gz", "channel_names": {"0": "CT"}}


def check_inputs(study: Study) -> None:
    """Raise `InputError` for a missing source, or a setting that scoring would refuse."""
    settings = study.settings
    if settings.amos and not amos_steps(study)[0].is_done():
        find_cases(settings.amos)
    if plan_step(study).is_done() and study.raw_has_changed():
        raise InputError(
            f"{study.raw} has changed since it was planned, so the models would learn from and be "
            "scored on the old files. Restore it. Or, to start again, give the plans another name "
            f"in the overrides, or delete {study.preprocessed} and the models' folders."
        )
    if plan_step(study).is_done():
        require_same_splits(study.raw, study.preprocessed)
    refuse_edited_maps(study)
    described = (folder / "dataset.json" for folder in (study.raw, study.preprocessed))
    path = next((path for path in described if path.is_file()), None)
    if path is None and not settings.amos:
        raise InputError(f"{study.raw} has no dataset.json. Add one, in nnU-Net's format.")
    load_tolerances(study.tolerance).check_names(load_label_set(path or "amos").organs)
    cases = _external_cases(study, _AMOS | read_description(path) if path else _AMOS)
    table = settings.external.case_table if settings.external else None
    check_options(
        study.output,
        models=[model.label for model in study.models],
        cases=cases,
        cohorts=(CROSS_VALIDATION, EXTERNAL),
        case_table=table,
        costs=settings.scoring.costs,
        margin=settings.scoring.margin,
    )


def refuse_edited_maps(study: Study) -> None:
    """Raise `InputError` for a corrected map, which would be scored as the model's own."""
    if edited := [path for step in study_steps(study) for path in step.edited()]:
        raise InputError(
            f"{listing(edited)} changed after the prediction, and cannot be scored as the model's. "
            "Move those files away, and run the study to predict them again."
        )


def _external_cases(study: Study, description: dict) -> list[str] | None:
    external = study.settings.external
    if external is None:
        return None
    ending, channels = description["file_ending"], len(description["channel_names"])
    if external.totalsegmentator:
        if (ending, channels) != (".nii.gz", 1):
            raise InputError(
                f"{study.file}: TotalSegmentator has one channel in .nii.gz files, and "
                f"{study.dataset} has {channels} in {ending} files. Use another external set."
            )
        if not cohort_steps(study)[0].is_done():
            find_subjects(external.totalsegmentator, external.cases, external.case_list)
        return None
    load_label_set(study.external_labels or "amos")
    listed = list_images(study.external_folder("images"), ending)
    predicted = all(prediction_step(study, model).is_done() for model in study.models)
    listed.require_sound(channels, other_formats=predicted)
    labels = find_reference(study.external_folder("labels")).cases
    if unpaired := sorted(listed.cases.keys() ^ labels.keys()):
        raise InputError(
            f"{external.images} and {external.labels} do not both have {listing(unpaired)}. "
            "Give each external case its image and its labels."
        )
    return [*labels]
