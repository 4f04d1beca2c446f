"""The learning curves of a study's models, as one table."""

import pandas as pd

from nnunet_organbench.study.study import Study
from nnunet_organbench.training.runs import read_run

_VALUES = ("train_loss", "val_loss", "pseudo_dice", "seconds")


def learning_curves(study: Study) -> pd.DataFrame:
    """Return a row for each model's label, seed, fold and finished epoch, counted from 1."""
    rows = [
        (model.label, repeat.seed, fold, epoch, *values)
        for model in study.models
        for repeat in model.repeats
        for fold in study.folds
        if (run := read_run(repeat.fold_folder(fold)))
        for epoch, values in enumerate(zip(*(run.curves[key] for key in _VALUES), strict=False), 1)
    ]
    table = pd.DataFrame(rows, columns=["model", "seed", "fold", "epoch", *_VALUES])
    return table.astype({"seed": "Int64"})
