"""SciPy's signed-rank test on many samples at once, and Holm's correction."""

import numpy as np

from nnunet_organbench.stats import missing

ALPHA = 0.05
# The sample sizes up to which `scipy.stats.wilcoxon` is exact, without and with ties or zeros.
_EXACT, _EXACT_TIED = 50, 13


def p_greater(differences: np.ndarray) -> np.ndarray:
    """Return, for each row, `scipy.stats.wilcoxon(row, alternative="greater").pvalue`.

    NaN is no pair. A row of zeros has p = 1, and a row with no pair has NaN. Given a matrix,
    SciPy would choose one method for all rows, so that a tie in one changed the others' p.
    """
    from scipy import stats

    n = missing.count(differences, 1)
    sizes = np.sort(np.abs(differences), axis=1)
    tied = (sizes[:, 0] == 0) | (sizes[:, 1:] == sizes[:, :-1]).any(axis=1)
    varies = (sizes > 0).any(axis=1)
    large = n > np.where(tied, _EXACT_TIED, _EXACT)
    p = np.where(n > 0, 1.0, np.nan)
    if (rows := varies & large).any():
        padded = np.nan_to_num(differences[rows])  # this method drops zeros entirely
        p[rows] = stats.wilcoxon(padded, alternative="greater", method="asymptotic", axis=1).pvalue
    for size in np.unique(n[varies & ~large]):
        alike = varies & ~large & (n == size)
        if (rows := alike & ~tied).any():
            sample = _without_gaps(differences[rows])
            p[rows] = stats.wilcoxon(sample, alternative="greater", method="exact", axis=1).pvalue
        if (rows := alike & tied).any():
            p[rows] = _p_by_sign_flips(_without_gaps(differences[rows]))
    return p


def _without_gaps(rows: np.ndarray) -> np.ndarray:
    return rows[~np.isnan(rows)].reshape(len(rows), -1)


def _p_by_sign_flips(differences: np.ndarray) -> np.ndarray:
    """Enumerate every sign pattern, as SciPy does, but without ranking each pattern again."""
    from scipy import stats

    size = differences.shape[1]
    zero = differences == 0
    rank = np.where(zero, 0, stats.rankdata(np.abs(differences), axis=1) - zero.sum(1)[:, None])
    patterns = (np.arange(2**size) >> np.arange(size)[:, None]) & 1
    observed = (rank * (differences > 0)).sum(axis=1)
    return (rank @ patterns.astype(float) >= observed[:, None]).mean(axis=1)


def holm(families: np.ndarray) -> np.ndarray:
    """Holm-correct each row of p-values as one family. NaN is no test."""
    # statsmodels takes one family at a time, and collects garbage after each.
    order = np.argsort(families, axis=-1)  # NaN sorts last
    remaining = missing.count(families, -1)[..., None] - np.arange(families.shape[-1])
    stepped = np.maximum.accumulate(np.take_along_axis(families, order, -1) * remaining, axis=-1)
    return np.take_along_axis(np.minimum(stepped, 1), np.argsort(order, axis=-1), -1)


def band(p: float) -> str:
    """Return the stars of a p-value, or nothing for NaN."""
    for limit, stars in ((0.001, "***"), (0.01, "**"), (ALPHA, "*"), (np.inf, "n.s.")):
        if p < limit:
            return stars
    return ""


def fewest_cases(models: int) -> int:
    """Return the cases needed before the exact all-pairs test can separate any two models."""
    pairs = max(models * (models - 1) // 2, 1)
    return int(np.log2(2 * pairs / ALPHA)) + 1
