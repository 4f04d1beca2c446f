"""Cropped masks: their planes, and where a prediction is furthest from right."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from scipy.spatial import KDTree

from nnunet_organbench.scoring.scores import Box

Crop: TypeAlias = tuple[Box, np.ndarray] | None  # None is an empty mask

_SAMPLES, _TARGETS = 1000, 20_000  # points that are measured from, and measured to
_NEAR_MM = 10


def within(crop: Crop, box: Box) -> np.ndarray:
    """Return a mask's voxels in any box."""
    shape = [part.stop - part.start for part in box]
    if crop is None:
        return np.zeros(shape, dtype=bool)
    own, mask = crop
    voxels = np.zeros_like(mask, shape=shape)
    both = overlap(own, box)
    voxels[_from(both, box)] = mask[_from(both, own)]
    return voxels


def overlap(first: Box, second: Box) -> Box:
    """Return the box, perhaps empty, that lies in both."""
    starts = [max(a.start, b.start) for a, b in zip(first, second, strict=True)]
    stops = [min(a.stop, b.stop) for a, b in zip(first, second, strict=True)]
    return tuple(slice(start, max(start, stop)) for start, stop in zip(starts, stops, strict=True))


def _from(box: Box, origin: Box) -> Box:
    return tuple(
        slice(a.start - o.start, a.stop - o.start) for a, o in zip(box, origin, strict=True)
    )


def on_slices(predicted: Crop, truth: Crop) -> Crop:
    """Keep a prediction on the axial slices that the reference has."""
    if predicted is None or truth is None:
        return predicted
    box = (*predicted[0][:2], truth[0][2])
    mask = within(predicted, box) & truth[1].any(axis=(0, 1))
    return (box, mask) if mask.any() else None


def largest_error(truth: Crop, predicted: Crop, spacing_mm: Sequence[float]) -> np.ndarray:
    """Return the wrong voxel with the most wrong voxels near it: what costs most overlap."""
    wrong = [
        _points(own[0], own[1] > within(other, own[0]))
        for own, other in ((truth, predicted), (predicted, truth))
        if own is not None
    ]
    if not len(points := np.vstack(wrong)):
        return centre(truth)
    points = _sample(points, _TARGETS)
    candidates = _sample(points, _SAMPLES)
    tree = KDTree(points * spacing_mm, balanced_tree=False)
    near = tree.query_ball_point(candidates * spacing_mm, _NEAR_MM, return_length=True)
    return np.asarray(candidates[near.argmax()])


def furthest_error(truth: Crop, predicted: Crop, spacing_mm: Sequence[float]) -> np.ndarray:
    """Return the point of either surface that is furthest from the other surface."""
    if truth is None or predicted is None:
        return largest_error(truth, predicted, spacing_mm)
    surfaces = [_sample(_points(box, _border(mask)), _TARGETS) for box, mask in (truth, predicted)]
    starts = [_sample(points, _SAMPLES) for points in surfaces]
    distances = [
        KDTree(other * spacing_mm, balanced_tree=False).query(points * spacing_mm)[0]
        for points, other in zip(starts, surfaces[::-1], strict=True)
    ]
    return np.asarray(np.vstack(starts)[np.concatenate(distances).argmax()])


def centre(crop: Crop) -> np.ndarray:
    """Return the middle of the mask's box, on its largest axial slice."""
    assert crop is not None
    (x, y, z), mask = crop
    largest = np.count_nonzero(mask, axis=(0, 1)).argmax()
    return np.array([(x.start + x.stop) // 2, (y.start + y.stop) // 2, z.start + largest])


def _border(mask: np.ndarray) -> np.ndarray:
    inner = np.zeros_like(mask)
    core = inner[1:-1, 1:-1, 1:-1]
    core[...] = True
    for axis in range(3):
        for side in (slice(2, None), slice(None, -2)):
            core &= mask[tuple(side if each == axis else slice(1, -1) for each in range(3))]
    return np.asarray(mask > inner)


def _points(box: Box, mask: np.ndarray) -> np.ndarray:
    """Return the indices of a mask's voxels, searching in the order in which they are stored."""
    axes = np.argsort(mask.strides)[::-1]
    stored = mask.transpose(axes)
    points = np.column_stack(np.unravel_index(np.flatnonzero(stored), stored.shape))
    return np.asarray(points[:, np.argsort(axes)] + [part.start for part in box])


def _sample(points: np.ndarray, most: int) -> np.ndarray:
    if len(points) <= most:
        return points
    return points[np.sort(np.random.default_rng(0).integers(len(points), size=most))]
