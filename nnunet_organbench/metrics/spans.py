"""A mask as spans: an array with one row of z, y, first x and end x for each run of voxels."""

from dataclasses import dataclass

import numpy as np

from nnunet_organbench.compiled import kernel
from nnunet_organbench.metrics.bits import count_ones, signed, trailing_zeros
from nnunet_organbench.metrics.frame import Frame
from nnunet_organbench.metrics.masks import Mask, blank_mask, paint, set_bits
from nnunet_organbench.metrics.runs import Layout, Runs

# The patient's axis, and the sign along it.
_SIDES = {
    **{side: (axis, 1) for axis, side in enumerate(("right", "anterior", "superior"))},
    **{side: (axis, -1) for axis, side in enumerate(("left", "posterior", "inferior"))},
}


def find_spans(mask: Mask) -> np.ndarray:
    """List a mask's spans in the order of z, y and x."""
    return _list_spans(mask.words, mask.rows, mask.origin)


def paint_spans(spans: np.ndarray, frame: Frame, onto: Frame) -> Mask:
    """Make the mask of some ordered spans, on the same frame or on another of the same grid."""
    if not len(spans):
        return paint([], onto)
    if onto is frame:  # many small lesions are painted so, and the set-up is most of their cost
        mask = blank_mask(*_box(spans))
        _fill(spans, mask.words, mask.rows, mask.origin)
        return mask
    _, height, width = sizes = tuple(frame.shape[axis] for axis in frame.order)
    row = (spans[:, 0].astype(np.int64) * height + spans[:, 1]) * width
    starts, stops = ((row + spans[:, end]).astype(np.uint32) for end in (2, 3))
    return paint([Runs(starts, stops, Layout(sizes, tuple(frame.order)))], onto)


@dataclass(frozen=True)
class Position:
    """Where voxel centres lie, in mm towards right, anterior and superior."""

    centre_mm: list[float]
    low_mm: list[float]
    high_mm: list[float]

    def centre(self, side: str) -> float:
        """Return how far their mean lies towards one side of the patient, such as "left"."""
        axis, sign = _SIDES[side]
        return sign * self.centre_mm[axis]

    def reach(self, side: str) -> float:
        """Return how far the farthest lies towards that side."""
        axis, sign = _SIDES[side]
        return self.high_mm[axis] if sign > 0 else -self.low_mm[axis]


def find_position(spans: np.ndarray, frame: Frame) -> Position:
    """Place some spans, at least one, on the patient's axes."""
    return Position(*_locate(spans, frame.to_patient).tolist())


@kernel
def _list_spans(words: np.ndarray, rows: np.ndarray, origin: tuple[int, int, int]) -> np.ndarray:
    """Count the places where a row changes, then list them. The margin ends every span."""
    depth, height, width = words.shape
    spans = np.empty((0, 4), np.int32)
    for is_listing in (False, True):
        count = 0
        for z in range(depth):
            for y in range(height):
                for w in range(1, width if rows[z, y] else 0):
                    word = words[z, y, w]
                    changes = word ^ (word << np.uint64(1) | words[z, y, w - 1] >> np.uint64(63))
                    if not is_listing:
                        count += count_ones(changes)
                    while is_listing and changes:
                        span = count >> 1
                        spans[span, 0], spans[span, 1] = z + origin[0], y + origin[1]
                        spans[span, 2 + (count & 1)] = origin[2] + 64 * w + trailing_zeros(changes)
                        changes &= changes - np.uint64(1)
                        count += 1
        if not is_listing:
            spans = np.empty((count >> 1, 4), np.int32)
    return spans


@kernel
def _box(spans: np.ndarray) -> tuple[tuple[int, int, int], tuple[int, int, int]]:
    low = spans[0, 0], spans[:, 1].min(), spans[:, 2].min()
    return low, (spans[-1, 0], spans[:, 1].max(), spans[:, 3].max() - 1)


@kernel
def _fill(
    spans: np.ndarray, words: np.ndarray, rows: np.ndarray, origin: tuple[int, int, int]
) -> None:
    for span in range(len(spans)):
        z, y, x = spans[span, 0] - origin[0], spans[span, 1] - origin[1], spans[span, 2]
        rows[z, y] = True
        set_bits(words[z, y], x - origin[2], signed(spans[span, 3] - x))


@kernel
def _locate(spans: np.ndarray, to_patient: np.ndarray) -> np.ndarray:
    found = np.empty((3, 3))
    for axis in range(3):
        per_z, per_y, per_x = to_patient[axis, 0], to_patient[axis, 1], to_patient[axis, 2]
        total, count, low, high = 0.0, 0, np.inf, -np.inf
        for span in range(len(spans)):
            row = spans[span, 0] * per_z + spans[span, 1] * per_y
            first, last = row + spans[span, 2] * per_x, row + (spans[span, 3] - 1) * per_x
            length = spans[span, 3] - spans[span, 2]
            total, count = total + length * (first + last), count + length
            low, high = min(low, first, last), max(high, first, last)
        found[0, axis], found[1, axis], found[2, axis] = total / (2 * count), low, high
    return found
