"""A reference, prepared once, and the measurement of any number of predictions against it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.structures import Structures
from nnunet_organbench.metrics.catalog import COMPUTED
from nnunet_organbench.metrics.conventions import CONVENTIONS
from nnunet_organbench.metrics.frame import Frame
from nnunet_organbench.metrics.lesions import MATCHINGS
from nnunet_organbench.metrics.masks import Mask, paint
from nnunet_organbench.metrics.overlap import dice
from nnunet_organbench.metrics.pair import Pair
from nnunet_organbench.metrics.runs import Runs
from nnunet_organbench.metrics.shapes import Shape
from nnunet_organbench.scoring.measurements import CaseMeasurements, Measurement, status_of
from nnunet_organbench.scoring.rules import Rules

# Another label matches "far better" if its Dice is this high, and this many times the organ's.
_LOOKALIKE_DICE = 0.2
_LOOKALIKE_FACTOR = 3

# The structures that make up each organ. If it is empty, each structure is an organ.
Members = Mapping[str, Sequence[str]]


def frame_of(structures: Structures) -> Frame:
    """Return the frame on which structures are painted fastest."""
    grid, parts = structures.grid, structures.parts(structures.voxels)
    axes = parts[0].layout.axes if parts else (2, 1, 0)
    return Frame(grid.shape, grid.spacing_mm, axes, grid.affine)


@dataclass(frozen=True)
class _Organ:
    parts: frozenset[Runs]
    shape: Shape
    is_scored: bool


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
        self._remarks = truth.remarks_on(members)
        organs = _organs(truth, members)
        used = {name for names in organs.values() for name in names}
        unscored = {name: [name] for name in truth.voxels if finds_lookalikes and name not in used}
        self._organs = {}
        for organ, names in {**unscored, **organs}.items():
            if parts := truth.parts(names):
                shape = self._shape(truth, names)
                if organ in organs:
                    _ = shape.surface  # now, so that threads do not each find it
                self._organs[organ] = _Organ(frozenset(parts), shape, organ in organs)

    def measure(
        self, predicted: Structures, members: Members, unmatched: Collection[str] = ()
    ) -> CaseMeasurements:
        """Measure a prediction. What it has where the reference is unlabelled is left out.

        Args:
            unmatched: Structures that are not scored, but may be an organ under another name.
        """
        organs = _organs(predicted, members)
        scored = [organ for organ, prepared in self._organs.items() if prepared.is_scored]
        measured = {}
        for organ in dict.fromkeys([*scored, *organs, *self._rules.lesions]):
            drawn = self._shape(predicted, organs.get(organ, ()))
            if self._ignored:
                drawn = replace(drawn, mask=drawn.mask.without(self._ignored), polygons=())
            measured[organ] = self._measure(organ, drawn)
        strays = {
            name: self._lookalike(name, paint(parts, self._frame), 0)
            for name in unmatched
            if (parts := predicted.parts([name]))
        }
        remarks = {"reference": self._remarks, "predicted": predicted.remarks_on(members)}
        frame = self._frame
        return CaseMeasurements(frame.shape, frame.spacing_mm, measured, strays, remarks)

    def _measure(self, organ: str, drawn: Shape) -> Measurement:
        rules, prepared = self._rules, self._organs.get(organ)
        if prepared and prepared.is_scored:
            truth = prepared.shape
        else:
            truth = Shape(paint([], self._frame), self._frame, self._convention)
        kept = drawn.on_slices(truth.slices) if organ in rules.crop and truth.count else drawn
        tolerances_mm = rules.tolerances.of(organ), rules.apl_tolerance_mm
        pair = Pair(truth, kept, drawn, *tolerances_mm, MATCHINGS[rules.lesion_matching])
        status = status_of(truth.count, kept.count)
        try:
            values = {
                metric.column: float(metric.compute(pair))
                for metric in rules.metrics_of(organ)
                if metric.compute and metric.rule(status) == COMPUTED
            }
        except InputError as error:
            raise InputError(f"{organ}: {error}") from None
        lookalike = None
        if self._finds_lookalikes and drawn.count:
            own_dice = dice(pair.shared, truth.count, drawn.count)
            lookalike = self._lookalike(organ, drawn.mask, own_dice)
        lesions = pair.lesions.table if organ in rules.lesions else None
        by_polygons = rules.radiotherapy and pair.has_polygons
        return Measurement(
            truth.count, kept.count, pair.shared, values, lookalike, lesions, by_polygons
        )

    def _shape(self, structures: Structures, names: Sequence[str]) -> Shape:
        """A union's outline is not that of its parts, so it keeps no polygons."""
        drawn = [name for name in names if name in structures.voxels]
        polygons = structures.outlines.get(drawn[0], ()) if len(drawn) == 1 else ()
        mask = paint(structures.parts(names), self._frame)
        return Shape(mask, self._frame, self._convention, polygons)

    def _lookalike(self, organ: str, predicted: Mask, own_dice: float) -> str | None:
        own = self._organs[organ].parts if organ in self._organs else frozenset()
        best, best_dice = None, max(_LOOKALIKE_DICE, _LOOKALIKE_FACTOR * own_dice)
        for name, other in self._organs.items():
            sizes = other.shape.count, predicted.count
            # Sizes alone rule most labels out, and nested regions overlap by design.
            if dice(min(sizes), *sizes) <= best_dice or own & other.parts:
                continue
            if (found := dice(other.shape.mask.overlap(predicted), *sizes)) > best_dice:
                best, best_dice = name, found
        return best


def _organs(structures: Structures, members: Members) -> Members:
    return members or {name: [name] for name in structures.voxels}
