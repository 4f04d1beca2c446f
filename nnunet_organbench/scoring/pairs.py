"""A reference, prepared once, and the measurement of any number of predictions against it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.labels import LabelSet
from nnunet_organbench.metrics.catalog import NSD_SWEEP_MM
from nnunet_organbench.metrics.conventions import CONVENTIONS
from nnunet_organbench.metrics.distances import measure
from nnunet_organbench.metrics.frame import Frame
from nnunet_organbench.metrics.masks import Mask, paint
from nnunet_organbench.metrics.runs import Runs
from nnunet_organbench.metrics.surfaces import Surface, find_surface
from nnunet_organbench.scoring.rules import (
    DISTANCE_COLUMNS,
    NSD_COLUMNS,
    CaseMeasurements,
    Measurement,
    Rules,
)
from nnunet_organbench.wording import listing

# Past this many distinct values, a volume with no label set is an image and not a label map.
MAX_UNNAMED_LABELS = 1000
# Another label matches "far better" if its Dice is this high, and this many times the organ's.
_LOOKALIKE_DICE = 0.2
_LOOKALIKE_FACTOR = 3

OrganIds = Mapping[str, tuple[int, ...]]


def check_ids(found: Iterable[int], labels: LabelSet | None, source: str | Path) -> None:
    """Refuse ids that the label set does not have."""
    ids = sorted(found)
    if labels is None:
        if len(ids) > MAX_UNNAMED_LABELS:
            raise InputError(
                f"{source} holds {len(ids):,} different values, and the limit without a label set "
                f"is {MAX_UNNAMED_LABELS:,}. Check that it is a label map and not an image."
            )
    elif strangers := [
        label for label in ids if label not in labels.ids and label != labels.ignore
    ]:
        raise InputError(
            f"{source} holds ids that are not in the label set {labels.name}: "
            f"{listing(strangers)}. Give the right set with --labels or --reference-labels."
        )


def named_by_id(found: Iterable[int]) -> OrganIds:
    """Make each id an organ of its own."""
    return {str(label): (label,) for label in sorted(found)}


@dataclass(frozen=True)
class _Organ:
    ids: tuple[int, ...]
    mask: Mask
    surface: Surface | None


class Reference:
    """One case's reference, with the surfaces of its organs. Threads may share it."""

    def __init__(
        self,
        runs: Mapping[int, Runs],
        frame: Frame,
        rules: Rules,
        organs: OrganIds,
        *,
        ignore: int | None = None,
        unscored: OrganIds | None = None,
    ) -> None:
        """Prepare `organs`.

        Args:
            ignore: Whatever is predicted on voxels of this id counts as background.
            unscored: The other labels that a misplaced organ may turn out to match. If None,
                no such match is looked for.
        """
        self._frame = frame
        self._rules = rules
        self._convention = CONVENTIONS[rules.convention]
        self._ignored = None if ignore is None else self._paint(runs, [ignore])
        self._finds_lookalikes = unscored is not None
        self._organs = {}
        for organ, ids in {**(unscored or {}), **organs}.items():
            if (mask := self._paint(runs, ids)).count:
                surface = self._surface(mask) if organ in organs else None
                self._organs[organ] = _Organ(ids, mask, surface)

    def measure(self, runs: Mapping[int, Runs], organs: OrganIds) -> CaseMeasurements:
        """Measure a prediction, in which `organs` have these ids."""
        scored = [organ for organ, prepared in self._organs.items() if prepared.surface]
        measured = {}
        for organ in dict.fromkeys([*scored, *organs]):
            mask = self._paint(runs, organs.get(organ, ()))
            if self._ignored:
                mask = mask.without(self._ignored)
            measured[organ] = self._measure(organ, mask)
            if self._finds_lookalikes and mask.count:
                lookalike = self._lookalike(organ, mask, measured[organ])
                measured[organ] = replace(measured[organ], lookalike=lookalike)
        return CaseMeasurements(self._frame.shape, self._frame.spacing_mm, measured)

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

    def _lookalike(self, organ: str, predicted: Mask, own: Measurement) -> str | None:
        own_ids = set(self._organs[organ].ids if organ in self._organs else ())
        own_dice = 2 * own.overlap / (own.reference + own.predicted)
        best, best_dice = None, max(_LOOKALIKE_DICE, _LOOKALIKE_FACTOR * own_dice)
        for name, other in self._organs.items():
            half = (other.mask.count + predicted.count) / 2
            # Sizes alone rule most labels out, and nested regions overlap by design.
            if min(other.mask.count, predicted.count) / half <= best_dice or own_ids & {*other.ids}:
                continue
            if (dice := other.mask.overlap(predicted) / half) > best_dice:
                best, best_dice = name, dice
        return best

    def _paint(self, runs: Mapping[int, Runs], ids: Sequence[int]) -> Mask:
        return paint([runs[label] for label in ids if label in runs], self._frame)

    def _surface(self, mask: Mask) -> Surface:
        return find_surface(mask, self._frame, elements=self._convention.elements)
