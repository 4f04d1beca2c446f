"""What a run was really trained under, taken from the trainer and not from its plans alone."""

import inspect
from collections.abc import Iterable
from typing import Any

from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

from nnunet_organbench.planning.overrides import stored_overrides
from nnunet_organbench.planning.variants import run_recipe
from nnunet_organbench.training.fairness import RECIPE_METHODS
from nnunet_organbench.training.recipe import RecipeTrainer
from nnunet_organbench.training.runs import (
    REPLACED,
    json_digest,
    optimiser_conditions,
    planned_conditions,
    recipe_conditions,
)
from nnunet_organbench.wording import listing

# The recipe is what these modules define, and nothing else in our package.
_RECIPE_MODULES = (nnUNetTrainer.__module__, RecipeTrainer.__module__, f"{__package__}.trainer")


def conditions(trainer: RecipeTrainer, splits: Any, oversampling: float) -> dict[str, Any]:
    """Return what must be equal between all the models of a fair comparison.

    Args:
        trainer: Initialised, and not yet loaded from a checkpoint.
        oversampling: As it was before DDP gave each rank its own share.
    """
    optimizer, schedule = trainer.optimizer, trainer.lr_scheduler
    group = optimizer.param_groups[0]
    # nnU-Net's schedules impose their own rate on the optimiser.
    rate = getattr(schedule, "initial_lr", group.get("initial_lr", group["lr"]))
    return {
        **recipe_conditions(trainer.recipe),
        **planned_conditions(
            trainer.plans_manager.plans, trainer.configuration_manager.configuration
        ),
        "folds": json_digest([[sorted(fold["train"]), sorted(fold["val"])] for fold in splits]),
        "epochs": trainer.num_epochs,
        "iterations per epoch": trainer.num_iterations_per_epoch,
        "validation iterations": trainer.num_val_iterations_per_epoch,
        **optimiser_conditions(type(optimizer).__name__, group),
        "learning rate": float(rate),
        "foreground oversampling": oversampling,
        "deep supervision": trainer.enable_deep_supervision,
        REPLACED: _replaced(trainer, RECIPE_METHODS),
    }


def declared(trainer: RecipeTrainer) -> dict[str, Any]:
    """Return the conditions that the trainer's variant changes, as they would be without it."""
    shared = run_recipe(stored_overrides(trainer.plans_manager.plans), None)
    own = recipe_conditions(trainer.recipe)
    # With the variant's optimiser, so that Adam's settings are there too.
    alike = recipe_conditions(shared.model_copy(update={"optimizer": trainer.recipe.optimizer}))
    usual = alike | recipe_conditions(shared)
    return {key: value for key, value in usual.items() if own[key] != value}


def replacements(trainer: RecipeTrainer, methods: Iterable[str]) -> str | None:
    """Say which of these methods are not as nnU-Net and we define them, if any."""
    replaced = _replaced(trainer, methods)
    return f"{type(trainer).__name__} replaces {listing(replaced)}" if replaced else None


def _replaced(trainer: RecipeTrainer, methods: Iterable[str]) -> list[str]:
    """Return those that a subclass or a mixin defines, be it one of nnU-Net's variants."""
    holders = [vars(holder) for holder in (trainer, *type(trainer).__mro__)]
    return [name for name in methods if any(_foreign(own[name]) for own in holders if name in own)]


def _foreign(method: Any) -> bool:
    return getattr(inspect.unwrap(method), "__module__", "") not in _RECIPE_MODULES
