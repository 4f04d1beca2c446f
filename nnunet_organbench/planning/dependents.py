"""What preprocessed data and trained models take from the plans, and so cannot see changed."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_json
from nnunet_organbench.planning.architectures import stored_options
from nnunet_organbench.planning.overrides import PLANS_KEY
from nnunet_organbench.workspace import nnunet_folder

Plans = dict[str, Any]

_DATA_KEYS = (
    "image_reader_writer",
    "transpose_forward",
    "foreground_intensity_properties_per_channel",
    "data_identifier",
    "preprocessor_name",
    "spacing",
    "normalization_schemes",
    "use_mask_for_norm",
    "resampling_fn_data",
    "resampling_fn_data_kwargs",
    "resampling_fn_seg",
    "resampling_fn_seg_kwargs",
)
_MODEL_KEYS = ("patch_size", "batch_size", "batch_dice", "architecture")


def changes(old: Plans, new: Plans, configuration: str, trainer: str | None = None) -> list[str]:
    """Name the settings that differ, of those that the data or else `trainer`'s model uses."""
    before, after = (_used(plans, configuration, trainer) for plans in (old, new))
    # Stock plans lack our keys, and those of 0.2.0 lack the checksums.
    return [key for key in before if key in after and before[key] != after[key]]


def _used(plans: Plans, configuration: str, trainer: str | None) -> dict[str, Any]:
    settings = plans | PlansManager(plans).get_configuration(configuration).configuration
    used = {key: settings.get(key) for key in _DATA_KEYS + (_MODEL_KEYS if trainer else ())}
    if PLANS_KEY in plans:
        used["the raw files"] = plans[PLANS_KEY]["data"]
        if "content" in plans[PLANS_KEY]:
            used["the raw files' checksums"] = plans[PLANS_KEY]["content"]
        if trainer:
            used |= plans[PLANS_KEY]["overrides"]["recipe"]
            used["the network's options"] = stored_options(plans, trainer)
    return used


def has_checkpoints(model_folder: Path) -> bool:
    """Tell whether any fold of this model has been trained, in whole or in part."""
    return any(model_folder.glob("fold_*/checkpoint_*.pth"))


def refuse_harmful_changes(old: Plans | None, new: Plans, plans_file: Path) -> None:
    """Raise `InputError` if `new` would no longer describe what was made from `old`."""
    if harmed := dict(_harmed(old, new, plans_file.parent)):
        lines = "".join(
            f"\n  {folder} (would change: {', '.join(keys)})" for folder, keys in harmed.items()
        )
        raise InputError(
            f"{plans_file} is left as it was, because these depend on it:{lines}\n"
            "To keep them, plan under another name (--name MyPlans, then train with -p MyPlans). "
            "To start again, delete those folders."
        )


def _harmed(old: Plans | None, new: Plans, preprocessed: Path) -> Iterator[tuple[Path, list[str]]]:
    for name in new["configurations"]:
        data = preprocessed / PlansManager(new).get_configuration(name).data_identifier
        if not any(data.glob("*.pkl")):
            continue
        if old is None or name not in old["configurations"]:
            yield data, ["perhaps anything, as the plans that made it are gone"]
        elif keys := changes(old, new, name):
            yield data, keys
    results = nnunet_folder("results") / new["dataset_name"]
    for name in new["configurations"]:
        for model in sorted(results.glob(f"*__{new['plans_name']}__{name}")):
            trainer = model.name.partition("__")[0]
            if has_checkpoints(model) and (
                keys := changes(read_json(model / "plans.json"), new, name, trainer)
            ):
                yield model, keys
