"""nnU-Net's preprocessing, case by case, so that an interrupted run goes on where it stopped."""

import pickle
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from nnunetv2.training.dataloading.nnunet_dataset import infer_dataset_class
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import json_bytes
from nnunet_organbench.io.plain_headers import PLACEMENT_KEY, odd_placement, plain_files
from nnunet_organbench.io.written import Owner, Save, Written, holds_json
from nnunet_organbench.planning.dependents import another_name
from nnunet_organbench.planning.raw import RawDataset
from nnunet_organbench.processes import for_each
from nnunet_organbench.resampling.preprocessor import planned_preprocessor


def preprocess(
    raw: RawDataset, plans: dict[str, Any], configuration: str, folder: Path, *, workers: int
) -> None:
    """Preprocess the cases that `folder`, the data set's preprocessed folder, still lacks."""
    manager = PlansManager(plans)
    settings = manager.get_configuration(configuration)
    preprocessor = planned_preprocessor(settings)
    target = folder / settings.data_identifier
    staging = folder / f".{target.name}.partial"
    shutil.rmtree(staging, ignore_errors=True)

    def preprocess_case(name: str) -> None:
        case = raw.cases[name]
        stage = staging / name
        stage.mkdir(parents=True)
        with plain_files(case.files, plans["image_reader_writer"]) as (*images, label):
            try:
                preprocessor.run_case_save(
                    str(stage / name), images, label, manager, settings, raw.description
                )
            except (AssertionError, ValueError) as error:
                raise InputError(
                    f"{case.images[0]} cannot be preprocessed for {configuration} ({error}). Check "
                    "its voxel size and its channel's name in dataset.json, or remove its case."
                ) from error
        if placement := odd_placement(case.images[0]):
            file = stage / f"{name}.pkl"
            file.write_bytes(
                pickle.dumps(pickle.loads(file.read_bytes()) | {PLACEMENT_KEY: placement})
            )
        target.mkdir(exist_ok=True)
        # The .pkl moves last, so its presence means that the case is whole.
        for file in sorted(stage.iterdir(), key=lambda file: file.suffix == ".pkl"):
            file.replace(target / file.name)

    missing = [name for name in raw.cases if not (target / f"{name}.pkl").is_file()]
    for_each(preprocess_case, missing, f"Preprocessing {configuration}", workers=workers)
    shutil.rmtree(staging, ignore_errors=True)


def require_current(
    raw: RawDataset, plans: dict[str, Any], configuration: str, folder: Path
) -> None:
    """Raise `InputError` unless data that we did not make fits these plans, judged by one case."""
    manager = PlansManager(plans)
    settings = manager.get_configuration(configuration)
    target = folder / settings.data_identifier
    if not (present := sorted(file.stem for file in target.glob("*.pkl"))):
        return
    advice = f"Delete that folder, or {another_name(folder)}."
    if strays := [name for name in present if name not in raw.cases]:
        raise InputError(f"{target} holds {strays[0]}, which {raw.folder} lacks. {advice}")
    stored = infer_dataset_class(str(target))(str(target)).load_case(present[0])[0][:]
    with plain_files(raw.cases[present[0]].files, plans["image_reader_writer"]) as (*images, label):
        made = planned_preprocessor(settings).run_case(
            images, label, manager, settings, raw.description
        )[0]
    if stored.shape != made.shape or not np.allclose(stored, made, rtol=1e-3, atol=1e-3):
        raise InputError(
            f"{target} is out of date: the raw files and {plans['plans_name']}.json now give other "
            f"voxels for {present[0]}. {advice}"
        )


def check_copies(raw: RawDataset, written: Written) -> dict[str, Save | None]:
    """List what nnU-Net's trainer needs of the raw files, each with its writer if it is outdated.

    Raises:
        InputError: If an outdated copy is not ours to replace.
    """

    def describe(path: Path) -> None:
        path.write_bytes(json_bytes(raw.description))

    is_described = holds_json(written.folder / "dataset.json", raw.description)
    copies: dict[str, Save | None] = {"dataset.json": None if is_described else describe}
    for name, case in raw.cases.items():
        copy = f"gt_segmentations/{name}{raw.description['file_ending']}"
        path = written.folder / copy
        is_copied = path.is_file() and written.checksums(path) == raw.checksums(case.label)
        copies[copy] = None if is_copied else partial(shutil.copyfile, case.label)
    written.require_ours(name for name, save in copies.items() if save)
    return copies


def write_copies(copies: dict[str, Save | None], written: Written) -> None:
    """Write the outdated ones of `check_copies`, and record the others as ours."""
    written.remove_leftovers(copies)
    for name, save in copies.items():
        if save:
            written.write(name, save)
        elif written.owner(name) is not Owner.WE:
            written.adopt(name)
