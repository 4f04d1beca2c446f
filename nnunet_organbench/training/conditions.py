"""What a run was really trained under, taken from the trainer and not from its plans alone."""

import inspect
import json
from collections.abc import Iterable
from typing import Any

from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

from nnunet_organbench.files import digest
from nnunet_organbench.planning.overrides import PLANS_KEY
from nnunet_organbench.training.recipe import RecipeTrainer
from nnunet_organbench.wording import listing

_RECIPE_METHODS = (
    "_build_loss",
    "configure_optimizers",
    "configure_rotation_dummyDA_mirroring_and_inital_patch_size",
    "do_split",
    "get_dataloaders",
    "get_training_transforms",
    "train_step",
)


def conditions(trainer: RecipeTrainer, splits: Any) -> dict[str, Any]:
    """Return what must be equal between all the models of a fair comparison."""
    plans, configuration = trainer.plans_manager.plans, trainer.configuration_manager.configuration
    normalisation = (
        plans["foreground_intensity_properties_per_channel"],
        configuration["normalization_schemes"],
        configuration["use_mask_for_norm"],
    )
    resampling = {key: value for key, value in configuration.items() if "resampling" in key}
    return {
        "training data": plans[PLANS_KEY]["data"],
        "folds": _digest([[sorted(fold["train"]), sorted(fold["val"])] for fold in splits]),
        "image reader": plans["image_reader_writer"],
        "normalisation": _digest(normalisation),
        "resampling": _digest(resampling),
        "epochs": trainer.num_epochs,
        "iterations per epoch": trainer.num_iterations_per_epoch,
        "validation iterations": trainer.num_val_iterations_per_epoch,
        "batch size": configuration["batch_size"],
        "batch Dice": configuration["batch_dice"],
        "precision": trainer.recipe.precision,
        "learning rate": trainer.initial_lr,
        "weight decay": trainer.weight_decay,
        "foreground oversampling": trainer.oversample_foreground_percent,
        "deep supervision": trainer.enable_deep_supervision,
        "recipe methods replaced": _replaced(trainer, _RECIPE_METHODS),
    }


def replacements(trainer: RecipeTrainer, methods: Iterable[str]) -> str | None:
    """Say which of these methods are not as nnU-Net and we define them, if any."""
    replaced = _replaced(trainer, methods)
    return f"{type(trainer).__name__} replaces {listing(replaced)}" if replaced else None


def _replaced(trainer: RecipeTrainer, methods: Iterable[str]) -> list[str]:
    """Return those that a subclass or a mixin defines, be it one of nnU-Net's variants."""
    holders = [vars(holder) for holder in (trainer, *type(trainer).__mro__)]
    return [name for name in methods if any(_foreign(own[name]) for own in holders if name in own)]


def _foreign(method: Any) -> bool:
    module = getattr(inspect.unwrap(method), "__module__", "")
    return module != nnUNetTrainer.__module__ and module.partition(".")[0] != "nnunet_organbench"


def _digest(content: Any) -> str:
    return digest(json.dumps(content, sort_keys=True).encode())
