"""A reference, prepared once, and the measurement of any number of predictions against it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from nnunet_organbench.io.structures import Structures
from nnunet_organbench.metrics.catalog import NSD_SWEEP_MM
from nnunet_organbench.metrics.conventions import CONVENTIONS
from nnunet_organbench.metrics.distances import measure
from nnunet_organbench.metrics.frame import Frame
from nnunet_organbench.metrics.masks import Mask, paint
from nnunet_organbench.metrics.overlap import dice
from nnunet_organbench.metrics.runs import Runs
from nnunet_organbench.metrics.surfaces import Surface, find_surface
from nnunet_organbench.scoring.rules import (
    DISTANCE_COLUMNS,
    NSD_COLUMNS,
    CaseMeasurements,
    Measurement,
    Rules,
)

# Another label matches "far better" if its Dice is this high, and this many times the organ's.
_LOOKALIKE_DICE = 0.2
_LOOKALIKE_FACTOR = 3

# The structures that make up each organ. If it is empty, each structure is an organ.
Members = Mapping[str, Sequence[str]]


def frame_of(structures: Structures) -> Frame:
    """Return the frame on which structures are painted fastest."""
    grid, parts = structures.grid, structures.parts(structures.voxels)
    return Frame(grid.shape, grid.spacing_mm, parts[0].layout.axes if parts else (2, 1, 0))


@dataclass(frozen=True)
class _Organ:
    parts: frozenset[Runs]
    mask: Mask
    surface: Surface | None


class Reference:
    """One case's reference, with the surfaces of its organs. Threads may share it."""

    def __init__(
        self, truth: Structures, members: Members, rules: Rules, *, finds_lookalikes: bool = True
    ) -> None:
        """Prepare the organs.

        Args:
            finds_lookalikes: Whether to look for a structure that a misplaced organ matches.
        """
        self._frame = frame_of(truth)
        self._rules = rules
        self._convention = CONVENTIONS[rules.convention]
        self._ignored = paint(truth.ignored, self._frame) if truth.ignored else None
        self._finds_lookalikes = finds_lookalikes
        organs = _organs(truth, members)
        used = {name for names in organs.values() for name in names}
        unscored = {name: [name] for name in truth.voxels if finds_lookalikes and name not in used}
        self._organs = {}
        for organ, names in {**unscored, **organs}.items():
            if parts := truth.parts(names):
                mask = paint(parts, self._frame)
                surface = self._surface(mask) if organ in organs else None
                self._organs[organ] = _Organ(frozenset(parts), mask, surface)

    def measure(
        self, predicted: Structures, members: Members, unmatched: Collection[str] = ()
    ) -> CaseMeasurements:
        """Measure a prediction. What it has where the reference is unlabelled is left out.

        Args:
            unmatched: Structures that are not scored, but may be an organ under another name.
        """
        organs = _organs(predicted, members)
        scored = [organ for organ, prepared in self._organs.items() if prepared.surface]
        measured = {}
        for organ in dict.fromkeys([*scored, *organs]):
            mask = paint(predicted.parts(organs.get(organ, ())), self._frame)
            if self._ignored:
                mask = mask.without(self._ignored)
            measured[organ] = own = self._measure(organ, mask)
            if self._finds_lookalikes and mask.count:
                own_dice = dice(own.overlap, own.reference, own.predicted)
                measured[organ] = replace(own, lookalike=self._lookalike(organ, mask, own_dice))
        strays = {
            name: self._lookalike(name, paint(parts, self._frame), 0)
            for name in unmatched
            if (parts := predicted.parts([name]))
        }
        return CaseMeasurements(self._frame.shape, self._frame.spacing_mm, measured, strays)

    def _measure(self, organ: str, predicted: Mask) -> Measurement:
        truth = self._organs.get(organ)
        if not (truth and truth.surface and predicted.count):
            return Measurement(truth.mask.count if truth else 0, predicted.count)
        surface = self._surface(predicted)
        *distances, nsd = self._convention.summarise(
            measure(truth.surface, surface, self._frame),
            measure(surface, truth.surface, self._frame),
            [self._rules.tolerances.of(organ), *NSD_SWEEP_MM.values()],
        )
        boundary = dict(zip(DISTANCE_COLUMNS + NSD_COLUMNS, [*distances, *nsd], strict=True))
        overlap = truth.mask.overlap(predicted)
        return Measurement(truth.mask.count, predicted.count, overlap, boundary)

    def _lookalike(self, organ: str, predicted: Mask, own_dice: float) -> str | None:
        own = self._organs[organ].parts if organ in self._organs else frozenset()
        best, best_dice = None, max(_LOOKALIKE_DICE, _LOOKALIKE_FACTOR * own_dice)
        for name, other in self._organs.items():
            sizes = other.mask.count, predicted.count
            # Sizes alone rule most labels out, and nested regions overlap by design.
            if dice(min(sizes), *sizes) <= best_dice or own & other.parts:
                continue
            if (found := dice(other.mask.overlap(predicted), *sizes)) > best_dice:
                best, best_dice = name, found
        return best

    def _surface(self, mask: Mask) -> Surface:
        return find_surface(mask, self._frame, elements=self._convention.elements)


def _organs(structures: Structures, members: Members) -> Members:
    return members or {name: [name] for name in structures.voxels}
