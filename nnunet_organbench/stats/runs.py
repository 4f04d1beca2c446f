"""Standard errors that allow for the noise between training runs, from folds and from seeds."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from nnunet_organbench.stats import missing
from nnunet_organbench.stats.cube import ScoreCube
from nnunet_organbench.stats.design import MIN_CASES, Design

# A pair's pool leaves out the pairs with over this many times its own variance. One erratic model
# would otherwise take away every verdict among the others.
ERRATIC = 20


@dataclass(frozen=True)
class StandardError:
    """The standard errors of some estimates, and their degrees of freedom."""

    size: np.ndarray
    degrees: np.ndarray

    def p_greater(self, estimates: np.ndarray) -> np.ndarray:
        """Return the one-sided t-test's p-value for an estimate above 0."""
        estimates = np.round(estimates, 12)  # so that the order of a sum is no gap
        return np.asarray(stdtr(self.degrees, -estimates / np.maximum(self.size, 1e-100)))

    def interval(self, estimates: np.ndarray) -> np.ndarray:
        """Return the two ends of the 95% t interval."""
        reach = self.size * stdtrit(self.degrees, 0.975)
        return np.stack([estimates - reach, estimates + reach])


class RunNoise:
    """How one metric's means vary over cases, folds and seeds.

    The variance of a mean or a gap is that over folds, but never less than that over cases.
    To that, each model adds the variance over its seeds.
    """

    def __init__(self, cube: ScoreCube, design: Design, values: np.ndarray) -> None:
        self._design = design
        runs = cube.run_means(values)
        pooled = values.reshape(len(values), -1, values.shape[3])
        shares = _shares(pooled).reshape(values.shape)
        cases = np.where(np.isnan(shares).all(axis=1), np.nan, np.nansum(shares, axis=1))
        organs = missing.count(missing.mean(pooled, 1), 1)[:, None]
        overall = missing.ratio(missing.mean(cases, 2) * missing.count(cases, 2), organs)
        self._cases = np.concatenate([cases, overall[..., None]], axis=2)
        self._folds = _shares(missing.mean(runs, 1))
        self._seeds = missing.mean(runs, 2)

    def of_means(self, organ: int) -> StandardError:
        """Return the error of each model's mean on an organ, the last being overall."""
        variance, cases = _own_variance(self._cases[..., organ])
        degrees = cases - 1.0
        if self._design.folds:
            over_folds, folds = _own_variance(self._folds[..., organ])
            variance, degrees = np.maximum(variance, over_folds), folds - 1.0
        return _combine(variance, degrees, *self._seed_variance(organ), cases)

    def of_gaps(self, organ: int, first: np.ndarray, second: np.ndarray) -> StandardError:
        """Return the error of the gap within each pair. Give all pairs, as they are pooled."""
        variance, cases = _pair_variance(self._cases[..., organ], first, second)
        degrees = cases - 1.0
        if self._design.folds:
            own, folds = _pair_variance(self._folds[..., organ], first, second)
            variance, known = np.maximum(own, variance), np.sort(own[~np.isnan(own)])
            usual = np.searchsorted(known, ERRATIC * variance, side="right")
            pooled = missing.ratio(np.append(0, known.cumsum())[usual], usual)
            variance = np.maximum(variance, pooled)
            models = np.count_nonzero(missing.count(self._folds[..., organ], 1) > 1)
            # The more a pair's variance exceeds the pool's, the less the pool says about it.
            trust = np.nan_to_num(missing.ratio(pooled, variance), nan=1)
            degrees = (folds - 1.0) * np.maximum((models - 1) * trust, 1)
        seeds, seed_degrees = self._seed_variance(organ)
        return _combine(variance, degrees, seeds[first] + seeds[second], seed_degrees, cases)

    def _seed_variance(self, organ: int) -> tuple[np.ndarray, int]:
        """Return what seeds add to each model's mean: its own variance, or the pool's if larger."""
        means = self._seeds[..., organ]
        seeds, own = missing.count(means, 1), missing.sd(means, 1) ** 2
        degrees = np.maximum(seeds - 1, 0)
        pooled = np.nansum(own * degrees) / max(degrees.sum(), 1)
        return missing.ratio(np.fmax(own, pooled), seeds), max(int(degrees.sum()), 1)


def _shares(values: np.ndarray) -> np.ndarray:
    """Return what each unit, on the second axis, adds to the error of the mean."""
    return missing.ratio(
        values - missing.mean(values, 1)[:, None], missing.count(values, 1)[:, None]
    )


def _own_variance(shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    n = missing.count(shares, 1)
    return missing.ratio(np.nansum(shares**2, axis=1) * n, n - 1), n


def _pair_variance(
    shares: np.ndarray, first: np.ndarray, second: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the variance of each pair's gap, and the number of units that both models have."""
    there, filled = 1.0 * ~np.isnan(shares), np.nan_to_num(shares)
    n, products = (there @ there.T)[first, second], filled @ filled.T
    squares = products[first, first] + products[second, second] - 2 * products[first, second]
    return missing.ratio(np.maximum(squares, 0) * n, n - 1), n


def _combine(
    variance: np.ndarray,
    degrees: np.ndarray,
    seeds: np.ndarray,
    seed_degrees: int,
    cases: np.ndarray,
) -> StandardError:
    """Add two variances, with the degrees of freedom of Welch and Satterthwaite."""
    total = np.where(cases >= MIN_CASES, variance + seeds, np.nan)
    spread = missing.ratio(variance**2, degrees) + seeds**2 / seed_degrees
    return StandardError(
        np.sqrt(total), np.where(seeds > 0, missing.ratio(total**2, spread), degrees)
    )
