"""The step of a combination, and how to tell that its label maps still hold."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nnunet_organbench.files import digest, json_bytes
from nnunet_organbench.inference.manifest import MANIFEST
from nnunet_organbench.io.checksums import Checksums
from nnunet_organbench.io.readers.formats import volume_name
from nnunet_organbench.io.written import Owner, Written
from nnunet_organbench.study.combining.choosing import validation_folder
from nnunet_organbench.study.combining.rows import FILTERED, Combination, Run
from nnunet_organbench.study.models import Model, Repeat
from nnunet_organbench.study.schedule import common, plan_step, prediction_step, training_steps
from nnunet_organbench.study.steps import Step
from nnunet_organbench.study.study import Study


@dataclass(frozen=True, kw_only=True)
class Combining(Step):
    """It is to be done again when any label map of its sources, or what made that map, changes.

    Attributes:
        sources: The steps that it needs.
        read, made: The folders with its sources' label maps, and with its own.
    """

    sources: tuple[Step, ...]
    read: tuple[Path, ...]
    made: tuple[Path, ...]

    def is_done(self) -> bool:
        if not (self.file("done").is_file() and all(step.is_done() for step in self.sources)):
            return False
        manifests = (path for path in self.outputs if path.name == MANIFEST)
        if any(Written(path.parent).owner(MANIFEST) is not Owner.WE for path in manifests):
            return False
        return super().is_done() and not any(
            volume_name(Path(name)) for folder in self.made for name in Written(folder).deleted()
        )

    def edited(self) -> list[Path]:
        return [folder / name for folder in self.made for name in Written(folder).edited_volumes()]

    def take_stock(self) -> None:
        self._inputs(checksums := Checksums(self.file("checksums")))
        checksums.save()
        for written in map(Written, self.made):
            written.edited_volumes()
            written.checksums.save()

    def after(self) -> None:
        self.take_stock()
        super().after()

    def _mark(self) -> Any:
        return {"settings": self.settings, "maps": self._inputs(Checksums(self.file("checksums")))}

    def _inputs(self, checksums: Checksums) -> str:
        inputs = []
        for written in map(Written, self.read):
            for path in sorted(filter(volume_name, written.folder.glob("[!.]*"))):
                record = written.record(path.name)
                inputs.append([path.name, checksums(path), record and record.source])
        return digest(json_bytes(inputs))


def combination_step(study: Study, row: Combination) -> Combining:
    """Return the step that makes all the seeds of a combination, for all the cohorts."""
    sources = [step for source in row.sources for step in _steps_of(study, source)]
    predicts = row.rule != FILTERED
    made = [folder for run in row.repeats for folder in map_folders(study, run)]
    read = (map_folders(study, run) for source in row.sources for run in source.repeats)
    return Combining(
        **common(study, f"combine-{row.name}", "organbench", "combine", study.file, row.name),
        needs=("plan", *(step.name for step in sources)),
        uses_device=predicts,
        gpus=int(predicts and study.settings.execution.device == "cuda"),
        settings={
            "sources": [run.name for source in row.sources for run in source.repeats],
            "folders": [relative(folder, run) for run in row.repeats for folder in _models(run)],
            "checkpoint": study.settings.checkpoint,
        },
        outputs=(*made, *(run.folder / MANIFEST for run in row.repeats)),
        model=row.name,
        sources=(plan_step(study), *sources),
        read=tuple(folder for folders in read for folder in folders),
        made=tuple(made),
    )


def map_folders(study: Study, run: Repeat | Run) -> list[Path]:
    """List the folders of a run's label maps: each fold's, and then each test cohort's."""
    validations = [validation_folder(run, fold) for fold in study.folds]
    return validations + [cohort.predictions(run.name) for cohort in study.cohorts]


def relative(folder: Path, run: Run) -> str:
    """Name a model's folder from a run's, so that a project can move as a whole."""
    return os.path.relpath(folder.resolve(), run.folder.resolve())


def _models(run: Repeat | Run) -> list[Path]:
    if isinstance(run, Repeat):
        return [run.folder]
    return [folder for source in run.sources for folder in _models(source)]


def _steps_of(study: Study, source: Model | Combination) -> list[Step]:
    if isinstance(source, Combination):
        return [combination_step(study, source)]
    runs = [(repeat, cohort) for repeat in source.repeats for cohort in study.cohorts]
    return [*training_steps(study, source), *(prediction_step(study, source, *run) for run in runs)]
