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


@dataclass(frozen=True, eq=False)
class Runs:
    """The voxels of one label, as ranges of positions in a volume's storage order.

    Attributes:
        axes: The scoring grid's axis for each stored axis, slowest first.
        flips: Whether each stored axis runs against its axis of the scoring grid.
    """

    starts: np.ndarray
    stops: np.ndarray
    axes: tuple[int, ...]
    flips: tuple[bool, ...]


def encode(
    slabs: Iterable[np.ndarray],
    to_ids: Callable[[np.ndarray], np.ndarray],
    axes: tuple[int, ...],
    flips: tuple[bool, ...],
) -> dict[int, Runs]:
    """Find the runs of every label but 0.

    Args:
        slabs: The volume's values in storage order, as flat contiguous arrays.
        to_ids: Turns stored values into unsigned label ids. It sees one value for each run.
    """
    pieces = []
    offset = 0
    edges = np.empty(0, np.uint32)
    for slab in slabs:
        if len(edges) <= len(slab):
            edges = np.empty(len(slab) + 1, np.uint32)
        raw = slab.view(np.uint8)
        raw.flags.writeable = False  # one compiled kernel then serves read-only arrays too
        count = _find_edges(raw, slab.itemsize, edges)
        ids = to_ids(slab[edges[:count]])
        kept = ids.nonzero()[0]
        pieces.append((ids[kept], edges[kept] + offset, edges[kept + 1] + offset))
        offset += len(slab)
    ids, starts, stops = map(np.concatenate, zip(*pieces, strict=True))
    del pieces
    order = np.argsort(ids, kind="stable")
    ids, starts, stops = ids[order], starts[order], stops[order]
    cuts = [0, *np.flatnonzero(ids[1:] != ids[:-1]) + 1, len(ids)]
    return {
        int(ids[first]): Runs(starts[first:end], stops[first:end], axes, flips)
        for first, end in pairwise(cuts)
        if end > first
    }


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
