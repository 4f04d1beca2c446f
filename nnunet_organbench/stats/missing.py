"""Reductions that skip NaN, and give NaN without a warning when nothing is left."""

from collections.abc import Sequence

import numpy as np


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide, with NaN where the denominator is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def count(values: np.ndarray, axis: int) -> np.ndarray:
    """Count the values along an axis."""
    return np.asarray(np.count_nonzero(~np.isnan(values), axis=axis))


def mean(values: np.ndarray, axis: int) -> np.ndarray:
    """Take the mean along an axis."""
    return ratio(np.nansum(values, axis=axis), count(values, axis))


def sd(values: np.ndarray, axis: int) -> np.ndarray:
    """Take the sample standard deviation along an axis."""
    squares = (values - np.expand_dims(mean(values, axis), axis)) ** 2
    return np.sqrt(ratio(np.nansum(squares, axis=axis), count(values, axis) - 1))


def quantiles(values: np.ndarray, levels: Sequence[float], axis: int) -> np.ndarray:
    """Equal `np.nanquantile`, which loops in Python over every other axis."""
    ordered = np.sort(np.moveaxis(values, axis, -1), axis=-1)  # NaN sorts last
    position = np.maximum(count(ordered, -1) - 1, 0)[..., None] * np.asarray(levels)
    below = np.take_along_axis(ordered, np.floor(position).astype(int), axis=-1)
    above = np.take_along_axis(ordered, np.ceil(position).astype(int), axis=-1)
    return np.moveaxis(below + (above - below) * (position % 1), -1, 0)


def varies(values: np.ndarray) -> np.ndarray:
    """Say where the values along the first axis are not all the same."""
    return np.asarray(np.fmax.reduce(values, axis=0) > np.fmin.reduce(values, axis=0))
