"""Turning scans to the way in which the training images were stored.

nnU-Net's default reader hands over the voxels in the file's order. Its models then see another
patient when the same scan is stored another way.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from nibabel.orientations import axcodes2ornt, ornt_transform

from nnunet_organbench.errors import InputError
from nnunet_organbench.inference.manifest import ORIENTATIONS
from nnunet_organbench.inference.model import TrainedModel
from nnunet_organbench.inference.training_data import (
    training_orientation,
)
from nnunet_organbench.io.predictions import Predictions, State
from nnunet_organbench.io.readers.formats import Volume
from nnunet_organbench.planning.orientation import ignores_orientation, orientation_of
from nnunet_organbench.wording import listing

AS_STORED = "STORED"
# The note in a label map's record that says to what its scan was turned, for each member.
TURNED_TO = "turned_to"


def checked_orientation(given: str | None) -> str | None:
    """Read what the user gave."""
    if given is None or given.upper() in {AS_STORED, *ORIENTATIONS}:
        return given and given.upper()
    raise InputError(
        f"--orientation is {given!r}. Give the directions in which the training images' axes run, "
        "such as LAS or RAS, or give `stored` to turn no scan."
    )


def oriented(
    model: TrainedModel,
    folder: Path,
    given: str | None,
    images: Mapping[str, Volume],
    say: Callable[[str], None],
) -> TrainedModel:
    """Settle to what a model's scans are turned, and say so.

    Raises:
        InputError: If that is unknown, and the scans are not all stored one way.
    """
    if not (is_needed := ignores_orientation(model.plans.plans)) and given:
        say(
            f"{model.name} reads images with {model.reader}, so --orientation does not apply to it."
        )
    if not is_needed or given == AS_STORED:
        return replace(model, orientation=None)
    stored = {orientation_of(image): case for case, image in images.items()}
    examples = [f"{case} is {codes}" for codes, case in stored.items() if codes]
    if codes := given or model.orientation or training_orientation(folder):
        if stored.keys() - {codes, None}:
            say(f"{model.name} takes images stored as {codes}. Other scans are turned to that.")
    elif len(examples) > 1:
        raise InputError(
            f"{folder} ignores orientation, and the scans differ in it: {listing(examples)}. Say "
            "how its training images were stored, as in --orientation LAS. To predict each scan "
            "as it is stored, give --orientation stored."
        )
    elif examples:
        say(
            f"{model.name} ignores orientation, and how its training images were stored is "
            f"unknown. These scans are read as {min(filter(None, stored))}. If the training "
            "images were not, the maps will be wrong: then give theirs with --orientation."
        )
    return replace(model, orientation=codes)


def turn_for(model: TrainedModel, image: Volume) -> np.ndarray | None:
    """Return the turn that a scan needs for this model, if it needs one."""
    stored = orientation_of(image)
    if not (stored and model.orientation) or stored == model.orientation:
        return None
    return ornt_transform(axcodes2ornt(stored), axcodes2ornt(model.orientation))


def turned_to(models: Sequence[TrainedModel], image: Volume) -> list[str | None] | None:
    """Return the note for a scan's record, or None if no model turns it."""
    codes = [None if turn_for(model, image) is None else model.orientation for model in models]
    return codes if any(codes) else None


def turned_otherwise(
    predictions: Predictions,
    models: Sequence[TrainedModel],
    images: Mapping[str, Volume],
    given: str | None,
) -> list[str]:
    """Name the cases whose unedited maps come from a scan that was turned another way."""
    found = []
    for case, image in images.items():
        record = predictions.written.record(case + predictions.ending)
        then, now = record and record.notes.get(TURNED_TO), turned_to(models, image)
        if record and then != now and predictions.state(case) is State.CURRENT:
            if then and not given and not any(model.orientation for model in models):
                raise InputError(
                    f"{predictions.folder} was predicted with --orientation "
                    f"{min(filter(None, then))}. Give that again, or give --orientation stored."
                )
            found.append(case)
    return found
