"""Run-length encoding: one pass over a label map finds the voxels of every label.

All later work is on the runs, so a volume is never held whole, and its type and size in bytes
no longer matter.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from nnunet_organbench.compiled import kernel
from nnunet_organbench.metrics.bits import differing_bytes, trailing_zeros


@dataclass(frozen=True)
class Layout:
    """How stored voxels lie on the scoring grid. Each tuple is by stored axis, slowest first.

    Attributes:
        axes: The scoring grid's axis.
        flips: Whether the stored axis runs against that one.
        corner: How many voxels were cut off before the first, if only a box is stored.
    """

    sizes: tuple[int, ...]
    axes: tuple[int, ...] = (0, 1, 2)
    flips: tuple[bool, ...] = (False, False, False)
    corner: tuple[int, ...] = (0, 0, 0)


@dataclass(frozen=True, eq=False)
class Runs:
    """The voxels of one label, as ranges of positions in the order of storage."""

    starts: np.ndarray
    stops: np.ndarray
    layout: Layout


class Encoder:
    """Finds the runs of every label but 0, slab after slab."""

    def __init__(self, to_ids: Callable[[np.ndarray], np.ndarray], layout: Layout) -> None:
        """`to_ids` turns stored values into unsigned label ids. It sees one value for each run."""
        self._to_ids, self._layout = to_ids, layout
        self._pieces: list[tuple[np.ndarray, ...]] = []
        self._edges = np.empty(0, np.uint32)
        self._offset = 0

    def add(self, slab: np.ndarray) -> None:
        """Take the next values, as a flat contiguous array."""
        if len(self._edges) <= len(slab):
            self._edges = np.empty(len(slab) + 1, np.uint32)
        edges, offset = self._edges, self._offset
        raw = slab.view(np.uint8)
        raw.flags.writeable = False  # one compiled kernel then serves read-only arrays too
        count = _find_edges(raw, slab.itemsize, edges)
        ids = self._to_ids(slab[edges[:count]])
        kept = ids.nonzero()[0]
        self._pieces.append((ids[kept], edges[kept] + offset, edges[kept + 1] + offset))
        self._offset += len(slab)

    def finish(self) -> dict[int, Runs]:
        """Return the runs by label id."""
        ids, starts, stops = map(np.concatenate, zip(*self._pieces, strict=True))
        self._pieces.clear()
        order = np.argsort(ids, kind="stable")
        ids, starts, stops = ids[order], starts[order], stops[order]
        cuts = [0, *np.flatnonzero(ids[1:] != ids[:-1]) + 1, len(ids)]
        return {
            int(ids[first]): Runs(starts[first:end], stops[first:end], self._layout)
            for first, end in pairwise(cuts)
            if end > first
        }


def encode(
    slabs: Iterable[np.ndarray], to_ids: Callable[[np.ndarray], np.ndarray], layout: Layout
) -> dict[int, Runs]:
    """Pass all the slabs of one volume through an `Encoder`."""
    encoder = Encoder(to_ids, layout)
    for slab in slabs:
        encoder.add(slab)
    return encoder.finish()


@kernel
def _find_edges(raw: np.ndarray, itemsize: int, edges: np.ndarray) -> int:
    """Write the position at which each run starts, then the end; return the number of runs.

    Each byte is compared with the same byte of the value before it, whatever the type.
    """
    shift = trailing_zeros(itemsize)
    edges[0] = last = 0
    count = 1
    at = itemsize
    while at < len(raw):
        if at + 64 <= len(raw):
            changed, step = differing_bytes(raw, at, at - itemsize), 64
        else:
            changed, step = np.uint64(raw[at] != raw[at - itemsize]), 1
        while changed:
            position = (at + trailing_zeros(changed)) >> shift
            changed &= changed - np.uint64(1)
            edges[count] = position
            count += position != last
            last = position
        at += step
    edges[count] = len(raw) >> shift
    return count
