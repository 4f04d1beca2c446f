"""The step that predicts a test cohort."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nnunet_organbench.datasets.images import list_images
from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_json
from nnunet_organbench.io.checksums import ends_digest
from nnunet_organbench.io.predictions import (
    ARGUMENTS,
    Predictions,
    State,
    model_origin,
    recorded_origin,
)
from nnunet_organbench.io.written import Written
from nnunet_organbench.planning.json_files import read_description, read_plans
from nnunet_organbench.study.steps import Step
from nnunet_organbench.training.record import read_record


@dataclass(frozen=True, kw_only=True)
class Prediction(Step):
    """One model's ensemble on a test cohort. A rerun keeps each map that still holds."""

    images: Path
    predictions: Path
    model_folder: Path
    folds: tuple[int, ...]
    checkpoint: str

    def before(self) -> None:
        if self._can_predict() and (folder := self._folder()):
            self._inherit(folder)
            folder.discard_stale()

    def is_done(self) -> bool:
        return bool((folder := self._folder()) and self._is_current(folder))

    def edited(self) -> list[Path]:
        return [self.predictions / name for name in Written(self.predictions).edited_volumes()]

    def take_stock(self) -> None:
        if self._can_predict() and (folder := self._folder()):
            self._inherit(folder)
            self._is_current(folder)
            folder.written.checksums.save()

    def _can_predict(self) -> bool:
        """The checkpoints of a finished study may have been archived."""
        files = (f"fold_{fold}/checkpoint_{self.checkpoint}.pth" for fold in self.folds)
        return all((self.model_folder / file).is_file() for file in files)

    def _folder(self) -> Predictions | None:
        """Return the folder with what it is to hold, or None if that is not known yet."""
        if not (self.predictions.is_dir() and (self.model_folder / "plans.json").is_file()):
            return None
        written, file = Written(self.predictions), f"checkpoint_{self.checkpoint}.pth"
        try:
            ending = read_description(self.model_folder / "dataset.json")["file_ending"]
            cases = list_images(self.images, ending).cases
            read_plans(self.model_folder / "plans.json")
        except InputError:
            return None  # the command will say what is wrong
        if self._can_predict():
            origin = model_origin(self.model_folder, self.folds, file, written.checksums)
        else:
            named = {"folds": sorted(map(str, self.folds)), "checkpoint": file}
            origin = (recorded_origin(self.predictions) or {}) | named
        return Predictions(written, ending, origin, cases)

    def _is_current(self, folder: Predictions) -> bool:
        if recorded_origin(self.predictions) is None:
            return self._earlier_cases(folder) == {*folder.images} == {*folder.cases_on_disk()}
        has_others = any(s["case"] not in folder.images for s in folder.sources().values())
        return not has_others and all(folder.state(c) is State.CURRENT for c in folder.images)

    def _inherit(self, folder: Predictions) -> None:
        """Record the maps that 0.2.0 made, if it finished this step."""
        if recorded_origin(self.predictions) is not None or not self._earlier_mark():
            return
        cases = self._earlier_cases(folder)
        if not cases:
            folder = Predictions(folder.written, folder.ending, {"weights": None}, folder.images)
        untouched = self._untouched()
        proven = [case for case in folder.cases_on_disk() if case + folder.ending in untouched]
        ours = {ARGUMENTS, *untouched & {"dataset.json", "plans.json"}}
        folder.inherit(cases.__contains__, proven=proven, ours=ours)

    def _earlier_mark(self) -> dict[str, Any] | None:
        """Return the mark that 0.2.0 left when the step was done."""
        with suppress(InputError, KeyError, TypeError):
            mark = read_json(self.file("done"))
            return {"weights": mark["weights"], "images": dict(mark["images"])}
        return None

    def _earlier_cases(self, folder: Predictions) -> set[str]:
        """Name the cases that 0.2.0 predicted with these weights and images."""
        records = (read_record(self.model_folder / f"fold_{fold}") for fold in self.folds)
        weights = [self.checkpoint, *(record and record.run_id for record in records)]
        if not (mark := self._earlier_mark()) or mark["weights"] != weights:
            return set()
        images = list_images(self.images, folder.ending).cases
        now = {case: [*map(ends_digest, files)] for case, files in images.items()}
        return {case for case in now if mark["images"].get(case) == now[case]}

    def _untouched(self) -> set[str]:
        """Name the files last changed while 0.2.0 ran this step. A copy's times prove nothing."""
        with suppress(InputError, KeyError, TypeError):
            last = self.predictions / ARGUMENTS
            place = read_json(last)["output_folder_or_list_of_truncated_output_files"]
            if place == str(self.predictions):
                began, ended = (file.stat().st_mtime_ns for file in (last, self.file("done")))
                files = filter(Path.is_file, self.predictions.iterdir())
                return {file.name for file in files if began <= file.stat().st_ctime_ns <= ended}
        return set()
