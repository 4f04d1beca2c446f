"""What a study's report says about how its models were trained and its cohorts made."""

from collections.abc import Iterator, Sequence

from nnunet_organbench.datasets.totalsegmentator import MANIFEST
from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_json
from nnunet_organbench.planning.overrides import stored_overrides
from nnunet_organbench.study.cohorts import Cohort
from nnunet_organbench.study.models import Kind, Model
from nnunet_organbench.study.schedule import training_steps
from nnunet_organbench.study.study import Study
from nnunet_organbench.training.fairness import compare_runs
from nnunet_organbench.training.record import validated_checkpoint
from nnunet_organbench.wording import count, listing


def study_findings(study: Study, trained: Sequence[Model]) -> list[str]:
    """Return the sentences that open every cohort's part of the report."""
    findings = [*filter(None, [study.settings.note])]
    findings += left_out(study.models, trained, "Training has not finished, so the report")
    if study.raw_has_changed():
        findings.append(
            f"The raw files of {study.dataset} have changed since they were planned. The models "
            "learnt from, and are scored on, the earlier ones."
        )
    else:
        try:
            study.checked_division()
        except InputError as error:
            findings.append(f"The folds are not sound. {error}")
    return findings


def left_out(wanted: Sequence[Model], present: Sequence[Model], cause: str) -> list[str]:
    """Name the models, and the single seeds, that are not `present`."""
    seeds = {model.name: {repeat.seed for repeat in model.repeats} for model in present}
    missing = []
    for model in wanted:
        if model.name not in seeds:
            missing.append(model.label)
        else:
            lacking = (r.seed for r in model.repeats if r.seed not in seeds[model.name])
            missing += [f"seed {seed} of {model.label}" for seed in lacking]
    return [f"{cause} leaves out {listing(missing, len(missing))}."] if missing else []


def fairness(study: Study) -> tuple[list[str], dict[str, str]]:
    """Return what differs between runs that should be alike, and each declared departure."""
    folders = {
        model.label: [repeat.fold_folder(fold) for repeat in model.repeats for fold in study.folds]
        for model in study.models
    }
    found = compare_runs(
        folders, declared=[m.label for m in study.models if m.kind is not Kind.OURS]
    )
    departures = {  # The report begins each of them with the model's name, and that it departs.
        label: sentence.removeprefix(f"{label} departs from the shared recipe: ")
        for label, sentence in found.departures.items()
    }
    return [*found.findings, *_other_checkpoints(study)], departures


def cohort_notes(study: Study, cohort: Cohort | None, models: Sequence[Model]) -> Iterator[str]:
    """Yield the facts that a reader of a test cohort, or with None of the folds, needs."""
    if cohort is None:
        yield from _training_notes(study, models)
        return
    yield (
        f"Each model is the frozen ensemble of the {study.settings.checkpoint} checkpoints of "
        f"fold{'s' * (len(study.folds) > 1)} {listing(study.folds, len(study.folds))}."
    )
    if cohort.external is None:
        yield (
            f"These cases of {study.dataset} were set aside before planning. They are in no fold, "
            "and had no part in the plans."
        )
    if cohort.converted:
        yield (
            "The cases are from TotalSegmentator (Wasserthal et al. 2023), and listed in "
            f"{(cohort.converted / MANIFEST).relative_to(study.output)}. A kidney includes its "
            "cysts. TotalSegmentator has no uterus, so prostate_uterus is the prostate only, and "
            "is not labelled at all in v1."
        )


def _training_notes(study: Study, models: Sequence[Model]) -> Iterator[str]:
    for model in [model for model in models if model.kind is Kind.OURS][:1]:
        recipe = stored_overrides(read_json(model.repeats[0].folder / "plans.json")).recipe
        yield (
            f"The recipe: {count(recipe.epochs, 'epoch')} of "
            f"{count(recipe.iterations_per_epoch, 'iteration')} at batch size {recipe.batch_size}, "
            f"{recipe.precision} precision, on {study.dataset}."
        )
    if study.overrides.seeds and (stock := [m.label for m in models if m.kind is Kind.STOCK]):
        yield f"nnU-Net's own trainers take no seed. The repeats of {listing(stock)} are random."
    if unknown := [model.label for model in models if None in _validated_with(study, model)]:
        yield (
            f"{listing(unknown)}: nnU-Net does not record which checkpoint made the validation "
            "maps. It uses the final one, unless it was given --val_best."
        )


def _other_checkpoints(study: Study) -> Iterator[str]:
    wanted = study.settings.checkpoint
    others = [
        model.label
        for model in study.models
        if {used or "final" for used in _validated_with(study, model)} != {wanted}
    ]
    if others and len(others) < len(study.models):
        yield (
            f"Not a fair comparison on the folds: the study scores the {wanted} checkpoint, and "
            f"nothing shows that it made the validation maps of {listing(others)}. The best "
            "checkpoint is chosen on the fold that it is scored on, which raises its scores."
        )


def _validated_with(study: Study, model: Model) -> set[str | None]:
    if model.kind is Kind.BASELINE:
        return {validated_checkpoint(model.repeats[0].fold_folder(fold)) for fold in study.folds}
    return {step.validated_with() for step in training_steps(study, model)}
