"""The commands that make up a study, in an order in which they can run."""

from pathlib import Path
from typing import Any

from nnunet_organbench.datasets.totalsegmentator import MANIFEST
from nnunet_organbench.files import digest, read_text
from nnunet_organbench.study.cohorts import Cohort
from nnunet_organbench.study.models import Kind, Model, Repeat
from nnunet_organbench.study.prediction import Prediction
from nnunet_organbench.study.settings import EXTERNAL
from nnunet_organbench.study.steps import Conversion, Planning, Step, StockTraining, Training
from nnunet_organbench.study.stock_prediction import PROGRAM, StockPrediction
from nnunet_organbench.study.study import Study, named_presets


def study_steps(study: Study) -> list[Step]:
    """List every step of the models. The ensembles' steps and the report follow these."""
    trainings = [step for model in study.models for step in training_steps(study, model)]
    predictions = [step for cohort in study.cohorts for step in prediction_steps(study, cohort)]
    return [*preparation_steps(study), *trainings, *predictions]


def preparation_steps(study: Study) -> list[Step]:
    """List the steps that convert and plan."""
    conversions = [step for cohort in study.cohorts for step in conversion_steps(study, cohort)]
    return [*amos_steps(study), plan_step(study), *conversions]


def amos_steps(study: Study) -> list[Step]:
    if not study.settings.amos:
        return []
    command = ("organbench", "convert", "amos", study.settings.amos, "-d", study.settings.dataset)
    modality = ("--modality", "mri") * (study.settings.modality == "mri")
    step = Conversion(
        **common(study, "convert-amos", *command, *modality),
        outputs=(study.raw / "dataset.json",),
        source=study.settings.amos,
        target=study.raw,
    )
    return [step]


def cohort_steps(study: Study, cohort: Cohort) -> list[Step]:
    """List what must be done before a cohort's images are there."""
    return conversion_steps(study, cohort) if cohort.external else [plan_step(study)]


def conversion_steps(study: Study, cohort: Cohort) -> list[Step]:
    external, target = cohort.external, cohort.converted
    if not (external and external.totalsegmentator and target):
        return []
    name = "convert-totalsegmentator" + f"-for-{cohort.name}" * (cohort.name != EXTERNAL)
    command = ("organbench", "convert", "totalsegmentator", external.totalsegmentator, target)
    listed = external.case_list
    choice = (
        ("--case-list", listed) if listed else ("--cases", external.cases, "--seed", external.seed)
    )
    step = Conversion(
        **common(study, name, *command, *choice),
        settings=listed and read_text(listed),
        outputs=(target / MANIFEST,),
        source=external.totalsegmentator,
        target=target,
    )
    return [step]


def plan_step(study: Study) -> Planning:
    given = study.settings
    options = {
        "--overrides": given.overrides and [given.overrides],
        "--seeds": given.seeds,
        "--holdout": given.holdout and [given.holdout],
        "--groups": given.groups and [given.groups],
        "--variants": named_presets(given),
    }
    flags = [word for flag, values in options.items() if values for word in (flag, *values)]
    trained = (model for model in study.models if model.kind is not Kind.BASELINE)
    settings = study.overrides.as_json()
    if given.groups and given.groups.is_file():
        settings |= {"groups": digest(given.groups.read_bytes())}
    return Planning(
        **common(study, "plan", "organbench", "plan", "-d", study.dataset, *flags),
        needs=tuple(step.name for step in amos_steps(study)),
        settings=settings,
        outputs=(study.plans_file, *(c.images for c in study.cohorts if not c.external)),
        plans_file=study.plans_file,
        configurations=frozenset(repeat.configuration for m in trained for repeat in m.repeats),
    )


def training_steps(study: Study, model: Model, repeat: Repeat | None = None) -> list[Training]:
    """List the folds of one repeat, or of them all. A baseline has none."""
    repeats = () if model.kind is Kind.BASELINE else [repeat] if repeat else model.repeats
    return [training_step(study, model, each, fold) for each in repeats for fold in study.folds]


def training_step(study: Study, model: Model, repeat: Repeat, fold: int) -> Training:
    execution = study.settings.execution
    gpus = execution.gpus_per_run if execution.device == "cuda" else 0
    command = (
        *("nnUNetv2_train", study.dataset, repeat.configuration, fold),
        *("-tr", repeat.trainer, "-p", repeat.plans, "-device", execution.device),
        *(("-num_gpus", gpus) if gpus > 1 else ()),
    )
    return (StockTraining if model.kind is Kind.STOCK else Training)(
        **common(study, f"train-{repeat.name}-{fold}", *command),
        needs=("plan",),
        uses_device=True,
        gpus=gpus,
        model=model.name,
        seed=repeat.seed,
        fold=fold,
        fold_folder=repeat.fold_folder(fold),
        checkpoint=study.settings.checkpoint,
    )


def finished(study: Study, model: Model, cohort: Cohort | None = None) -> list[Repeat]:
    """Return the repeats that have all the study's folds, and have predicted `cohort`."""
    trained = [
        repeat
        for repeat in model.repeats
        if all(step.is_done() for step in training_steps(study, model, repeat))
    ]
    if cohort is None:
        return trained
    if not all(step.is_done() for step in conversion_steps(study, cohort)):
        return []
    return [each for each in trained if prediction_step(study, model, each, cohort).is_done()]


def prediction_steps(study: Study, cohort: Cohort) -> list[Step]:
    """List every model's predictions of a cohort."""
    return [prediction_step(study, m, repeat, cohort) for m in study.models for repeat in m.repeats]


def prediction_step(study: Study, model: Model, repeat: Repeat, cohort: Cohort) -> Step:
    name, predictions = cohort.step_name(repeat.name), cohort.predictions(repeat.name)
    device, checkpoint = study.settings.execution.device, study.settings.checkpoint
    flags = ("-device", device, "-f", *study.folds, "-chk", f"checkpoint_{checkpoint}.pth")
    needed = (*cohort_steps(study, cohort), *training_steps(study, model, repeat))
    fields: dict[str, Any] = {
        "needs": tuple(step.name for step in needed),
        "uses_device": True,
        "gpus": int(device == "cuda"),
        "outputs": (predictions,),
        "model": model.name,
        "seed": repeat.seed,
        "cohort": cohort.name,
        "images": cohort.images,
        "predictions": predictions,
        "model_folder": repeat.folder,
    }
    if not model.needs_stock_predictor:
        command: tuple[object, ...] = (
            *("organbench", "predict", "-i", cohort.images, "-o", predictions, "-m", repeat.folder),
            *(
                *flags,
                "--continue_prediction",
                *["--skip_input_checks"] * cohort.skips_input_checks,
            ),
        )
        fields |= common(study, name, *command)
        return Prediction(**fields, folds=study.folds, checkpoint=checkpoint)

    scratch = study.output / "steps" / f"{name}.scratch"
    command = (PROGRAM, "-i", scratch / "images", *flags)
    last: tuple[object, ...] = ("-m", repeat.folder, "-o", predictions)
    if model.first_stage:
        first = (*command, "-m", model.first_stage, "-o", scratch / "first-stage")
        fields["first_stage"] = tuple(map(str, first))
        last += ("-prev_stage_predictions", scratch / "first-stage")
    fields |= common(study, name, *command, *last)
    return StockPrediction(**fields, scratch=scratch, weights=checkpoints(study, model, repeat))


def checkpoints(study: Study, model: Model, repeat: Repeat) -> tuple[Path, ...]:
    """List the files of weights that a repeat predicts with."""
    name = f"checkpoint_{study.settings.checkpoint}.pth"
    stages = filter(None, (model.first_stage, repeat.folder))
    return tuple(stage / f"fold_{fold}" / name for stage in stages for fold in study.folds)


def report_step(study: Study) -> Step:
    return Step(**common(study, "report", "organbench", "run", study.file, "--report-only"))


def common(study: Study, name: str, *arguments: object) -> dict[str, Any]:
    """Return what every step of this study is given."""
    return {
        "name": name,
        "arguments": tuple(map(str, arguments)),
        "folder": study.output / "steps",
        "environment": study.environment,
    }
