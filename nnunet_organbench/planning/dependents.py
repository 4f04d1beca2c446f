"""What preprocessed data and trained models take from the plans, and so cannot see changed."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_json
from nnunet_organbench.planning.architectures import BY_TRAINER, stored_options
from nnunet_organbench.planning.overrides import PLANS_KEY
from nnunet_organbench.planning.variants import SEED_KEY, is_derived, stored_recipe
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


def changes(
    old: Plans, new: Plans, configuration: str, trainer: str | None = None, *, is_ours: bool = True
) -> list[str]:
    """Name the settings that differ, of those that the data or else `trainer`'s model uses."""
    before, after = (_used(plans, configuration, trainer, is_ours) for plans in (old, new))
    # Stock plans lack our keys, and those of 0.2.0 lack the checksums.
    return [key for key in before if key in after and before[key] != after[key]]


def _used(plans: Plans, name: str, trainer: str | None, is_ours: bool) -> dict[str, Any]:
    configuration = PlansManager(plans).get_configuration(name).configuration
    settings = plans | configuration
    used = {key: settings.get(key) for key in _DATA_KEYS + (_MODEL_KEYS if trainer else ())}
    if PLANS_KEY in plans:
        used["the raw files"] = plans[PLANS_KEY]["data"]
        used["the held-out cases"] = plans[PLANS_KEY].get("held_out")
        if "content" in plans[PLANS_KEY]:
            used["the raw files' checksums"] = plans[PLANS_KEY]["content"]
        if trainer and is_ours:
            # Through the model, so that a key which older plans lack counts with its default.
            used = used | stored_recipe(plans, configuration).model_dump() | used
            used["seed"] = configuration.get(SEED_KEY)
            used["the network's options"] = stored_options(plans, configuration, trainer)
    return used


def has_checkpoints(model_folder: Path) -> bool:
    """Tell whether any fold of this model has been trained, in whole or in part."""
    return any(model_folder.glob("fold_*/checkpoint_*.pth"))


def another_name(preprocessed: Path) -> str:
    """Advise planning under a name that nothing depends on yet."""
    names = (f"MyPlans{number if number > 1 else ''}" for number in count(1))
    name = next(name for name in names if not any(preprocessed.glob(f"{name}[._]*")))
    return f'plan under another name (--name {name}, or name = "{name}" in the overrides)'


def refuse_harmful_changes(
    old: Plans | None, new: Plans, plans_file: Path, stock: Plans | None = None
) -> None:
    """Raise `InputError` if `new` would no longer describe what was made from `old` or `stock`."""
    if harmed := dict([*_harmed_data(old or stock, new, plans_file.parent), *_harmed(old, new)]):
        lines = "".join(
            f"\n  {folder} (would change: {', '.join(keys)})" for folder, keys in harmed.items()
        )
        raise InputError(
            f"{plans_file} is left as it was, because these depend on it:{lines}\n"
            f"To keep them, {another_name(plans_file.parent)}. "
            "To start again, delete those folders."
        )


def _harmed_data(
    old: Plans | None, new: Plans, preprocessed: Path
) -> Iterator[tuple[Path, list[str]]]:
    for name, configuration in new["configurations"].items():
        data = preprocessed / PlansManager(new).get_configuration(name).data_identifier
        if is_derived(configuration) or not any(data.glob("*.pkl")):
            continue
        if old is None or name not in old["configurations"]:
            yield data, ["perhaps anything, as the plans that made it are gone"]
        elif keys := changes(old, new, name):
            yield data, keys


def _harmed(old: Plans | None, new: Plans) -> Iterator[tuple[Path, list[str]]]:
    results = nnunet_folder("results") / new["dataset_name"]
    for model in sorted(results.glob(f"*__{new['plans_name']}__*")):
        trainer, _, name = model.name.split("__", 2)
        if name not in new["configurations"] or not has_checkpoints(model):
            continue
        is_ours = trainer in BY_TRAINER or any(model.glob("fold_*/organbench.json"))
        before = read_json(model / "plans.json")
        if not is_ours and old and name in old["configurations"]:
            before = old  # Stock nnU-Net lets plans drift from a model. That is not our doing.
        if keys := changes(before, new, name, trainer, is_ours=is_ours):
            yield model, keys
