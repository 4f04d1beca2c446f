"""Bland and Altman's limits of agreement between the predicted and the true volumes."""

import pandas as pd

from nnunet_organbench.metrics.catalog import METRICS

COLUMNS = ["model", "organ", "unit", "n", "bias", "sd", "low", "high"]
_DIFFERENCES = ("volume_difference_ml", "volume_difference_percent")
_SPREADS = 1.96


def volume_agreement(cases: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `volume_agreement.csv`: the mean difference ± 1.96 SD over the cases.

    Each seed's prediction counts, since the limits describe one prediction of one case.
    """
    parts = [
        cases.dropna(subset=column)
        .groupby(COLUMNS[:2], sort=False, as_index=False)
        .agg(n=("case", "nunique"), bias=(column, "mean"), sd=(column, "std"))
        .assign(unit=METRICS[column].unit)
        for column in _DIFFERENCES
        if column in cases
    ]
    if not parts:
        return pd.DataFrame(columns=COLUMNS)
    table = pd.concat(parts).sort_index(kind="stable").reset_index(drop=True)
    reach = _SPREADS * table["sd"]
    return table.assign(low=table["bias"] - reach, high=table["bias"] + reach)[COLUMNS]
