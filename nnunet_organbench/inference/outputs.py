"""`organbench predict`'s output folder: nnU-Net's files in it, and those that 0.2.0 left."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_json
from nnunet_organbench.inference.file_axes import plain_reader
from nnunet_organbench.inference.model import TrainedModel
from nnunet_organbench.io.predictions import (
    ARGUMENTS,
    QUALITY,
    Predictions,
    State,
    difference,
    recorded_origin,
)
from nnunet_organbench.io.written import holds_json
from nnunet_organbench.wording import listing

PLANS = "plans.json"
SETTINGS_KEY = "organbench"


def open_folder(
    predictions: Predictions,
    model: TrainedModel,
    part: Sequence[str],
    arguments: dict[str, Any],
    redo: Callable[[], Collection[str]],
) -> list[str]:
    """Make the folder ready for a run with nnU-Net's `arguments`, and name the cases to predict.

    Args:
        redo: Names the cases whose maps are stale for a reason of the caller's.
    """
    folder, written = predictions.folder, predictions.written
    images = arguments["list_of_lists_or_source_folder"]
    keep, probabilities = not arguments["overwrite"], arguments["save_probabilities"]
    _inherit(predictions, model, images)
    written.require_ours([QUALITY])
    earlier = recorded_origin(folder)
    if earlier == predictions.origin and not keep:
        written.advice = "Add --continue_prediction to keep them, give another folder with -o"
    elif keep and earlier != predictions.origin and (made := predictions.sources()):
        written.require_ours(made)  # or else the advice below would not work
        raise InputError(
            f"{folder} was predicted with {difference(earlier or {}, predictions.origin)}. Use the "
            "same again, or drop --continue_prediction to predict every case anew."
        )
    described = _descriptions(model, probabilities=probabilities) | {ARGUMENTS: arguments}
    todo = predictions.begin(
        part, probabilities=probabilities, keep=keep, descriptions=described, redo=redo()
    )
    kept = sorted({*part} - {*todo})
    if edited := [case for case in kept if predictions.state(case) is State.EDITED]:
        print(f"Keeping {listing(edited)}, edited since the prediction.")
    return todo


def _descriptions(model: TrainedModel, *, probabilities: bool) -> dict[str, Any]:
    """Return what nnU-Net's ensembling and postprocessing read."""
    plans = model.plans.plans
    if probabilities:  # an ensemble is written by this reader, and must not be turned again
        plans = plans | {"image_reader_writer": plain_reader(plans["image_reader_writer"])}
    return {"dataset.json": model.dataset_json, PLANS: plans}


def _inherit(predictions: Predictions, model: TrainedModel, images: str) -> None:
    """Record this model's maps from 0.2.0, or copied without their records. Refuse any other's."""
    folder, file = predictions.folder, predictions.folder / ARGUMENTS
    if not file.is_file() or recorded_origin(folder) is not None:
        return
    last = read_json(file)
    if not (isinstance(last, dict) and isinstance(last.get(SETTINGS_KEY), dict)):
        raise InputError(
            f"{folder} was filled by nnUNetv2_predict, which does not say with which model. Give "
            "another folder with -o, or finish this one with nnUNetv2_predict."
        )
    now = predictions.origin
    if now.keys() - last[SETTINGS_KEY].keys():  # 0.2.0 knew the weights by another digest
        now = now | {"weights": model.weights_digest()}
    if any(last[SETTINGS_KEY].get(name, value) != value for name, value in now.items()):
        raise InputError(
            f"{folder} was predicted with {difference(last[SETTINGS_KEY], now)}, and has no "
            "checksums to show that its maps are unedited. Use the same again, give another "
            "folder with -o, or delete this one."
        )
    # That run cleared other models' maps, but only for its own part of its own images.
    same_images = last.get("list_of_lists_or_source_folder") == images
    cleared = same_images and last.get("num_parts") == 1
    began = file.stat().st_mtime_ns

    def trusted(case: str) -> bool:
        made = (folder / f"{case}{predictions.ending}").stat().st_mtime_ns
        files = predictions.images[case]
        is_newer = all(isinstance(f, Path) and made >= f.stat().st_mtime_ns for f in files)
        return is_newer and (cleared or made >= began)

    copies = _descriptions(model, probabilities=False).items()
    unedited = [name for name, content in copies if holds_json(folder / name, content)]
    predictions.inherit(trusted, ours=[ARGUMENTS, *unedited, QUALITY])
