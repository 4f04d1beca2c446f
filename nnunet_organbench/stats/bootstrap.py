"""The case-level bootstrap: every model, organ and metric is resampled on the same draws."""

import numpy as np

from nnunet_organbench.stats import missing

REPLICATES = 2000
MIN_CASES = 5  # below this, resampling gives an interval far narrower than the truth
_BLOCKS = 8  # of replicates, to bound the memory of a product


class Bootstrap:
    """Seeded draws, with replacement, of as many cases as there are."""

    def __init__(self, cases: int, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self._weights = np.empty((REPLICATES, cases), dtype=np.uint8)
        for row in self._weights:
            row[:] = np.bincount(rng.integers(cases, size=cases), minlength=cases)

    def means(self, values: np.ndarray) -> np.ndarray:
        """Return each replicate's mean over cases.

        Args:
            values: Shape (cases, ...), NaN where a case has no score.

        Returns:
            Shape (replicates, ...), NaN where a replicate drew no score.
        """
        flat = values.reshape(len(values), -1)
        terms = np.hstack([np.nan_to_num(flat), ~np.isnan(flat)])
        sums = np.vstack([block @ terms for block in np.split(self._weights, _BLOCKS)])
        return missing.ratio(*np.hsplit(sums, 2)).reshape(REPLICATES, *values.shape[1:])


def interval(replicates: np.ndarray, cases: np.ndarray) -> np.ndarray:
    """Return the 95% percentile interval's two ends, NaN where there are too few cases."""
    ends = missing.quantiles(replicates, (0.025, 0.975), axis=0)
    return np.where(cases >= MIN_CASES, ends, np.nan)
