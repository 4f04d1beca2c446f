"""Overlap scores from three counts of voxels. Each is NaN where it is undefined."""

import math


def dice(shared: int, reference: int, predicted: int) -> float:
    """Return twice the shared voxels over the sum of both sizes."""
    return share(2 * shared, reference + predicted)


def iou(shared: int, reference: int, predicted: int) -> float:
    """Return the intersection over the union."""
    return share(shared, reference + predicted - shared)


def share(part: float, whole: int) -> float:
    """Divide by a count that may be 0."""
    return part / whole if whole else math.nan
