"""What a fold was trained under and how it went, for our trainers and stock ones. No torch."""

import json
import math
import re
from ast import literal_eval
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import digest, read_json
from nnunet_organbench.planning.json_files import lineage, resolved
from nnunet_organbench.planning.overrides import PLANS_KEY, RunRecipe
from nnunet_organbench.planning.variants import is_derived
from nnunet_organbench.training.logs import Curves, logged_curves
from nnunet_organbench.training.record import RunRecord, read_record

REPLACED, START = "recipe methods replaced", "starting weights"
# Records store these words, so they never change. Any other key of the recipe is spelled out.
_WORDS = {
    "optimizer": "optimiser",
    "warmup_epochs": "warm-up epochs",
    "adam_betas": "Adam's betas",
    "adam_epsilon": "Adam's epsilon",
}
_ADAM = _WORDS["adam_betas"], _WORDS["adam_epsilon"]
# What `debug.json` calls the conditions.
_DEBUG = {
    "num_epochs": "epochs",
    "num_iterations_per_epoch": "iterations per epoch",
    "num_val_iterations_per_epoch": "validation iterations",
    "initial_lr": "learning rate",
    "warmup_duration_whole_net": "warm-up epochs",
    "enable_deep_supervision": "deep supervision",
    "inference_allowed_mirroring_axes": "mirrored axes",
}
_CLASSES = {
    **dict.fromkeys(["DC_and_CE_loss", "DiceCrossEntropy"], "Dice and cross-entropy"),
    "DC_and_BCE_loss": "Dice and binary cross-entropy",
    **dict.fromkeys(["PolyLRScheduler", "WarmPolyScheduler"], "polynomial"),
}


@dataclass(frozen=True)
class Run:
    """One fold of any nnU-Net model. A setting that its files do not show is left out.

    Attributes:
        configuration: The one that gives its grid, which a variant or a seed inherits from.
        conditions, grid, declared, options, pretrained: As in `RunRecord`.
        is_ours: Whether one of our trainers, or one derived from them, trained it.
        curves: One value for each finished epoch. NaN where it is not known.
    """

    trainer: str
    configuration: str
    is_ours: bool
    conditions: dict[str, Any]
    grid: dict[str, Any]
    curves: Curves
    parameters: int | None = None
    variant: str | None = None
    declared: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    seed: int | None = None
    pretrained: list[dict[str, Any]] = field(default_factory=list)

    @property
    def epochs(self) -> int | None:
        """How many epochs the whole training has."""
        return self.conditions.get("epochs")

    @property
    def hours(self) -> float | None:
        """The time in its finished epochs, if all of them are known."""
        seconds = sum(self.curves["seconds"])
        return seconds / 3600 if self.curves["seconds"] and math.isfinite(seconds) else None


def read_run(fold_folder: Path) -> Run | None:
    """Read our record and nnU-Net's own files. Returns None if no training has started there."""
    record, debug = read_record(fold_folder), _json(fold_folder / "debug.json")
    if not (record or debug):
        return None
    trainer, _, name = fold_folder.resolve().parent.name.rpartition("__")
    name, plans = debug.get("configuration_name", name), _json(fold_folder.parent / "plans.json")
    conditions, grid = recipe_conditions(RunRecipe()), {}
    for key in ("epochs", "iterations per epoch", "validation iterations", "batch size"):
        del conditions[key]  # Unlike the rest, these have always been recorded.
    with suppress(InputError, KeyError, TypeError, AttributeError):
        configuration = resolved(plans, name)
        conditions |= planned_conditions(plans, configuration) | {"data set": plans["dataset_name"]}
        grid, name = planned_grid(configuration), grid_name(plans, name)
    conditions |= _debugged(debug)
    trainer = trainer.partition("__")[0]
    if record is None:
        return Run(trainer, name, False, conditions, grid, logged_curves(fold_folder))
    return _recorded(record, trainer, name, conditions, fold_folder)


def _recorded(record: RunRecord, trainer: str, name: str, found: dict, fold_folder: Path) -> Run:
    conditions = found | record.conditions
    conditions[START] = "pretrained" if record.pretrained else "random"
    curves = {
        key: [math.nan if value is None else value for value in values]
        for key, values in record.curves.items()
    }
    keys = "parameters", "variant", "declared", "options", "seed", "pretrained"
    own = {key: getattr(record, key) for key in keys}
    curves = curves or logged_curves(fold_folder)
    return Run(trainer, name, True, conditions, record.grid, curves, **own)


def recipe_conditions(recipe: RunRecipe) -> dict[str, Any]:
    """Return every key of a recipe that applies to its optimiser, in words."""
    table = recipe.model_dump(mode="json").items()
    conditions = {_WORDS.get(key, key.replace("_", " ")): value for key, value in table}
    return {
        k: v for k, v in conditions.items() if recipe.optimizer == "adamw" or k not in _ADAM
    } | {"optimiser": {"sgd": "SGD", "adamw": "AdamW"}[recipe.optimizer]}


def optimiser_conditions(name: str, group: Mapping[str, Any]) -> dict[str, Any]:
    """Describe a torch optimiser by its class's name and its first group of parameters."""
    keys = {"weight_decay": "weight decay", "momentum": "momentum", "nesterov": "Nesterov momentum"}
    keys |= {"betas": _ADAM[0], "eps": _ADAM[1], "amsgrad": "AMSGrad"}
    found = {words: group[key] for key, words in keys.items() if key in group}
    return {"optimiser": name, **json.loads(json.dumps(found, default=float))}


def planned_conditions(
    plans: Mapping[str, Any], configuration: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the conditions that the plans and a resolved configuration decide."""
    normalisation = (
        plans["foreground_intensity_properties_per_channel"],
        configuration["normalization_schemes"],
        configuration["use_mask_for_norm"],
    )
    resampling = {key: value for key, value in configuration.items() if "resampling" in key}
    return {
        **({"training data": plans[PLANS_KEY]["data"]} if PLANS_KEY in plans else {}),
        "image reader": plans["image_reader_writer"],
        "normalisation": json_digest(normalisation),
        "resampling": json_digest(resampling),
        "batch size": configuration["batch_size"],
        "batch Dice": configuration["batch_dice"],
    }


def planned_grid(configuration: Mapping[str, Any]) -> dict[str, Any]:
    """Return what must be equal between the models of one configuration."""
    return {"spacing": configuration["spacing"], "patch size": configuration["patch_size"]}


def grid_name(plans: dict[str, Any], name: str) -> str:
    """Name the configuration that a variant or a seed repeats. Any other is its own."""
    return next(n for n in lineage(plans, name) if not is_derived(plans["configurations"][n]))


def json_digest(content: Any) -> str:
    return digest(json.dumps(content, sort_keys=True).encode())


def _debugged(debug: Mapping[str, Any]) -> dict[str, Any]:
    """Read the texts that nnU-Net writes of its trainer's attributes."""
    found = {words: _value(debug[key]) for key, words in _DEBUG.items() if key in debug}
    if debug.get("is_ddp") == "False":  # Each rank has its own share.
        found["foreground oversampling"] = _value(debug.get("oversample_foreground_percent"))
    if name := re.match(r"\w+", text := str(debug.get("optimizer", ""))):
        group = {key: _value(value) for key, value in re.findall(r"(\w+): (.+)", text)[::-1]}
        found |= optimiser_conditions(name[0], group)
    patterns = {
        "loss": ("loss", r"\b(?!DeepSupervisionWrapper|OptimizedModule)(\w+)\("),
        "learning rate schedule": ("lr_scheduler", r"(\w+) object"),
    }
    for words, (key, pattern) in patterns.items():
        if name := re.search(pattern, str(debug.get(key, ""))):
            found[words] = _CLASSES.get(name[1], name[1])
    return found


def _value(text: Any) -> Any:
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return json.loads(json.dumps(literal_eval(text)))
    return text


def _json(path: Path) -> dict[str, Any]:
    with suppress(InputError):
        if isinstance(content := read_json(path), dict):
            return content
    return {}
