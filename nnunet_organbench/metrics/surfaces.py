"""A mask's surface, in either of the two senses that libraries use."""

from dataclasses import dataclass

import numpy as np

from nnunet_organbench.compiled import kernel
from nnunet_organbench.metrics.bits import count_ones, signed, trailing_zeros, word_at
from nnunet_organbench.metrics.frame import Frame
from nnunet_organbench.metrics.masks import Mask

_COUNTED = np.ones(256)


@dataclass(frozen=True, eq=False)
class Surface:
    """Points on a `Frame`, both as bits to search and as a list to search from.

    Attributes:
        points: One row of z, y, x and code for each point, in that order of precedence.
        weights: What a point counts for, by its code.
        low, high: The first and last z, y and x of any point.
    """

    bits: Mask
    points: np.ndarray
    weights: np.ndarray
    low: tuple[int, int, int]
    high: tuple[int, int, int]


def find_surface(mask: Mask, frame: Frame, *, elements: bool) -> Surface:
    """Find the surface of a mask that is not empty. Beyond the grid is background.

    Args:
        elements: If true, the points are the voxel corners at which inside and outside meet, each
            weighted by its area. If false, they are the voxels with a face on the outside.
    """
    bits = Mask(np.zeros(mask.words.shape, np.uint64), np.zeros_like(mask.rows), mask.origin)
    count = _mark(mask.words, mask.rows, elements, bits.words, bits.rows)
    points = np.empty((count, 4), np.uint16)
    low, high = _list_points(mask.words, bits.words, bits.rows, mask.origin, points)
    return Surface(bits, points, frame.element_areas if elements else _COUNTED, low, high)


@kernel
def _mark(
    mask: np.ndarray, rows: np.ndarray, elements: bool, surface: np.ndarray, marked: np.ndarray
) -> int:
    """Set the surface's bits and count them. Corner (z, y, x) lies just before voxel (z, y, x)."""
    one, top = np.uint64(1), np.uint64(63)
    count = 0
    for z in range(1, mask.shape[0] - 1):
        for y in range(1, mask.shape[1] - 1):
            if not (rows[z, y] | rows[z, y - 1] | rows[z - 1, y] | rows[z - 1, y - 1]):
                continue
            before = count
            any_carry = all_carry = np.uint64(0)
            for w in range(1, mask.shape[2] - 1):
                here, north, below = mask[z, y, w], mask[z, y - 1, w], mask[z - 1, y, w]
                if elements:
                    any_of = here | north | below | mask[z - 1, y - 1, w]
                    all_of = here & north & below & mask[z - 1, y - 1, w]
                    inside = all_of & (all_of << one | all_carry)
                    word = (any_of | any_of << one | any_carry) & ~inside
                    any_carry, all_carry = any_of >> top, all_of >> top
                else:
                    inside = north & below & mask[z, y + 1, w] & mask[z + 1, y, w]
                    inside &= here << one | mask[z, y, w - 1] >> top
                    inside &= here >> one | mask[z, y, w + 1] << top
                    word = here & ~inside
                surface[z, y, w] = word
                count += count_ones(word)
            marked[z, y] = count > before
    return count


@kernel
def _list_points(
    mask: np.ndarray,
    surface: np.ndarray,
    rows: np.ndarray,
    origin: tuple[int, int, int],
    points: np.ndarray,
) -> tuple[tuple[int, int, int], tuple[int, int, int]]:
    """List the surface's points, each with the code of the eight voxels around that corner."""
    depth, height, width = mask.shape
    row_bytes, plane_bytes = 8 * width, 8 * width * height
    y_low, y_high, x_low, x_high = height, 0, 64 * width, 0
    count = 0
    for z in range(depth):
        for y in range(height):
            if not rows[z, y]:
                continue
            y_low, y_high = min(y_low, y), max(y_high, y)
            for w in range(1, width - 1):
                word = surface[z, y, w]
                while word:
                    x = 64 * w + trailing_zeros(word)
                    word &= word - np.uint64(1)
                    x_low, x_high = min(x_low, x), max(x_high, x)
                    at = (z - 1) * plane_bytes + (y - 1) * row_bytes + ((x - 1) >> 3)
                    code = np.uint64(0)
                    for pair in range(4):
                        row = word_at(mask, at + (pair >> 1) * plane_bytes + (pair & 1) * row_bytes)
                        code |= (row >> np.uint64((x - 1) & 7) & np.uint64(3)) << np.uint64(
                            2 * pair
                        )
                    point = np.uint64(count)
                    points[point, 0], points[point, 1] = z + origin[0], y + origin[1]
                    points[point, 2], points[point, 3] = x + origin[2], code
                    count += 1
    return (
        (signed(points[0, 0]), y_low + origin[1], x_low + origin[2]),
        (signed(points[count - 1, 0]), y_high + origin[1], x_high + origin[2]),
    )
