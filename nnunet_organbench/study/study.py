"""A study file, checked and resolved into models, folds, cohorts and folders."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from nnunet_organbench.datasets.amos import amos_name, find_cases
from nnunet_organbench.errors import InputError, unknown_choice
from nnunet_organbench.files import user_path, write_json
from nnunet_organbench.io.nnunet import SPLITS, Split, read_splits
from nnunet_organbench.networks.table import ARCHITECTURES
from nnunet_organbench.planning.architectures import check_networks
from nnunet_organbench.planning.existing import settled_overrides
from nnunet_organbench.planning.folds import divide, fold_count
from nnunet_organbench.planning.json_files import read_plans
from nnunet_organbench.planning.overrides import PLANS_KEY, Overrides
from nnunet_organbench.planning.raw import Case, read_raw_dataset
from nnunet_organbench.planning.scans import raw_scans
from nnunet_organbench.planning.variants import preset_variants
from nnunet_organbench.processes import environment
from nnunet_organbench.settings import check_settings, read_toml
from nnunet_organbench.study.cohorts import Cohort
from nnunet_organbench.study.models import Model, baseline, trained_model
from nnunet_organbench.study.settings import StudyFile
from nnunet_organbench.workspace import (
    dataset_name,
    nnunet_folder,
    require_folders,
    require_supported_nnunet,
)

_TRAINERS = "nnUNet_extTrainer"


@dataclass(frozen=True)
class Study:
    """Everything that the steps, the status and the report need to agree on.

    Attributes:
        overrides: With the study's seeds, holdout and preset variants added.
        models: Those of `models`, and then the baselines.
    """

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
    def cohorts(self) -> tuple[Cohort, ...]:
        """The test cohorts: the held-out cases, and then the external sets."""
        own = [Cohort.held_out(self.preprocessed, self.output)] if self.overrides.holdout else []
        return (*own, *(Cohort.from_table(table, self.output) for table in self.settings.external))

    @property
    def plans(self) -> str:
        """The plans' name."""
        return self.overrides.name

    @property
    def plans_file(self) -> Path:
        return self.preprocessed / f"{self.plans}.json"

    @property
    def description_file(self) -> Path | None:
        """The data set's `dataset.json`. AMOS has none until it is converted."""
        files = (folder / "dataset.json" for folder in (self.raw, self.preprocessed))
        return next(filter(Path.is_file, files), None)

    def unconverted_cases(self) -> dict[str, Case] | None:
        """Return the cases in the AMOS download, while they are not yet a data set."""
        if not self.settings.amos or self.description_file:
            return None
        cases = find_cases(self.settings.amos, self.settings.modality)
        return {name: Case((image,), label) for name, (image, label) in cases.items()}

    def planned_division(self) -> tuple[list[Split], list[str]]:
        """Return the folds and the held-out cases of a study that has been planned."""
        ours = (read_plans(self.plans_file) or {}).get(PLANS_KEY, {})
        return read_splits(self.preprocessed / SPLITS), ours.get("held_out", [])

    def checked_division(self) -> tuple[list[Split], list[str]]:
        """Return the folds and the held-out cases that the study has, or that planning will give.

        Raises:
            InputError: If a scan or a patient is on both sides of a fold or of the holdout.
        """
        try:
            raw = read_raw_dataset(self.dataset)
        except InputError:
            if PLANS_KEY not in (read_plans(self.plans_file) or {}):
                raise
            return self.planned_division()  # the raw files have been archived
        division = divide(raw, self.preprocessed, self.overrides, self.settings.groups)
        return division.splits, division.held_out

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
        """Note the unchanged raw files' checksums and voxels, which earlier releases did not."""
        plans = read_plans(self.plans_file)
        with suppress(InputError):  # they have been archived
            raw = read_raw_dataset(self.dataset)
            if plans and plans.get(PLANS_KEY, {}).get("data") == raw.digests["data"]:
                raw.checksums.save()
                raw_scans(raw, save=True)
                if "content" not in plans[PLANS_KEY]:
                    write_json(self.plans_file, plans | {PLANS_KEY: plans[PLANS_KEY] | raw.digests})


def named_presets(settings: StudyFile) -> list[str]:
    """List the preset variants among the study's models."""
    return [name for name in settings.models or () if name in preset_variants()]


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
    given = settings.dataset
    dataset = amos_name(given, settings.modality) if settings.amos else dataset_name(given)
    raw, preprocessed = nnunet_folder("raw") / dataset, nnunet_folder("preprocessed") / dataset
    overrides, source = settled_overrides(
        settings.overrides,
        preprocessed,
        seeds=settings.seeds,
        holdout=settings.holdout,
        variants=named_presets(settings),
    )
    check_networks(overrides, source)
    results = nnunet_folder("results") / dataset
    names = ARCHITECTURES if settings.models is None else settings.models
    try:
        models = [trained_model(name, results, overrides) for name in names]
        models += [baseline(name, folder) for name, folder in settings.baselines.items()]
        _require_distinct(models)
    except InputError as error:
        raise InputError(f"{file}: models: {error}") from error

    count = fold_count(raw, preprocessed, overrides.folds)
    folds = tuple(sorted(set(settings.folds or range(count))))
    if folds[-1] >= count:
        raise InputError(
            f"{file}: folds: there is no fold {folds[-1]}. Choose from 0 to {count - 1}."
        )
    known = [model.name for model in models]
    if (reference := settings.scoring.reference_model) not in (None, *known):
        raise InputError(
            f"{file}: reference_model: {unknown_choice('model', str(reference), known)}"
        )
    variables = {name: value for name, value in os.environ.items() if name.startswith("nnUNet_")}
    return Study(
        file, settings, variables, dataset, overrides, tuple(models), folds, raw, preprocessed
    )


def _require_distinct(models: Sequence[Model]) -> None:
    repeats = [repeat for model in models for repeat in model.repeats]
    for values in (
        [os.path.realpath(repeat.folder) for repeat in repeats],
        [repeat.name for repeat in repeats],
        [model.name for model in models],
        [model.label for model in models],
    ):
        counts = Counter(map(str.casefold, values))
        if twice := [value for value in values if counts[value.casefold()] > 1]:
            raise InputError(f"{Path(twice[0]).name} comes twice. Remove or rename one.")
