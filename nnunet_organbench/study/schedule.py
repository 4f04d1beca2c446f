"""The commands that make up a study, in an order in which they can run."""

from typing import Any

from nnunet_organbench.datasets.totalsegmentator import MANIFEST
from nnunet_organbench.files import read_text
from nnunet_organbench.planning.overrides import CONFIGURATIONS
from nnunet_organbench.study.prediction import Prediction
from nnunet_organbench.study.steps import Conversion, Step, Training
from nnunet_organbench.study.study import Model, Study, preset_or_file


def study_steps(study: Study) -> list[Step]:
    """List every step but the report."""
    preparation = [*amos_steps(study), plan_step(study), *cohort_steps(study)]
    runs: list[Step] = []
    for model in study.models:
        runs += [training_step(study, model, fold) for fold in study.folds]
    if study.settings.external:
        runs += [prediction_step(study, model) for model in study.models]
    return preparation + runs


def amos_steps(study: Study) -> list[Step]:
    if not study.settings.amos:
        return []
    command = ("organbench", "convert", "amos", study.settings.amos, "-d", study.settings.dataset)
    step = Conversion(
        **_common(study, "convert-amos", *command),
        outputs=(study.raw / "dataset.json",),
        source=study.settings.amos,
        target=study.raw,
    )
    return [step]


def cohort_steps(study: Study) -> list[Step]:
    external = study.settings.external
    if not (external and external.totalsegmentator):
        return []
    command = ("organbench", "convert", "totalsegmentator", external.totalsegmentator, study.cohort)
    listed = external.case_list
    choice = (
        ("--case-list", listed) if listed else ("--cases", external.cases, "--seed", external.seed)
    )
    step = Conversion(
        **_common(study, "convert-totalsegmentator", *command, *choice),
        settings=listed and read_text(listed),
        outputs=(study.cohort / MANIFEST,),
        source=external.totalsegmentator,
        target=study.cohort,
    )
    return [step]


def plan_step(study: Study) -> Step:
    given, name = study.settings.overrides, study.overrides.name
    overrides = ("--overrides", preset_or_file(given, study.file)) if given else ()
    made = [f"{name}.json", *(f"{name}_{configuration}" for configuration in CONFIGURATIONS)]
    return Step(
        **_common(study, "plan", "organbench", "plan", "-d", study.dataset, *overrides),
        needs=tuple(step.name for step in amos_steps(study)),
        settings=study.overrides.as_json(),
        outputs=tuple(study.preprocessed / entry for entry in made),
    )


def training_step(study: Study, model: Model, fold: int) -> Training:
    execution = study.settings.execution
    gpus = execution.gpus_per_run if execution.device == "cuda" else 0
    command = (
        "nnUNetv2_train",
        study.dataset,
        model.configuration,
        fold,
        *_model_flags(study, model),
    )
    return Training(
        **_common(
            study,
            f"train-{model.name}-{fold}",
            *command,
            *(("-num_gpus", gpus) if gpus > 1 else ()),
        ),
        needs=("plan",),
        uses_device=True,
        gpus=gpus,
        fold_folder=model.fold_folder(fold),
        checkpoint=study.settings.checkpoint,
    )


def prediction_step(study: Study, model: Model) -> Prediction:
    images, predictions = study.external_folder("images"), study.predictions(model)
    on_gpu = study.settings.execution.device == "cuda"
    command = (
        *("organbench", "predict", "-i", images, "-o", predictions, "-d", study.dataset),
        *("-c", model.configuration, *_model_flags(study, model), "-f", *study.folds),
        *("-chk", f"checkpoint_{study.settings.checkpoint}.pth", "--continue_prediction"),
    )
    trainings = [training_step(study, model, fold) for fold in study.folds]
    return Prediction(
        **_common(study, f"predict-{model.name}", *command),
        needs=tuple(step.name for step in (*cohort_steps(study), *trainings)),
        uses_device=True,
        gpus=int(on_gpu),
        outputs=(predictions,),
        images=images,
        predictions=predictions,
        model=model.folder,
        folds=study.folds,
        checkpoint=study.settings.checkpoint,
    )


def report_step(study: Study) -> Step:
    return Step(**_common(study, "report", "organbench", "run", study.file, "--report-only"))


def _model_flags(study: Study, model: Model) -> tuple[str, ...]:
    device = study.settings.execution.device
    return ("-tr", model.trainer, "-p", study.overrides.name, "-device", device)


def _common(study: Study, name: str, *arguments: object) -> dict[str, Any]:
    return {
        "name": name,
        "arguments": tuple(map(str, arguments)),
        "folder": study.output / "steps",
        "environment": study.environment,
    }
