"""The bootstrap: every model, organ and metric is resampled on the same draws."""

from collections.abc import Iterator

import numpy as np

from nnunet_organbench.stats import missing
from nnunet_organbench.stats.cube import ScoreCube
from nnunet_organbench.stats.design import MIN_CASES, Design

REPLICATES = 2000
_BLOCKS = 8  # of replicates, to bound the memory of a product
_COLUMNS = 500  # of runs and organs at a time, for the same reason


class Bootstrap:
    """Seeded draws, with replacement, of the cases or else the folds, and of any seeds."""

    def __init__(self, cube: ScoreCube, design: Design, seed: int) -> None:
        self._cube, self._by_fold = cube, design.folds
        rng = np.random.default_rng(seed)
        units = len(cube.fold_names if design.folds else cube.cases)
        self._weights = np.empty((REPLICATES, units), dtype=np.uint8)
        for row in self._weights:
            row[:] = np.bincount(rng.integers(units, size=units), minlength=units)
        chances = (np.arange(cube.shape[1]) < cube.seeds[:, None]) / cube.seeds[:, None]
        self._seed_weights = rng.multinomial(cube.seeds, chances, (REPLICATES, len(cube.models)))

    def replicates(self, values: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the means of each organ and then overall, with shape (replicates, models).

        An organ's mean is NaN where a replicate drew no score. Overall then takes that organ's
        observed mean, so that it is over the same organs in every replicate.
        """
        means = self._cube.means(values)[:, :-1]
        units = self._cube.run_means(values)[..., :-1] if self._by_fold else values
        models, seeds, _, organs = units.shape
        total, step = np.zeros((REPLICATES, models)), max(_COLUMNS // (models * seeds), 1)
        for start in range(0, organs, step):
            block = self._resample(units[..., start : start + step])
            for organ, drawn in enumerate(np.moveaxis(block, 2, 0), start):
                total += np.where(np.isnan(drawn), np.nan_to_num(means[:, organ]), drawn)
                yield drawn
        yield missing.ratio(total, missing.count(means, 1))

    def _resample(self, units: np.ndarray) -> np.ndarray:
        """Turn (models, seeds, units, organs) into (replicates, models, organs)."""
        flat = np.moveaxis(units, 2, 0).reshape(units.shape[2], -1)
        terms = np.hstack([np.nan_to_num(flat), ~np.isnan(flat)])
        sums = np.vstack([block @ terms for block in np.split(self._weights, _BLOCKS)])
        runs = missing.ratio(*np.hsplit(sums, 2)).reshape(REPLICATES, *units.shape[:2], -1)
        weights = self._seed_weights[..., None] * ~np.isnan(runs)
        return missing.ratio(np.nansum(runs * weights, axis=2), weights.sum(axis=2))


def interval(replicates: np.ndarray, cases: np.ndarray) -> np.ndarray:
    """Return the 95% percentile interval's two ends, NaN where there are too few cases."""
    ends = missing.quantiles(replicates, (0.025, 0.975), axis=0)
    return np.where(cases >= MIN_CASES, ends, np.nan)
