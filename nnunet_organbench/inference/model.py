"""A trained model's folder: its plans, its folds and their weights."""

import pickle
import pydoc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nibabel.orientations import axcodes2ornt, io_orientation, ornt_transform
from nnunetv2.utilities.get_network_from_plans import get_network_from_plans
from nnunetv2.utilities.label_handling.label_handling import LabelManager
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager
from torch import Tensor, nn

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import digest
from nnunet_organbench.inference.manifest import Member, NotCovered
from nnunet_organbench.io.grids import Grid
from nnunet_organbench.io.readers.formats import SUFFIXES
from nnunet_organbench.planning.architectures import BY_TRAINER, find_trainer, planned_network
from nnunet_organbench.planning.json_files import read_description, read_plans
from nnunet_organbench.planning.overrides import PLANS_KEY
from nnunet_organbench.workspace import dataset_name, nnunet_folder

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
_NEEDED = {"spacing", "resampling_fn_probabilities", "resampling_fn_probabilities_kwargs"}


@dataclass(frozen=True)
class TrainedModel:
    """What prediction needs of a model.

    Attributes:
        network: With deep supervision off. Prediction loads each fold's weights into it.
        weights: By the fold's name.
        orientation: To which we turn each image, for a reader that turns none.
    """

    plans: PlansManager
    configuration: ConfigurationManager
    dataset_json: dict[str, Any]
    mirror_axes: tuple[int, ...]
    network: nn.Module
    weights: Mapping[str, Mapping[str, Tensor]]
    name: str = ""
    configuration_name: str = ""
    orientation: str | None = None

    @cached_property
    def labels(self) -> LabelManager:
        return self.plans.get_label_manager(self.dataset_json)

    @property
    def ending(self) -> str:
        return self.dataset_json["file_ending"]

    @property
    def reader(self) -> str:
        return self.plans.plans["image_reader_writer"]

    def axes_of(self, grid: Grid) -> list[int]:
        """Return the file's axis that becomes each of the network's three."""
        axes = np.arange(3)
        if codes := "RAS" if self.reader.endswith("WithReorient") else self.orientation:
            axes = ornt_transform(io_orientation(grid.affine), axcodes2ornt(codes))[:, 0].argsort()
        return axes[::-1][[*self.plans.transpose_forward]].tolist()

    def weights_digest(self) -> str:
        """Identify the weights by the start of each tensor, which every training step moves."""
        tensors = (t for fold in sorted(self.weights) for t in self.weights[fold].values())
        starts = (t.flatten()[:256].float().cpu().numpy() for t in tensors if torch.is_tensor(t))
        return digest(b"".join(map(np.ndarray.tobytes, starts)))


def untrained_model(
    network: nn.Module, patch: Sequence[int], classes: int, mirror_axes: tuple[int, ...] = ()
) -> TrainedModel:
    """Describe a network to a window and an export, on a grid of 1 mm."""
    axes = dict.fromkeys(("transpose_forward", "transpose_backward"), (0, 1, 2))
    configuration = {
        "architecture": None,
        "patch_size": list(patch),
        "spacing": [1.0] * 3,
        "resampling_fn_probabilities": "resample_data_or_seg_to_shape",
        "resampling_fn_probabilities_kwargs": {"order": 1, "force_separate_z": None},
    }
    labels = {"background": 0} | {str(label): label for label in range(1, classes)}
    return TrainedModel(
        PlansManager({"label_manager": "LabelManager", **axes}),
        ConfigurationManager(configuration),
        {"labels": labels, "file_ending": ".nii.gz"},
        mirror_axes,
        network,
        {"all": network.state_dict()},
    )


def model_folder(dataset: int | str, trainer: str, plans: str, configuration: str) -> Path:
    """Find a model in `nnUNet_results`. The other two folders need not exist."""
    parent = nnunet_folder("results") / dataset_name(dataset, ["results"])
    name = f"{trainer}__{plans}__{configuration}"
    if not (parent / name).is_dir():
        models = [path.name.split("__") for path in sorted(parent.glob("*__*__*"))]
        choices = "".join(f"\n  -tr {m[0]} -p {m[1]} -c {m[2]}" for m in models) or " none"
        raise InputError(f"{parent} has no model {name}. Its models are:{choices}")
    return parent / name


def load_model(member: Member) -> TrainedModel:
    """Read a model, and name a setting that its plans lack before any case needs it."""
    file = member.path / "plans.json"
    if not (content := read_plans(file)):
        raise InputError(f"{member.path} has no plans.json. Give the folder that holds fold_0.")
    plans, description = PlansManager(content), read_description(member.path / "dataset.json")
    if "label_manager" in content and plans.label_manager_class is None:
        raise InputError(
            f"{file} names {content['label_manager']}, which this nnU-Net lacks. "
            "Install the nnU-Net that it was trained with."
        )
    try:
        return _load(member, plans, description)
    except KeyError as error:
        raise InputError(
            f"{file} lacks {error}. Restore the file that it was trained with."
        ) from error


def _load(member: Member, plans: PlansManager, description: dict[str, Any]) -> TrainedModel:
    folder, names, checkpoint = member.path, member.fold_names(), member.checkpoint
    if not names:
        raise InputError(f"{folder} has no fold with {checkpoint}. Train one, or check -chk.")
    files = [folder / f"fold_{name}" / checkpoint for name in names]
    saved = [read_checkpoint(file) for file in files]
    if (grid := saved[0]["init_args"]["configuration"]) not in plans.available_configurations:
        raise KeyError(grid)
    configuration = plans.get_configuration(grid)
    if reason := not_covered(configuration, description):
        cascade = " -prev_stage_predictions FOLDER" * bool(configuration.previous_stage_name)
        raise NotCovered(folder, reason, cascade)
    if missing := _NEEDED - configuration.configuration.keys():
        raise KeyError(min(missing))
    network = _blank_network(folder, saved[0]["trainer_name"], plans, configuration, description)
    fitting = _shapes(network.state_dict())
    for file, content in zip(files, saved, strict=True):
        try:
            if _shapes(content["network_weights"]) != fitting:  # the network may still take them
                network.load_state_dict(content["network_weights"])
        except RuntimeError as error:
            raise InputError(
                f"{file} does not fit the network that {folder / 'plans.json'} describes. Restore "
                "the plans.json and dataset.json that it was trained with."
            ) from error
    mirror_axes = tuple(saved[0].get("inference_allowed_mirroring_axes") or ())
    weights = {name: each["network_weights"] for name, each in zip(names, saved, strict=True)}
    parts = plans, configuration, description, mirror_axes, network, weights
    return TrainedModel(*parts, folder.name, grid, member.orientation)


def _shapes(weights: Mapping[str, Any]) -> dict[str, Any]:
    return {name: getattr(value, "shape", None) for name, value in weights.items()}


def not_covered(configuration: ConfigurationManager, dataset_json: dict[str, Any]) -> str | None:
    """Say what keeps us from predicting with a model, if anything does."""
    if len(configuration.patch_size) != 3:
        return "is a 2-D model"
    if configuration.previous_stage_name:
        return "is a cascade's second stage"
    ending = dataset_json["file_ending"]
    return None if ending in SUFFIXES else f"reads {ending} files"


def channel_names(dataset_json: dict[str, Any]) -> dict[str, str]:
    """Return the input channels, which older data sets call `modality`."""
    return dataset_json.get("modality") or dataset_json["channel_names"]


def _blank_network(
    folder: Path,
    name: str,
    plans: PlansManager,
    configuration: ConfigurationManager,
    dataset_json: dict[str, Any],
) -> nn.Module:
    classes = plans.get_label_manager(dataset_json).num_segmentation_heads
    channels = len(channel_names(dataset_json)), classes
    # nnU-Net's search imports every trainer, which takes longer than a GPU needs for a small case.
    if name in BY_TRAINER and PLANS_KEY in plans.plans:
        grid = configuration.configuration
        network = planned_network(plans.plans, grid, *channels, name, BY_TRAINER[name])
        network.deep_supervision = False
        return network
    _require_layers(folder, configuration)
    if name == "nnUNetTrainer":
        return get_network_from_plans(
            configuration.network_arch_class_name,
            configuration.network_arch_init_kwargs,
            configuration.network_arch_init_kwargs_req_import,
            *channels,
            allow_init=False,
            deep_supervision=False,
        )
    if (trainer := find_trainer(name)) is None:
        raise InputError(
            f"{folder} was trained by {name}, which is not installed. Add the folder that holds "
            "it to nnUNet_extTrainer."
        )
    build = trainer.build_network_architecture
    if "plans_manager" not in signature(build).parameters:
        raise NotCovered(folder, "has a trainer written for an older nnU-Net")
    return build(plans, configuration, *channels, enable_deep_supervision=False)


def _require_layers(folder: Path, configuration: ConfigurationManager) -> None:
    """Refuse plans that would have nnU-Net call anything but a network and its layers."""
    arguments = configuration.network_arch_init_kwargs
    layers = (arguments[key] for key in configuration.network_arch_init_kwargs_req_import)
    for name in filter(None, (configuration.network_arch_class_name, *layers)):
        found = pydoc.locate(name)
        is_layer = isinstance(found, type) and issubclass(found, nn.Module)
        if not (
            found is None or is_layer or getattr(found, "__module__", "") == "torch.nn.functional"
        ):
            raise InputError(
                f"{folder / 'plans.json'} names {name}, which is no network or layer, and calling "
                "it could do harm. If you trust its source, use nnUNetv2_predict."
            )


def read_checkpoint(file: Path) -> dict[str, Any]:
    """Read a checkpoint without running any code from it."""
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
