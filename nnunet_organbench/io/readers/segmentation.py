"""What every reader of structures returns, and the usual kind: one label id a voxel."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.grids import Grid
from nnunet_organbench.io.ids import label_ids
from nnunet_organbench.io.limits import MAX_LABELS
from nnunet_organbench.io.readers.volume import Block, Volume, in_slabs
from nnunet_organbench.metrics.runs import Encoder, Layout, Runs, encode

_SUM_SLACK = 0.05  # probabilities may have been stored in 8 bits


@dataclass(frozen=True)
class Drawing:
    """The structures of one file on a grid, by number. `Structures` describes the fields."""

    voxels: dict[int, Runs]
    outlines: Mapping[int, Sequence[np.ndarray]] = field(default_factory=dict)
    remarks: Mapping[int, Sequence[str]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Segmentation(ABC):
    """A file of structures whose header has been read. Each has a number in the file.

    Attributes:
        files: All that is read, so that a change to any of them can be noticed.
        grid: The grid of the image that was segmented, if the file states it. Contours do not.
        box: If it does not, the voxels that the file stores, if any.
        table: The name of each number, where the numbers are a tool's fixed ids.
        segments: Where numbers only follow the order of drawing, each one's names, best first.
            A segment that nobody named has none.
        is_selective: Whether only what was needed is drawn, so a structure that it lacks may be
            present.
        blank: The segments that are known to have nothing in them.
        notes: What was decided about an unusual header. Each goes after "In FILE,".
    """

    path: Path
    files: tuple[Path, ...]
    grid: Grid | None = None
    box: Grid | None = None
    table: Mapping[int, str] = field(default_factory=dict)
    segments: Mapping[int, tuple[str, ...]] | None = None
    is_selective: bool = False
    blank: frozenset[int] = frozenset()
    notes: tuple[str, ...] = ()

    @abstractmethod
    def check(self, grid: Grid) -> None:
        """Raise `InputError` unless the structures can be laid on `grid`. No voxel is read."""

    @abstractmethod
    def read(self, grid: Grid) -> dict[int, Runs]:
        """Return the voxels on `grid` of each structure that is not empty."""

    def draw(self, grid: Grid) -> Drawing:
        """Do as `read`, and add what only contours have."""
        return Drawing(self.read(grid))


@dataclass(frozen=True, kw_only=True)
class IdMap(Segmentation):
    """A label map. With several channels, a voxel's id is the number of its largest."""

    volume: Volume

    def check(self, grid: Grid) -> None:
        self.volume.grid.turn_to(grid)

    def read(self, grid: Grid) -> dict[int, Runs]:
        volume = self.volume
        layout = stored_layout(volume.grid.shape, volume.grid.turn_to(grid))
        if volume.channels == 1:
            return encode_layers(volume, layout)[0]
        return encode(_likeliest(volume), lambda ids: ids, layout)


def id_map(volume: Volume) -> IdMap:
    """Take a volume for a label map."""
    return IdMap(
        path=volume.path,
        files=volume.files,
        grid=volume.grid,
        table=volume.table,
        notes=volume.notes,
        volume=volume,
    )


def stored_layout(
    shape: Sequence[int], turn: np.ndarray, corner: Sequence[int] = (0, 0, 0)
) -> Layout:
    """Describe voxels in a file's order, in which the first axis is the fastest."""
    axes, signs = turn[::-1].T.astype(int).tolist()
    return Layout(
        tuple(shape[::-1]), tuple(axes), tuple(sign < 0 for sign in signs), tuple(corner[::-1])
    )


def slice_runs(starts: np.ndarray, stops: np.ndarray, grid: Grid, axis: int) -> Runs:
    """Describe ranges in the slices across `axis`, in which the first other axis is the fastest."""
    axes = (axis, *(other for other in (2, 1, 0) if other != axis))
    layout = Layout(tuple(grid.shape[each] for each in axes), axes)
    return Runs(starts.astype(np.uint32), stops.astype(np.uint32), layout)


def encode_layers(volume: Volume, layout: Layout) -> list[dict[int, Runs]]:
    """Find the runs of each id in each channel, in one pass over the file."""

    def to_ids(stored: np.ndarray) -> np.ndarray:
        ids = label_ids(volume.scaled(stored), volume.path, slope=volume.slope)
        # An image has about one run a voxel, so stop before they fill the memory.
        if ids.max() > MAX_LABELS and len(np.unique(ids)) > MAX_LABELS:
            raise InputError(
                f"{volume.path} holds more than {MAX_LABELS:,} different values in a few slices. "
                "Check that it is a label map and not an image."
            )
        return ids

    encoders = [Encoder(to_ids, layout) for _ in range(volume.channels)]
    for channel, slab in volume.blocks():
        encoders[channel].add(slab)
    return [encoder.finish() for encoder in encoders]


def _likeliest(volume: Volume) -> Iterable[np.ndarray]:
    """Yield each voxel's largest channel, if the channels are the classes from background on."""
    ids = np.zeros(volume.grid.size, np.min_scalar_type(volume.channels))
    largest, total = np.zeros((2, len(ids)), np.float32)
    for channel, here, slab in _placed(volume.blocks(), volume.channels):
        if (values := volume.scaled(slab)).any():
            ids[here][values > largest[here]] = channel
            np.maximum(largest[here], values, out=largest[here])
            total[here] += np.abs(values)
    if not 1 - _SUM_SLACK <= total.min() <= total.max() <= 1 + _SUM_SLACK:
        raise InputError(
            f"{volume.path} has {volume.channels} values a voxel that do not add up to 1, so which "
            "label each stands for is unclear. Save one label id a voxel, or one-hot masks or "
            "probabilities with the background first."
        )
    return in_slabs(ids)


def _placed(blocks: Iterable[Block], channels: int) -> Iterator[tuple[int, slice, np.ndarray]]:
    done = [0] * channels
    for channel, slab in blocks:
        yield channel, slice(done[channel], done[channel] + len(slab)), slab
        done[channel] += len(slab)
