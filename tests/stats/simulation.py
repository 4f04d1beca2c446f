"""Simulated studies, in which the truth is known. Each organ stands for a study of its own."""

import numpy as np
import pandas as pd

from nnunet_organbench.scoring.scores import Scores
from nnunet_organbench.stats.cube import ScoreCube
from nnunet_organbench.stats.design import find_design
from nnunet_organbench.stats.runs import RunNoise
from nnunet_organbench.stats.wilcoxon import ALPHA, holm


def simulate(
    models, studies, *, run_sd=0.004, scale=1, gap=0, folds=5, cases=60, seeds=1, seed_sd=0, seed=0
):
    """Return Dice with shape (models, seeds, cases, studies). The first model is `gap` better.

    Each case and model has noise of SD 0.02 (Student's t, 4 degrees), each run has `run_sd`, and
    each seed `seed_sd` in all its folds. `scale` multiplies those, by model.
    """
    rng = np.random.default_rng(seed)
    runs = (models, seeds, max(folds, 1), 1, studies)
    noise = rng.standard_t(4, (*runs[:3], cases, studies)) * 0.02 / np.sqrt(2)
    noise += rng.normal(0, run_sd, runs) + rng.normal(0, seed_sd, (models, seeds, 1, 1, studies))
    noise = noise.reshape(models, seeds, -1, studies) * np.reshape(scale, (-1, 1, 1, 1))
    noise[0] += gap
    return noise + rng.normal(0.7, 0.05, noise.shape[2:])


def as_scores(dice, folds=5):
    names = ["model", "seed", "case", "organ"]
    table = pd.MultiIndex.from_product(map(range, dice.shape), names=names).to_frame(index=False)
    fold = table["case"] // (dice.shape[2] // folds) if folds else np.nan
    return Scores(table.assign(fold=fold, dice=dice.ravel()).astype({"model": str, "organ": str}))


def separated(dice, folds=5):
    """Return, with shape (studies, pairs), what the test over runs separates.

    These are the steps of `analyse` without its bootstrap and tables, which take most of its time.
    """
    cube = ScoreCube(as_scores(dice, folds).cases)
    values, (first, second) = cube.values("dice"), np.triu_indices(len(dice), k=1)
    noise, means = RunNoise(cube, find_design(cube), values), cube.means(values)
    p = [
        2 * noise.of_gaps(study, first, second).p_greater(abs(mean[first] - mean[second]))
        for study, mean in enumerate(means.T[:-1])
    ]
    return holm(np.array(p)) < ALPHA
