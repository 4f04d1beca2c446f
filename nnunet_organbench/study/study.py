"""A study file, checked and resolved into models, folds and folders."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from nnunet_organbench.datasets.amos import amos_name
from nnunet_organbench.errors import InputError, unknown_choice
from nnunet_organbench.files import user_path, write_json
from nnunet_organbench.networks.table import ARCHITECTURES
from nnunet_organbench.planning.architectures import check_networks, find_architecture
from nnunet_organbench.planning.folds import fold_count
from nnunet_organbench.planning.json_files import read_plans
from nnunet_organbench.planning.overrides import (
    CONFIGURATIONS,
    PLANS_KEY,
    Overrides,
    read_overrides,
)
from nnunet_organbench.planning.raw import read_raw_dataset
from nnunet_organbench.processes import environment
from nnunet_organbench.settings import check_settings, read_toml
from nnunet_organbench.study.settings import StudyFile
from nnunet_organbench.workspace import (
    dataset_name,
    nnunet_folder,
    require_folders,
    require_supported_nnunet,
)

_TRAINERS = "nnUNet_extTrainer"


@dataclass(frozen=True)
class Model:
    """One row of the study: `name` as the study file has it, `label` as the report shows it."""

    name: str
    label: str
    trainer: str
    configuration: str
    folder: Path

    def fold_folder(self, fold: int) -> Path:
        return self.folder / f"fold_{fold}"


@dataclass(frozen=True)
class Study:
    """Everything that the steps, the status and the report need to agree on."""

    file: Path
    settings: StudyFile
    environment: Mapping[str, str]
    dataset: str
    overrides: Overrides
    models: tuple[Model, ...]
    folds: tuple[int, ...]
    raw: Path
    preprocessed: Path

    @property
    def output(self) -> Path:
        return self.settings.output or self.file.with_name(f"{self.file.stem}-results")

    @property
    def cohort(self) -> Path:
        """Where TotalSegmentator is converted to."""
        return self.output / "totalsegmentator"

    def external_folder(self, kind: str) -> Path:
        """Return the external set's `images` or `labels`."""
        return getattr(self.settings.external, kind) or self.cohort / kind

    @property
    def external_labels(self) -> str | Path | None:
        """The external reference's label set, or None if it has the training set's ids."""
        if self.settings.external and (given := self.settings.external.label_set):
            return preset_or_file(given, self.file)
        beside = self.external_folder("labels") / "dataset.json"
        return beside if beside.is_file() else None

    @property
    def tolerance(self) -> float | str:
        given = self.settings.scoring.tolerance
        return preset_or_file(given, self.file) if isinstance(given, str) else given

    @property
    def plans_file(self) -> Path:
        return self.preprocessed / f"{self.overrides.name}.json"

    def raw_has_changed(self) -> bool:
        """Tell whether the raw files differ from those planned. They may have been archived."""
        if not (planned := (read_plans(self.plans_file) or {}).get(PLANS_KEY)):
            return False
        try:
            digests = read_raw_dataset(self.dataset).digests
        except InputError:
            return any(self.raw.glob("imagesTr/[!.]*"))
        return any(planned.get(key, now) != now for key, now in digests.items())

    def take_stock(self) -> None:
        """Note the unchanged raw files' checksums, which the plans of 0.2.0 lack."""
        plans = read_plans(self.plans_file)
        with suppress(InputError):  # they have been archived
            raw = read_raw_dataset(self.dataset)
            if plans and plans.get(PLANS_KEY, {}).get("data") == raw.digests["data"]:
                raw.checksums.save()
                if "content" not in plans[PLANS_KEY]:
                    write_json(self.plans_file, plans | {PLANS_KEY: plans[PLANS_KEY] | raw.digests})

    def predictions(self, model: Model) -> Path:
        return self.output / "predictions" / model.name


def preset_or_file(name: str, study_file: Path) -> str:
    """Leave a preset's bare name alone, and place a file's path beside the study file."""
    is_file = Path(name).suffix.lower() in (".toml", ".json")
    return str(study_file.parent / user_path(name)) if is_file else name


@contextmanager
def open_study(file: str | Path) -> Iterator[Study]:
    """Read a study file, and put its folders in nnU-Net's variables while the block runs."""
    require_supported_nnunet()
    file = user_path(file).absolute()
    settings = check_settings(StudyFile, read_toml(file), file, context={"folder": file.parent})
    variables = {f"nnUNet_{kind}": str(path) for kind, path in settings.paths if path}
    if settings.trainers:
        folders = (str(settings.trainers), *filter(None, [os.environ.get(_TRAINERS)]))
        variables[_TRAINERS] = os.pathsep.join(folders)
    with environment(variables):
        yield _resolve(file, settings)


def _resolve(file: Path, settings: StudyFile) -> Study:
    require_folders(otherwise=f"Name them under [paths] in {file}, or in the environment. ")
    if settings.trainers and not settings.trainers.is_dir():
        raise InputError(f"{file}: trainers: {settings.trainers} is not a folder. Check the path.")
    dataset = amos_name(settings.dataset) if settings.amos else dataset_name(settings.dataset)
    overrides, source = read_overrides(
        settings.overrides and preset_or_file(settings.overrides, file)
    )
    check_networks(overrides, source)
    results = nnunet_folder("results") / dataset
    try:
        models = [
            _model(name, results, overrides.name) for name in settings.models or ARCHITECTURES
        ]
    except InputError as error:
        raise InputError(f"{file}: models: {error}") from error
    for values in ([model.folder.name for model in models], [model.label for model in models]):
        if twice := [value for value, count in Counter(values).items() if count > 1]:
            raise InputError(f"{file}: models: {twice[0]} comes twice. Remove or relabel one.")

    raw, preprocessed = nnunet_folder("raw") / dataset, nnunet_folder("preprocessed") / dataset
    count = fold_count(raw, preprocessed, overrides.folds)
    folds = tuple(sorted(set(settings.folds or range(count))))
    if folds[-1] >= count:
        raise InputError(
            f"{file}: folds: there is no fold {folds[-1]}. Choose from 0 to {count - 1}."
        )
    names = [model.name for model in models]
    if (reference := settings.scoring.reference_model) not in (None, *names):
        raise InputError(
            f"{file}: reference_model: {unknown_choice('model', str(reference), names)}"
        )
    variables = {name: value for name, value in os.environ.items() if name.startswith("nnUNet_")}
    return Study(
        file, settings, variables, dataset, overrides, tuple(models), folds, raw, preprocessed
    )


def _model(name: str, results: Path, plans: str) -> Model:
    network, _, configuration = name.partition("@")
    trainer, architecture = find_architecture(network)
    label = architecture.label
    if configuration:
        label += f" ({configuration})"
    configuration = configuration or architecture.configuration
    if configuration not in CONFIGURATIONS:
        raise InputError(unknown_choice("configuration", configuration, CONFIGURATIONS))
    return Model(
        name, label, trainer, configuration, results / f"{trainer}__{plans}__{configuration}"
    )
