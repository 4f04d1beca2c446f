"""How well a prediction's own quality signals find its failures."""

import numpy as np
import pandas as pd

from nnunet_organbench.stats.summary import FAILURE_DICE


def confidence(flags: pd.DataFrame) -> np.ndarray:
    """Order the rows of `flags.csv`: flagged organs lowest, and then by their agreement."""
    return np.asarray(flags["agreement"].fillna(1) - 2 * flags["flag"], float)


def risk_coverage(trust: np.ndarray, risk: np.ndarray) -> np.ndarray:
    """Return the mean risk of the 1, 2, ... n most trusted items.

    Items of equal trust are in no order, so each counts with their mean risk.
    """
    _, group, sizes = np.unique(-trust, return_inverse=True, return_counts=True)
    ordered = np.repeat(np.bincount(group, risk) / sizes, sizes)
    return np.asarray(np.cumsum(ordered) / np.arange(1, len(risk) + 1))


def auroc(trust: np.ndarray, failed: np.ndarray) -> float:
    """Return the chance that a failure is trusted less than a success, or NaN."""
    bad, good = int(failed.sum()), int((~failed).sum())
    if not (bad and good):
        return np.nan
    return float((pd.Series(trust).rank()[~failed].sum() - good * (good + 1) / 2) / (bad * good))


def risk_summary(flags: pd.DataFrame) -> pd.DataFrame:
    """Count each model's flags and failures, and give the areas under its curves."""
    rows = []
    for model, own in flags.groupby("model", sort=False):
        trust, dice, flagged = confidence(own), own["dice"].to_numpy(), own["flag"].to_numpy(bool)
        failed = dice < FAILURE_DICE
        rows.append(
            {
                "model": model,
                "n": len(own),
                "failures": failed.sum(),
                "failures_flagged": (failed & flagged).sum(),
                "others_flagged": (~failed & flagged).sum(),
                "auroc": auroc(trust, failed),
                "aurc": risk_coverage(trust, 1 - dice).mean(),
                "aurc_best": risk_coverage(dice, 1 - dice).mean(),
                "aurc_random": 1 - dice.mean(),
            }
        )
    return pd.DataFrame(rows)
