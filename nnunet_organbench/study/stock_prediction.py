"""Predicts a test cohort with a 2-D model or a cascade, which only nnU-Net's own command takes."""

import shutil
import subprocess
import sysconfig
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nnunet_organbench.datasets.images import list_images
from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_json
from nnunet_organbench.inference.training_data import training_orientation
from nnunet_organbench.io.written import Written
from nnunet_organbench.study.steps import Step

PROGRAM = "nnUNetv2_predict_from_modelfolder"


@dataclass(frozen=True, kw_only=True)
class StockPrediction(Step):
    """nnU-Net predicts copies of the images, which are turned as its training images were.

    Attributes:
        weights: Every checkpoint that it uses.
        scratch: For the copies, and for the maps of a cascade's first stage.
        first_stage: The command that makes those maps.
    """

    images: Path
    predictions: Path
    model_folder: Path
    weights: tuple[Path, ...]
    scratch: Path
    first_stage: tuple[str, ...] = ()

    def is_done(self) -> bool:
        with suppress(InputError):
            return super().is_done() and not Written(self.predictions).deleted()
        return False

    def edited(self) -> list[Path]:
        return [self.predictions / name for name in Written(self.predictions).edited_volumes()]

    def before(self) -> None:
        import SimpleITK as sitk

        super().before()
        written = Written(self.predictions)
        written.remove([*written.records(), *written.deleted()])
        shutil.rmtree(self.scratch, ignore_errors=True)
        (self.scratch / "images").mkdir(parents=True)
        orientation = training_orientation(self.model_folder)
        for file in self._image_files():
            copy = self.scratch / "images" / file.name
            if orientation:
                sitk.WriteImage(sitk.DICOMOrient(sitk.ReadImage(file), orientation), copy)
            else:
                copy.symlink_to(file)
        if self.first_stage:
            program = Path(sysconfig.get_path("scripts"), self.first_stage[0])
            subprocess.run([program, *self.first_stage[1:]], check=True)

    def after(self) -> None:
        written = Written(self.predictions)
        for case in list_images(self.images, self._ending).cases:
            written.adopt(case + self._ending)
        shutil.rmtree(self.scratch)
        super().after()

    @property
    def _ending(self) -> str:
        return str(read_json(self.model_folder / "dataset.json")["file_ending"])

    def _image_files(self) -> list[Path]:
        return [f for files in list_images(self.images, self._ending).cases.values() for f in files]

    def _mark(self) -> Any:
        checksums = Written(self.predictions).checksums
        if all(map(Path.is_file, self.weights)):
            weights = [*map(checksums, self.weights)]
        else:  # they have been archived
            weights = read_json(self.file("done"))["weights"]
        return {
            "checkpoints": ["/".join(file.parts[-2:]) for file in self.weights],
            "weights": weights,
            "images": {file.name: checksums(file) for file in self._image_files()},
        }
