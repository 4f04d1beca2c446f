"""The output folder: what may be written there, and the record of how it was filled."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_json, write_json
from nnunet_organbench.inference.model import TrainedModel

# Stock nnU-Net writes this too, so it marks a folder as one of predictions.
ARGUMENTS = "predict_from_raw_data_args.json"
_DESCRIPTIONS = ("dataset.json", "plans.json")
_SETTINGS_KEY = "organbench"


def refuse_overwriting(folder: Path, outputs: Iterable[Path], inputs: list[Path]) -> None:
    """Replace only earlier predictions: never an image, true labels or a model's files."""
    existing = [p for p in (*outputs, *(folder / name for name in _DESCRIPTIONS)) if p.exists()]
    shared = {path.resolve() for path in inputs} & {path.resolve() for path in existing}
    if shared or (folder.exists() and folder.samefile(inputs[0].parent)):
        raise InputError(f"{folder} holds the images themselves. Give another folder with -o.")
    if existing and not (folder / ARGUMENTS).is_file():
        raise InputError(
            f"{existing[0]} would be overwritten, and no prediction wrote it (the folder has no "
            f"{ARGUMENTS}). Give another folder with -o."
        )


def remove_leftovers(folder: Path, outputs: Iterable[Path]) -> None:
    """Delete what a killed run left of these files. Other parts may be writing theirs."""
    names = {path.name for path in outputs}
    for partial in folder.glob(".partial-*"):
        if partial.name.split("-", 2)[-1] in names:
            partial.unlink()


def difference(folder: Path, settings: dict[str, Any]) -> str | None:
    """Word the first setting that differs from those that the folder's maps were made with."""
    file = folder / ARGUMENTS
    earlier = read_json(file).get(_SETTINGS_KEY, {}) if file.is_file() else {}
    changed = (name for name, value in settings.items() if earlier.get(name, value) != value)
    return next((f"{name} {earlier[name]}, not {settings[name]}" for name in changed), None)


def describe(
    folder: Path, model: TrainedModel, arguments: dict[str, Any], settings: dict[str, Any]
) -> None:
    """Write the three files that nnU-Net's ensembling and postprocessing look for."""
    write_json(folder / ARGUMENTS, arguments | {_SETTINGS_KEY: settings})
    for name, content in zip(_DESCRIPTIONS, (model.dataset_json, model.plans.plans), strict=True):
        write_json(folder / name, content)
