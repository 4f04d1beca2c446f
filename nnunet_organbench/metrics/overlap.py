"""Overlap scores from three counts of voxels. Each is NaN where it is undefined."""

import math


def dice(shared: int, reference: int, predicted: int) -> float:
    """Return twice the shared voxels over the sum of both sizes."""
    return _share(2 * shared, reference + predicted)


def iou(shared: int, reference: int, predicted: int) -> float:
    """Return the intersection over the union."""
    return _share(shared, reference + predicted - shared)


def overlap_scores(shared: int, reference: int, predicted: int) -> dict[str, float]:
    """Return Dice, IoU, precision and recall by their columns."""
    return {
        "dice": dice(shared, reference, predicted),
        "iou": iou(shared, reference, predicted),
        "precision": _share(shared, predicted),
        "recall": _share(shared, reference),
    }


def _share(part: int, whole: int) -> float:
    return part / whole if whole else math.nan
