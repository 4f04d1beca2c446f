"""A trained model's folder: its plans, its folds and their weights."""

import copy
import pickle
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager
from torch import nn

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_json
from nnunet_organbench.planning.architectures import find_trainer
from nnunet_organbench.volumes.formats import SUFFIXES
from nnunet_organbench.workspace import dataset_prefix, nnunet_folder

# nnU-Net's checkpoints log losses as NumPy numbers. Rebuilding these runs no code from the file.
_NUMPY_MAKERS = {
    "scalar": np.float32(0).__reduce__()[0],
    "_reconstruct": np.empty(0).__reduce__()[0],
}
_SAFE: list[Any] = [
    np.ndarray,
    np.dtype,
    *{type(np.dtype(code)) for code in "?bBhHiIlLqQefd"},
    *(
        (maker, f"numpy.{core}.multiarray.{name}")
        for name, maker in _NUMPY_MAKERS.items()
        for core in ("core", "_core")
    ),
]
_KEYS = {"network_weights", "trainer_name", "init_args"}


class NotCovered(InputError):
    """A model that only stock nnU-Net can predict with."""

    def __init__(self, folder: Path, reason: str, flags: str = "") -> None:
        super().__init__(
            f"{folder} {reason}, which organbench predict does not cover. Use: "
            f"nnUNetv2_predict_from_modelfolder -m {shlex.quote(str(folder))} -i IN -o OUT{flags}"
        )


@dataclass(frozen=True)
class TrainedModel:
    """What prediction needs of a model. `networks` has one for each of `folds`."""

    plans: PlansManager
    configuration: ConfigurationManager
    dataset_json: dict[str, Any]
    mirror_axes: tuple[int, ...]
    folds: list[str]
    networks: list[nn.Module]


def model_folder(dataset: int | str, trainer: str, plans: str, configuration: str) -> Path:
    """Find a model in `nnUNet_results`. The other two folders need not exist."""
    results, name = nnunet_folder("results"), f"{trainer}__{plans}__{configuration}"
    datasets = [
        path
        for path in sorted(results.glob(f"{dataset_prefix(dataset)}*"))
        if path.is_dir() and ("_" not in str(dataset) or path.name == dataset)
    ]
    if len(datasets) != 1:
        found = " and ".join(path.name for path in datasets) or "no data set"
        raise InputError(f"{results} has {found} for -d {dataset}. Give one of its folders' names.")
    if not (datasets[0] / name).is_dir():
        models = [path.name.split("__") for path in sorted(datasets[0].glob("*__*__*"))]
        choices = "".join(f"\n  -tr {m[0]} -p {m[1]} -c {m[2]}" for m in models) or " none"
        raise InputError(f"{datasets[0]} has no model {name}. Its models are:{choices}")
    return datasets[0] / name


def load_model(folder: Path, folds: Sequence[int | str] | None, checkpoint: str) -> TrainedModel:
    """Build a network for each fold, on the CPU."""
    if not (folder / "plans.json").is_file():
        raise InputError(f"{folder} has no plans.json. Give the folder that holds fold_0.")
    plans, description = (
        PlansManager(read_json(folder / "plans.json")),
        read_json(folder / "dataset.json"),
    )
    names = (
        _trained_folds(folder, checkpoint) if folds is None else [*dict.fromkeys(map(str, folds))]
    )
    if not names:
        raise InputError(f"{folder} has no fold with {checkpoint}. Train one, or check -chk.")
    files = [folder / f"fold_{name}" / checkpoint for name in names]
    saved = [_read_checkpoint(file) for file in files]
    configuration = plans.get_configuration(saved[0]["init_args"]["configuration"])
    if len(configuration.patch_size) != 3:
        raise NotCovered(folder, "is a 2-D model")
    if configuration.previous_stage_name:
        raise NotCovered(folder, "is a cascade's second stage", " -prev_stage_predictions FOLDER")
    if description["file_ending"] not in SUFFIXES:
        raise NotCovered(folder, f"reads {description['file_ending']} files")
    if (trainer := find_trainer(saved[0]["trainer_name"])) is None:
        raise InputError(
            f"{files[0]} was trained by {saved[0]['trainer_name']}, which is not installed. Add "
            "the folder that holds it to nnUNet_extTrainer."
        )
    build = trainer.build_network_architecture
    if "plans_manager" not in signature(build).parameters:
        raise NotCovered(folder, "has a trainer written for an older nnU-Net")
    classes = plans.get_label_manager(description).num_segmentation_heads
    blank = build(
        plans,
        configuration,
        len(channel_names(description)),
        classes,
        enable_deep_supervision=False,
    )
    networks = [copy.deepcopy(blank) for _ in files]
    for network, file, content in zip(networks, files, saved, strict=True):
        try:
            network.load_state_dict(content["network_weights"])
        except RuntimeError as error:
            raise InputError(
                f"{file} does not fit the network that {folder / 'plans.json'} describes. Restore "
                "the plans.json and dataset.json that it was trained with."
            ) from error
    mirror_axes = tuple(saved[0].get("inference_allowed_mirroring_axes") or ())
    return TrainedModel(plans, configuration, description, mirror_axes, names, networks)


def channel_names(dataset_json: dict[str, Any]) -> dict[str, str]:
    """Return the input channels, which older data sets call `modality`."""
    return dataset_json.get("modality") or dataset_json["channel_names"]


def _trained_folds(folder: Path, checkpoint: str) -> list[str]:
    """List the numbered folds, or `all` if there is none. An unfinished one is not skipped."""
    started = {file.parent.name.removeprefix("fold_") for file in folder.glob("fold_*/*.pth")}
    folds = sorted(filter(str.isdecimal, started), key=int) or sorted(started & {"all"})
    ready = [fold for fold in folds if (folder / f"fold_{fold}" / checkpoint).is_file()]
    if ready and ready != folds:
        raise InputError(
            f"{folder}: fold {min({*folds} - {*ready})} has no {checkpoint} yet. Finish its "
            f"training, or leave it out with -f {' '.join(ready)}."
        )
    return ready


def _read_checkpoint(file: Path) -> dict[str, Any]:
    if not file.is_file():
        raise InputError(f"{file} is missing. Train that fold, or check -f and -chk.")
    try:
        with torch.serialization.safe_globals(_SAFE):
            content = torch.load(file, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{file} holds Python objects besides weights and numbers, and loading those could "
            "run code. If you trust its source, use nnUNetv2_predict."
        ) from error
    except (RuntimeError, EOFError, OSError) as error:
        raise InputError(f"{file} is damaged or cut short. Copy it again.") from error
    if not (isinstance(content, dict) and content.keys() >= _KEYS):
        raise InputError(f"{file} is not a checkpoint of nnU-Net v2. Check -chk.")
    return content
