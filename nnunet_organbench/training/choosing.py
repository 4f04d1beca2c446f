"""What a trainer runs on: its engines for training and validating, and what it recomputes.

Ranks must agree. The fast loss gathers once across them and nnU-Net's three times, so ranks with
different steps would hang.
"""

from typing import Any

import torch
from nnunetv2.utilities.label_handling.label_handling import determine_num_input_channels
from torch import nn

from nnunet_organbench.engine.checker import Checker
from nnunet_organbench.engine.choice import choose, with_compiling
from nnunet_organbench.engine.parts import Engine, Part
from nnunet_organbench.engine.trials import Job
from nnunet_organbench.errors import InputError
from nnunet_organbench.networks.fast import set_engine
from nnunet_organbench.networks.recompute import Recompute
from nnunet_organbench.training import ranks
from nnunet_organbench.training.conditions import replacements
from nnunet_organbench.training.recipe import RecipeTrainer
from nnunet_organbench.training.room import recomputing_needed
from nnunet_organbench.training.steps import STEP_METHODS


def choose_for(trainer: RecipeTrainer) -> tuple[Engine, Engine, Recompute]:
    """Choose, and say so in the log. Call this before the trainer has put anything on a GPU."""
    say = trainer.print_to_log_file
    plans, grid = trainer.plans_manager, trainer.configuration_manager
    sizes = (
        determine_num_input_channels(plans, grid, trainer.dataset_json),
        trainer.label_manager.num_segmentation_heads,
    )
    predicting = trainer.prediction_job(plans, grid, *sizes, trainer.device)
    share = -(-grid.batch_size // ranks.rank_count())
    job = predicting.to_train(grid.configuration | {"batch_size": share}, trainer.dataset_json)
    with torch.random.fork_rng(devices=[]):
        network = trainer.build_network_architecture(plans, grid, *sizes)
    network.deep_supervision = trainer.enable_deep_supervision
    ranks.meet()
    with Checker(say) as checker:
        training = _training_engine(trainer, job, network, checker)
        prediction = _agreed(choose(predicting, checker))
    training.log(say, "Training engine")
    prediction.log(say, "Prediction engine")

    set_engine(network, training)
    batch = share, job.channels, *job.patch
    level: Any
    try:
        moments = 2 if trainer.recipe.optimizer == "adamw" else 1
        level = recomputing_needed(network, batch, trainer.device, say, moments)
    except InputError as error:
        level = error
    levels = ranks.gather(level)
    if refusals := [each for each in levels if isinstance(each, InputError)]:
        raise refusals[0]
    return training, prediction, max(levels)


def _training_engine(
    trainer: RecipeTrainer, job: Job, network: nn.Module, checker: Checker
) -> Engine:
    needs = {Part.DATA: ["get_dataloaders"], Part.STEPS: STEP_METHODS}
    reasons = {part: why for part, names in needs.items() if (why := replacements(trainer, names))}
    repeatable = trainer.seed is not None and job.device_type == "cpu"
    engine = _agreed(choose(job, checker, ruled_out=reasons, repeatable=repeatable))
    by_batch = any(isinstance(each, nn.modules.batchnorm._BatchNorm) for each in network.modules())
    obstacle = "the ranks' batch norms would break its graph" * (by_batch and trainer.is_ddp)
    would = trainer.nnunet_would_compile()
    return _agreed(with_compiling(job, engine, checker, nnunet_would=would, obstacle=obstacle))


def _agreed(engine: Engine) -> Engine:
    common = frozenset.intersection(*ranks.gather(engine.parts))
    return engine.without(engine.parts - common, "another rank cannot use it")
