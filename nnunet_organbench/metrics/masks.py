"""One organ as a box of bits, 64 voxels to a word."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnunet_organbench.compiled import kernel
from nnunet_organbench.metrics.bits import count_ones, signed
from nnunet_organbench.metrics.frame import Frame
from nnunet_organbench.metrics.lazy import cached_property
from nnunet_organbench.metrics.runs import Layout, Runs


@dataclass(frozen=True, eq=False)
class Mask:
    """Set voxels on a `Frame`'s z, y and x axes.

    The box has room for a surface and then an empty margin, of one row along z and y and one word
    along x. The kernels rely on that margin in place of bounds checks.

    Attributes:
        words: Bit `i` of `words[z, y, w]` is the voxel at `origin + (z, y, 64 w + i)`.
        rows: Marks each (z, y) that may hold a set bit.
        origin: Its x is a multiple of 64, so the words of any two masks line up.
    """

    words: np.ndarray
    rows: np.ndarray
    origin: tuple[int, int, int]

    @cached_property
    def count(self) -> int:
        """The number of set voxels."""
        return self.overlap(self)

    def overlap(self, other: "Mask") -> int:
        """Count the voxels set in both masks."""
        return _count_shared(self.words, self.rows, other.words, other.rows, self._shift(other))

    def without(self, other: "Mask") -> "Mask":
        """Return this mask less the voxels of `other`."""
        words = self.words.copy()
        here, there = [], []
        for size, other_size, shift in zip(
            words.shape, other.words.shape, self._shift(other), strict=True
        ):
            start = max(shift, 0)
            stop = max(start, min(size, shift + other_size))
            here.append(slice(start, stop))
            there.append(slice(start - shift, stop - shift))
        words[tuple(here)] &= ~other.words[tuple(there)]
        return replace(self, words=words)

    def crop(self, frame: Frame) -> tuple[tuple[slice, ...], np.ndarray]:
        """Return the smallest box around the voxels, and the booleans in it, on the grid's axes."""
        used = [np.flatnonzero(self.words.any(axis=others)) for others in ((1, 2), (0, 2))]
        z, y = (slice(int(each[0]), int(each[-1]) + 1) for each in used)
        bits = np.unpackbits(self.words[z, y].view(np.uint8), axis=2, bitorder="little")
        columns = np.flatnonzero(bits.any(axis=(0, 1)))
        x = slice(int(columns[0]), int(columns[-1]) + 1)
        box = [
            slice(origin + span.start, origin + span.stop)
            for origin, span in zip(self.origin, (z, y, x), strict=True)
        ]
        back = np.argsort(frame.order)
        return tuple(box[axis] for axis in back), bits[..., x].view(bool).transpose(back)

    def _shift(self, other: "Mask") -> tuple[int, int, int]:
        """Return the index in `words` at which the other box starts."""
        z, y, x = (there - here for here, there in zip(self.origin, other.origin, strict=True))
        return z, y, x // 64


def blank_mask(low: Sequence[int], high: Sequence[int]) -> Mask:
    """Make an empty mask with room for the voxels from the first to the last z, y and x."""
    origin = (low[0] - 1, low[1] - 1, (low[2] // 64 - 1) * 64)
    depth, height = high[0] + 3 - origin[0], high[1] + 3 - origin[1]
    words = np.zeros((depth, height, (high[2] + 1 - origin[2]) // 64 + 2), np.uint64)
    return Mask(words, np.zeros((depth, height), bool), origin)


def paint(parts: Sequence[Runs], frame: Frame) -> Mask:
    """Make the mask of all the voxels in `parts`, whichever way each was stored."""
    if not parts:
        return Mask(np.zeros((0, 0, 0), np.uint64), np.zeros((0, 0), bool), (0, 0, 0))
    boxes = [_box(runs, frame) for runs in parts]
    low = [min(box[axis][0] for box in boxes) for axis in range(3)]
    high = [max(box[axis][1] for box in boxes) for axis in range(3)]
    mask = blank_mask(low, high)
    origin, (_, height, width) = mask.origin, mask.words.shape
    for runs in parts:
        _paint(
            runs.starts,
            runs.stops,
            *runs.layout.sizes[1:],
            _addressing(runs, frame, origin, (height * width * 64, width * 64, 1)),
            _addressing(runs, frame, origin, (height, 1, 0)),
            mask.words.reshape(-1),
            mask.rows.reshape(-1),
        )
    return mask


def _box(runs: Runs, frame: Frame) -> list[list[int]]:
    """Return the first and last index along z, y and x."""
    stored = _stored_box(runs.starts, runs.stops, *runs.layout.sizes[1:])
    box = {
        axis: sorted(first + step * index for index in ends)
        for (axis, first, step), ends in zip(_walks(runs.layout, frame), stored, strict=True)
    }
    return [box[axis] for axis in frame.order]


def _addressing(
    runs: Runs, frame: Frame, origin: tuple[int, ...], strides: tuple[int, ...]
) -> tuple[int, ...]:
    """Return the address of the first stored voxel, and the step along each stored axis."""
    base = -sum(start * stride for start, stride in zip(origin, strides, strict=True))
    steps = []
    for axis, first, step in _walks(runs.layout, frame):
        stride = strides[frame.order.index(axis)]
        base += first * stride
        steps.append(step * stride)
    return (base, *steps)


def _walks(layout: Layout, frame: Frame) -> list[tuple[int, int, int]]:
    """For each stored axis, return the grid's axis, the first index there and the direction."""
    return [
        (axis, frame.shape[axis] - 1 - cut, -1) if flip else (axis, cut, 1)
        for axis, flip, cut in zip(layout.axes, layout.flips, layout.corner, strict=True)
    ]


@kernel
def _count_shared(
    words: np.ndarray,
    rows: np.ndarray,
    other_words: np.ndarray,
    other_rows: np.ndarray,
    shift: tuple[int, int, int],
) -> int:
    dz, dy, dw = shift
    count = 0
    for z in range(max(dz, 0), min(words.shape[0], dz + other_words.shape[0])):
        for y in range(max(dy, 0), min(words.shape[1], dy + other_words.shape[1])):
            if rows[z, y] and other_rows[z - dz, y - dy]:
                for w in range(max(dw, 0), min(words.shape[2], dw + other_words.shape[2])):
                    count += count_ones(words[z, y, w] & other_words[z - dz, y - dy, w - dw])
    return count


@kernel
def _stored_box(
    starts: np.ndarray, stops: np.ndarray, height: int, width: int
) -> tuple[tuple[int, int], ...]:
    y_low, y_high, x_low, x_high = height, 0, width, 0
    for run in range(len(starts)):
        at, stop = signed(starts[run]), signed(stops[run])
        while at < stop:
            _, y, x = _unravel(at, height, width)
            length = min(stop - at, width - x)
            y_low, y_high = min(y_low, y), max(y_high, y)
            x_low, x_high = min(x_low, x), max(x_high, x + length - 1)
            at += length
    plane = height * width
    return (starts[0] // plane, (stops[-1] - 1) // plane), (y_low, y_high), (x_low, x_high)


@kernel
def _paint(
    starts: np.ndarray,
    stops: np.ndarray,
    height: int,
    width: int,
    to_bit: tuple[int, ...],
    to_row: tuple[int, ...],
    words: np.ndarray,
    rows: np.ndarray,
) -> None:
    for run in range(len(starts)):
        at, stop = signed(starts[run]), signed(stops[run])
        while at < stop:
            z, y, x = _unravel(at, height, width)
            length = min(stop - at, width - x)
            at += length
            bit = to_bit[0] + z * to_bit[1] + y * to_bit[2] + x * to_bit[3]
            row = to_row[0] + z * to_row[1] + y * to_row[2] + x * to_row[3]
            if to_row[3] == 0:  # the run lies along a row, so fill it a word at a time
                rows[row] = True
                bit = min(bit, bit + (length - 1) * to_bit[3])
                set_bits(words, bit, length)
            else:
                single = np.uint64(1) << np.uint64(bit & 63)
                for step in range(length):
                    rows[np.uint64(row + step * to_row[3])] = True
                    words[np.uint64((bit + step * to_bit[3]) >> 6)] |= single


@kernel
def set_bits(words: np.ndarray, bit: int, length: int) -> None:
    """Set so many bits of a flat array of words, from this one on."""
    while length:
        piece = min(length, 64 - (bit & 63))
        words[bit >> 6] |= ~np.uint64(0) >> np.uint64(64 - piece) << np.uint64(bit & 63)
        bit += piece
        length -= piece


@kernel
def _unravel(position: int, height: int, width: int) -> tuple[int, int, int]:
    row = signed(np.uint32(position) // np.uint32(width))
    z = signed(np.uint32(row) // np.uint32(height))
    return z, row - z * height, position - row * width
