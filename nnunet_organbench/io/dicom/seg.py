"""SEG: frames of pixels, each placed on a grid by its own position."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom.pixels import iter_pixels

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.dicom import remarks
from nnunet_organbench.io.dicom.elements import File, Item, parsing
from nnunet_organbench.io.dicom.pixels import read_whole
from nnunet_organbench.io.dicom.planes import Slice, frames, to_indices
from nnunet_organbench.io.dicom.set_headers import SetHeader, set_header
from nnunet_organbench.io.grids import Grid
from nnunet_organbench.io.limits import require_supported_size
from nnunet_organbench.io.readers.segmentation import Drawing, Segmentation, slice_runs
from nnunet_organbench.io.readers.volume import millimetres
from nnunet_organbench.metrics.runs import Layout, Runs, encode

# How far rounded positions and pixel sizes may move a pixel, in voxels.
_SLACK = 0.2


@dataclass(frozen=True, kw_only=True)
class Seg(Segmentation):
    """A BINARY, FRACTIONAL or LABELMAP segmentation.

    Attributes:
        first: Its first frame. The others differ only in position.
        positions, numbers: Those of each frame and its segment. A label map's number is 0.
        threshold: The least value that is inside a segment. None for a label map.
        background: The values of a label map that are no structure.
    """

    header: SetHeader
    first: Slice
    positions: np.ndarray
    numbers: Sequence[int]
    threshold: float | None
    background: frozenset[int]

    def check(self, grid: Grid) -> None:
        self.header.check(grid)
        if grid.size > 1:  # a case with no images has one voxel, and an error that says so
            self._placement(grid)

    def read(self, grid: Grid) -> dict[int, Runs]:
        return self.draw(grid).voxels

    def draw(self, grid: Grid) -> Drawing:
        if grid.size == 1:
            return Drawing({})
        axes, signs, corners = self._placement(grid)
        axis = 3 - sum(axes)
        plane = grid.size // grid.shape[axis]
        pieces: dict[int, dict[int, Runs]] = defaultdict(dict)
        said: dict[int, list[str]] = {}
        with parsing(self.path):
            for frame, number, corner in zip(self._frames(), self.numbers, corners, strict=True):
                pasted, cut = _pasted(frame, axes, signs, corner, grid)
                for label in self._segments(number, np.unique(cut)):
                    said[label] = [remarks.BEYOND]
                runs = encode([pasted.reshape(-1)], lambda ids: ids, Layout(()))
                for label in self._segments(number, [*runs]):
                    own = runs[1 if number else label]
                    if pieces[label].setdefault(int(corner[axis]), own) is not own:
                        raise ValueError("a segment has two frames at one position")
        voxels = {}
        for label, by_slice in pieces.items():
            ordered = sorted(by_slice.items())
            starts = np.concatenate([runs.starts + index * plane for index, runs in ordered])
            stops = np.concatenate([runs.stops + index * plane for index, runs in ordered])
            voxels[label] = slice_runs(starts, stops, grid, axis)
            if len(ordered) > 2 and np.diff(sorted(by_slice)).min() > 1:
                said.setdefault(label, []).append(remarks.SKIPS)
        return Drawing(voxels, remarks=said)

    def _segments(self, number: int, values: Sequence[int] | np.ndarray) -> list[int]:
        """Return the structures that these values stand for in a frame of the segment `number`."""
        labels = {number or int(value) for value in values if value} - self.background
        if strangers := labels - {*(self.segments or ())}:
            raise ValueError(f"it has voxels of a segment {min(strangers)} that it does not list")
        return sorted(labels)

    def _placement(self, grid: Grid) -> tuple[list[int], np.ndarray, np.ndarray]:
        """Return the grid's axis and direction for rows and columns, and each frame's corner."""
        affine, first = to_indices(grid), self.first
        steps = (first.axes[:2].T * first.spacing_mm).T @ affine[:3, :3].T
        corners = self.positions @ affine[:3, :3].T + affine[:3, 3]
        whole = np.rint(steps)
        cause = None
        if np.any(np.abs(whole).sum(axis=1) != 1) or np.any(
            first.shape @ np.abs(steps - whole) > _SLACK
        ):
            cause = "its pixels have another size or direction"
        elif np.abs(corners - np.rint(corners)).max() > _SLACK:
            cause = "its frames lie between the voxels or slices"
        if cause:
            raise InputError(
                f"{self.path} is not on the grid of {grid.source}: {cause}. Nothing is resampled, "
                "so export it on the grid of the images, and give those images."
            )
        axes = np.abs(whole).argmax(axis=1).tolist()
        return axes, whole.sum(axis=1), np.rint(corners).astype(int)

    def _frames(self) -> Iterator[np.ndarray]:
        """Yield each frame as a label map, or as a mask of ones."""
        head, (columns, rows) = File(self.path), self.first.shape
        syntax = head.head.file_meta.get("TransferSyntaxUID")
        if head.short("BitsAllocated") > 1 or (syntax and syntax.is_compressed):
            for frame in iter_pixels(read_whole(self.path), raw=True):
                yield frame if self.threshold is None else (frame >= self.threshold).view(np.uint8)
            return
        # A frame need not fill whole bytes, and the next one starts at the very next bit.
        packed = np.frombuffer(File(self.path, "PixelData").raw("PixelData"), np.uint8)
        size = rows * columns
        if 8 * len(packed) < size * len(self.numbers):
            raise EOFError("it ends before its last frame")
        for start in range(0, size * len(self.numbers), size):
            bits = np.unpackbits(packed[start // 8 : (start + size + 7) // 8], bitorder="little")
            yield bits[start % 8 :][:size].reshape(rows, columns)


def open_seg(path: Path) -> Seg:
    """List the segments, and read where each frame lies."""
    file = File(path, "PerFrameFunctionalGroupsSequence")
    header, kind = set_header(file), file.text("SegmentationType")
    if not (found := [*frames(file)]):
        raise ValueError("it has no frames")
    planes, first = [plane for plane, _ in found], found[0][0]
    require_supported_size((*first.shape, 1), str(path))
    if not all(map(first.is_like, planes)):
        raise ValueError("its frames differ in pixel size or direction")
    given = [(s.short("SegmentNumber"), _name(s, file)) for s in file.items("SegmentSequence")]
    is_map, names = kind == "LABELMAP", header.names(given)
    padding = {0, file.short("PixelPaddingValue")} if is_map else set()
    names = {number: name for number, name in names.items() if number not in padding}
    shared = file.items("SharedFunctionalGroupsSequence")
    numbers = [0 if is_map else _number([own, *shared]) for _, own in found]
    positions = np.array([plane.position for plane in planes])
    half = (file.short("MaximumFractionalValue") or 255) / 2 if kind == "FRACTIONAL" else 1
    return Seg(
        path=path,
        files=(path,),
        box=_box(planes, positions),
        segments=names,
        is_selective=True,
        blank=frozenset(() if is_map else names.keys() - {*numbers}),
        notes=("a voxel is inside from half the largest fraction on",) * (kind == "FRACTIONAL"),
        header=header,
        first=first,
        positions=positions,
        numbers=numbers,
        threshold=None if is_map else half,
        background=frozenset(padding | dict(given).keys() - names.keys()),
    )


def _name(segment: Item, file: File) -> str:
    codes = segment.items("SegmentedPropertyTypeCodeSequence")
    meanings = (code.text("CodeMeaning", file.encodings) for code in codes)
    return segment.text("SegmentLabel", file.encodings) or next(meanings, "")


def _number(groups: Sequence[Item]) -> int:
    for group in groups:
        for each in group.items("SegmentIdentificationSequence"):
            if number := each.short("ReferencedSegmentNumber"):
                return number
    raise ValueError("one of its frames names no segment")


def _box(planes: Sequence[Slice], positions: np.ndarray) -> Grid:
    """Return the grid from the first frame to the last, for use when there are no images."""
    along = positions @ planes[0].axes[2]
    lowest, along = planes[int(along.argmin())], along - along.min()
    steps = np.diff(np.unique(along))
    # Empty frames may be left out, so the least distance between frames is the second choice.
    choices = lowest.step_mm, min(steps[steps > 1e-2], default=0), lowest.thickness_mm, 1.0
    usable = [float(step) for step in choices if step > 1e-3]
    fits = (step for step in usable if np.abs(along / step - np.rint(along / step)).max() < _SLACK)
    step = next(fits, usable[0])
    shape = (*lowest.shape, round(along.max() / step) + 1)
    require_supported_size(shape, str(lowest.path))
    spacing_mm = tuple(map(millimetres, (*lowest.spacing_mm, step)))
    return Grid(str(lowest.path), shape, spacing_mm, lowest.affine(step))


def _pasted(
    frame: np.ndarray, axes: list[int], signs: np.ndarray, corner: np.ndarray, grid: Grid
) -> tuple[np.ndarray, np.ndarray]:
    """Return a frame as a whole slice of the grid, and the values that fall outside the grid."""
    plane = np.zeros([grid.shape[axis] for axis in sorted(axes, reverse=True)], frame.dtype)
    if not 0 <= corner[axis := 3 - sum(axes)] < grid.shape[axis]:
        return plane, frame[frame > 0]
    # Both are indexed by column and then by row, and run in the grid's directions.
    source, target = frame.T[:: int(signs[0]), :: int(signs[1])], plane.T
    target = target if axes[0] < axes[1] else plane
    starts = corner[axes] - np.where(signs < 0, np.subtract(source.shape, 1), 0)
    low, high = starts.clip(0, target.shape), (starts + source.shape).clip(0, target.shape)
    inner = tuple(map(slice, (low - starts).clip(0), (high - starts).clip(0)))
    target[tuple(map(slice, low, high))] = source[inner]
    if source[inner].size == source.size:
        return plane, frame[:0]
    outer = source.copy()
    outer[inner] = 0
    return plane, outer[outer > 0]
