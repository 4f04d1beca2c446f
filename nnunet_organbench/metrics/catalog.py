"""One record for each metric, read by scoring, the statistics and the report."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Final, Literal, TypeAlias

from nnunet_organbench.metrics.overlap import dice, iou, share

if TYPE_CHECKING:
    from nnunet_organbench.metrics.pair import Pair

COMPUTED: Final = "computed"  # the metric's own computation copes with an empty mask
DIAGONAL: Final = "diagonal"  # the length of the image's diagonal
# The score of an organ that is empty on either side. None leaves it empty.
EmptyRule: TypeAlias = float | Literal["computed", "diagonal"] | None

# A group is scored as a whole. The core always is.
CORE, LESIONS, RADIOTHERAPY, CROP, OWN = "core", "lesions", "radiotherapy", "crop", "own"


@dataclass(frozen=True)
class Metric:
    """A column of `cases.csv`: how it is computed, and how to read it.

    Attributes:
        higher_is_better: None if the metric has a sign and 0 is best. Errors in both directions
            cancel in its mean, so it is described, but never ranked or tested.
        compute: None if the scores come from a table.
        lowest, highest: The range of its values.
        missed, spurious, absent: Its value if the prediction, the reference or both are empty.
        digits: The decimals that it is shown with.
        definition: A sentence for the report.
        tested: Whether the models are tested on it, and verdicts speak of it.
    """

    column: str
    label: str
    unit: str
    higher_is_better: bool | None
    compute: "Callable[[Pair], float] | None" = field(default=None, compare=False, repr=False)
    lowest: float = 0.0
    highest: float = math.inf
    missed: EmptyRule = None
    spurious: EmptyRule = None
    absent: EmptyRule = None
    digits: int = 2
    group: str = CORE
    definition: str = ""
    tested: bool = field(default=False, compare=False)

    @property
    def is_share(self) -> bool:
        """Whether it runs from 0 to 1."""
        return (self.lowest, self.highest) == (0, 1)

    @property
    def is_distance(self) -> bool:
        """Whether it is a distance in mm that a missed organ does not have."""
        return self.missed == DIAGONAL

    def rule(self, status: str) -> EmptyRule:
        """Return how an organ with this status gets its score."""
        return COMPUTED if status == "found" else getattr(self, status)


_Compute: TypeAlias = "Callable[[Pair], float]"


def _share(column: str, label: str, compute: _Compute, **rest: Any) -> Metric:
    rest = {"missed": 0.0, "spurious": 0.0} | rest
    return Metric(column, label, "", True, compute, highest=1.0, digits=3, **rest)


def _distance(column: str, label: str, compute: _Compute, **rest: Any) -> Metric:
    return Metric(column, label, "mm", False, compute, missed=DIAGONAL, **rest)


def _nsd(place: int, pair: "Pair") -> float:
    return pair.boundary.nsd[place]


_CORE = (
    _share("dice", "Dice", lambda p: dice(*p.counts), tested=True),
    _share("iou", "IoU", lambda p: iou(*p.counts)),
    _share("precision", "Precision", lambda p: share(p.shared, p.prediction.count), missed=None),
    _share("recall", "Recall", lambda p: share(p.shared, p.reference.count), spurious=None),
    _distance("hd95_mm", "HD95", lambda p: p.boundary.hd95, tested=True),
    _distance("hd_mm", "HD", lambda p: p.boundary.hd),
    _distance("assd_mm", "ASSD", lambda p: p.boundary.assd),
    _share("nsd", "NSD", partial(_nsd, 0), tested=True),
)

# NSD is also stored at these tolerances, to show whether a ranking depends on the one chosen.
NSD_SWEEP_MM = {"nsd_1mm": 1.0, "nsd_2mm": 2.0, "nsd_3mm": 3.0, "nsd_5mm": 5.0}
NSD_SWEEP = tuple(
    _share(column, f"NSD at {mm:g} mm", partial(_nsd, place))
    for place, (column, mm) in enumerate(NSD_SWEEP_MM.items(), 1)
)

# False lesions count in a case with no true one, and so does having none there.
_lesion = partial(Metric, missed=COMPUTED, spurious=COMPUTED, absent=COMPUTED, group=LESIONS)
_lesion_share = partial(_lesion, unit="", higher_is_better=True, highest=1.0, digits=3)
_tally = partial(_lesion, absent=0.0)
_LESIONS = (
    _lesion_share(
        "lesion_f1",
        "Lesion F1",
        compute=lambda p: p.lesions.f1,
        definition="Lesion F1 is 2 found / (2 found + missed + false lesions).",
        tested=True,
    ),
    _lesion_share(
        "lesion_sensitivity", "Lesion sensitivity", compute=lambda p: p.lesions.sensitivity
    ),
    _lesion_share("lesion_precision", "Lesion precision", compute=lambda p: p.lesions.precision),
    _lesion_share(
        "lesion_dice",
        "Lesion-wise Dice",
        compute=lambda p: p.lesions.dice,
        definition="Lesion-wise Dice is the mean over lesions, with 0 for a missed or false one.",
        tested=True,
    ),
    _lesion("lesion_hd95_mm", "Lesion-wise HD95", "mm", False, lambda p: p.lesions.hd95_mm),
    _lesion_share("matched_dice", "Dice of found lesions", compute=lambda p: p.lesions.found_dice),
    _lesion("matched_hd95_mm", "HD95 of found lesions", "mm", False, lambda p: p.lesions.found_mm),
    _tally("found_lesions", "Found lesions", "", True, lambda p: p.lesions.found),
    _tally("missed_lesions", "Missed lesions", "", False, lambda p: p.lesions.missed),
    _tally("false_lesions", "False lesions", "", False, lambda p: p.lesions.false, tested=True),
    _tally("missed_lesion_ml", "Missed volume", "mL", False, lambda p: p.lesions.missed_ml),
    _tally("false_lesion_ml", "False volume", "mL", False, lambda p: p.lesions.false_ml),
)


def _centroid(side: str, pair: "Pair") -> float:
    return pair.prediction.position.centre(side) - pair.reference.position.centre(side)


def _extent(side: str, pair: "Pair") -> float:
    return pair.uncropped.position.reach(side) - pair.reference.position.reach(side)


_editing = partial(Metric, higher_is_better=False, missed=COMPUTED, group=RADIOTHERAPY)
_agreement = partial(_distance, group=RADIOTHERAPY)
_signed = partial(Metric, higher_is_better=None, lowest=-math.inf, group=RADIOTHERAPY)
_RADIOTHERAPY = (
    _editing(
        "apl_mm",
        "APL",
        "mm",
        compute=lambda p: p.path.added_mm,
        definition="Added path length (APL) is the length of the reference's outline that is "
        "farther than the tolerance from the prediction's outline on the same axial slice.",
        digits=1,
        tested=True,
    ),
    _editing(
        "apl_relative",
        "Relative APL",
        "",
        compute=lambda p: p.path.added_mm / p.path.whole_mm,
        highest=1.0,
        digits=3,
    ),
    _editing("missed_slices", "Missed slices", "", compute=lambda p: p.missed_slices),
    _editing("extra_slices", "Extra slices", "", compute=lambda p: p.extra_slices),
    _agreement(
        "mda_mm",
        "MDA",
        lambda p: sum(p.mean_distances) / 2,
        definition="Mean distance to agreement (MDA) is the plain average of the two directions.",
    ),
    _agreement("mda_to_prediction_mm", "MDA to the prediction", lambda p: p.mean_distances[0]),
    _agreement("mda_to_reference_mm", "MDA to the reference", lambda p: p.mean_distances[1]),
    _signed(
        "volume_difference_ml",
        "Volume difference",
        "mL",
        compute=lambda p: (p.prediction.count - p.reference.count) * p.frame.voxel_ml,
        missed=COMPUTED,
        definition="Differences and shifts are the prediction's value less the reference's.",
    ),
    _signed(
        "volume_difference_percent",
        "Relative volume difference",
        "%",
        compute=lambda p: 100 * (p.prediction.count - p.reference.count) / p.reference.count,
        lowest=-100.0,
        missed=COMPUTED,
        digits=1,
    ),
    _agreement(
        "centroid_shift_mm",
        "Centroid shift",
        lambda p: math.dist(p.prediction.position.centre_mm, p.reference.position.centre_mm),
    ),
    *(
        _signed(f"centroid_{side}_mm", f"Centroid, {side}", "mm", compute=partial(_centroid, side))
        for side in ("left", "posterior", "superior")
    ),
    *(
        _signed(f"extent_{side}_mm", f"Extent, {side}", "mm", compute=partial(_extent, side))
        for side in ("left", "right", "anterior", "posterior", "superior", "inferior")
    ),
)

_UNCROPPED = _share(
    "dice_uncropped",
    "Uncropped Dice",
    lambda p: dice(p.shared, p.reference.count, p.uncropped.count),
    group=CROP,
)

METRICS = {metric.column: metric for metric in (*_CORE, _UNCROPPED, *_LESIONS, *_RADIOTHERAPY)}


def group(name: str) -> list[Metric]:
    """Return the built-in metrics of one group."""
    return [metric for metric in METRICS.values() if metric.group == name]


def named(name: str, among: Iterable[Metric]) -> Metric | None:
    """Return the metric with this column, label or heading, in any letter case."""
    wanted, metrics = str(name).strip().casefold(), list(among)
    wanted = "nsd" if wanted.replace("_", " ") == "surface dice" else wanted
    by_column = (m for m in metrics if wanted == m.column.casefold())
    by_label = (
        m for m in metrics if wanted in (m.label.casefold(), f"{m.label} ({m.unit})".casefold())
    )
    return next(by_column, None) or next(by_label, None)
