"""The three meanings of HD95, HD, ASSD and NSD, each that of one library."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nnunet_organbench.metrics.distances import Distances

_SHARE = 0.95


@dataclass(frozen=True)
class Convention:
    """What a library takes for the surface, and how it sums up the distances.

    Attributes:
        elements: Surface elements weighted by area, or else border voxels, counted.
        hd95: From the distances in the two directions.
        precision: The type in which distances are compared with a tolerance.
    """

    elements: bool
    hd95: Callable[[Distances, Distances], float]
    precision: type[np.floating] = np.float64

    def summarise(
        self, there: Distances, back: Distances, tolerances_mm: Sequence[float]
    ) -> tuple[float, float, float, list[float]]:
        """Return HD95, HD, ASSD and the NSD at each tolerance. The last two pool both surfaces."""
        limits = np.array(tolerances_mm, self.precision)
        total, summed_mm, covered = 0.0, 0.0, np.zeros(len(limits))
        for one in (there, back):
            within = np.searchsorted(one.mm.astype(self.precision, copy=False), limits, "right")
            covered += [one.weights[:end].sum() for end in within]
            total += float(one.weights.sum())
            summed_mm += float((one.mm * one.weights).sum())
        hd = float(max(there.mm[-1], back.mm[-1]))
        return self.hd95(there, back), hd, summed_mm / total, (covered / total).tolist()


def _pooled(there: Distances, back: Distances) -> tuple[np.ndarray, np.ndarray]:
    mm = np.concatenate((there.mm, back.mm))
    order = np.argsort(mm, kind="stable")
    return mm[order], np.concatenate((there.weights, back.weights))[order]


def _by_area(distances: Distances) -> float:
    """Return the least distance within which 95% of the area lies."""
    mm, shares = distances.mm, np.cumsum(distances.weights) / distances.weights.sum()
    if np.ptp(np.searchsorted(shares, [_SHARE - 1e-10, _SHARE + 1e-10])):
        # At exactly 95%, rounding decides between two distances that may be far apart. Add up
        # in surface-distance's order, so that it decides the same way.
        mm, areas = distances.by_point()
        order = np.lexsort((areas, mm))
        mm, shares = mm[order], np.cumsum(areas[order]) / areas[order].sum()
    return float(mm[np.searchsorted(shares, _SHARE)])


def _by_count(mm: np.ndarray, counts: np.ndarray, precision: type[np.floating]) -> float:
    """Return the 95th percentile, interpolated. MONAI holds even the 0.95 in float32."""
    ends = np.cumsum(counts)
    rank = float(precision(_SHARE)) * (ends[-1] - 1)
    below, above = mm[np.searchsorted(ends, [np.floor(rank), np.ceil(rank)], side="right")]
    return float(below + (above - below) * (rank % 1))


CONVENTIONS = {
    "deepmind": Convention(True, lambda *both: max(map(_by_area, both))),
    "monai": Convention(
        False,
        lambda *both: max(_by_count(one.mm, one.weights, np.float32) for one in both),
        np.float32,
    ),
    "medpy": Convention(False, lambda *both: _by_count(*_pooled(*both), np.float64)),
}
