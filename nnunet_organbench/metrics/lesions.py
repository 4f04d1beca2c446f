"""Lesions: the connected parts of an organ, matched between the reference and a prediction."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from nnunet_organbench.metrics.components import Components
from nnunet_organbench.metrics.overlap import share
from nnunet_organbench.metrics.shapes import Shape

STATUSES = ("found", "missed", "false", "too small")
_FOUND, _MISSED, _FALSE, _TOO_SMALL = range(4)


@dataclass(frozen=True)
class Matching:
    """A rule that says which predicted parts find a true lesion.

    Attributes:
        text: The rule, for the reader.
        dilation: With 0, a part finds the lesion with which its IoU is 0.5 or more. Otherwise
            each lesion grows by so many voxels, and all the parts that it then touches find it.
        smallest_mm3: True lesions up to this volume are left out.
        penalty_mm: The HD95 of a missed or false lesion. Default: the image's diagonal.
        nothing: Lesion-wise Dice and HD95 where there is no lesion on either side.
    """

    text: str
    dilation: int = 0
    smallest_mm3: float = 0
    penalty_mm: float | None = None
    nothing: tuple[float, float] = (math.nan, math.nan)


def _brats(dilation: int, smallest_mm3: float) -> Matching:
    text = (
        f"As in BraTS 2023, true lesions grow by {dilation} voxel{'s' * (dilation > 1)}, and those "
        "that then touch are one. Every predicted part that a grown lesion overlaps finds it. True "
        f"lesions up to {smallest_mm3} mm³ are left out. A missed or false lesion has an HD95 of "
        "374 mm. A case with no lesion on either side has a lesion-wise Dice of 1 and HD95 of 0."
    )
    return Matching(text, dilation, smallest_mm3, 374.0, (1.0, 0.0))


MATCHINGS = {
    "panoptica": Matching(
        "As in panoptica, a predicted part finds a true lesion if their IoU is 0.5 or more. A "
        "missed or false lesion has the image's diagonal as its HD95."
    ),
    "brats": _brats(3, 50),
    "brats-men": _brats(1, 50),
    "brats-met": _brats(1, 2),
}


class Lesions:
    """One organ's lesions in one case. The other attributes are those of the metrics.

    Attributes:
        table: Columns with a row for each true lesion and then each false one, largest first.
            `status` is a place in `STATUSES`.
    """

    def __init__(self, table: Mapping[str, np.ndarray], rule: Matching, diagonal_mm: float) -> None:
        self.table = table
        found, missed, false = (table["status"] == each for each in (_FOUND, _MISSED, _FALSE))
        self.found, self.missed, self.false = (int(each.sum()) for each in (found, missed, false))
        self.missed_ml = float(table["reference_ml"][missed].sum())
        self.false_ml = float(table["predicted_ml"][false].sum())
        wrong = self.missed + self.false
        self.f1 = share(2 * self.found, 2 * self.found + wrong)
        self.sensitivity = share(self.found, self.found + self.missed)
        self.precision = share(self.found, self.found + self.false)
        dice, mm = (float(table[column][found].sum()) for column in ("dice", "hd95_mm"))
        self.found_dice, self.found_mm = share(dice, self.found), share(mm, self.found)
        self.dice, self.hd95_mm = rule.nothing
        if every := self.found + wrong:
            self.dice = dice / every
            self.hd95_mm = (mm + wrong * (rule.penalty_mm or diagonal_mm)) / every


def match_lesions(reference: Shape, prediction: Shape, rule: Matching) -> Lesions:
    """Split both sides into lesions, match them, and score each true one against its finders."""
    frame = reference.frame
    true, drawn = Components(reference, rule.dilation), Components(prediction)
    lesion, part, shared = true.overlaps(drawn)
    if rule.dilation:
        overlap = np.bincount(lesion, shared, len(true))
        lesion, part = true.neighbours(drawn, rule.dilation)
    else:
        # Two parts that each covered half of a lesion would touch, so matches are one to one.
        matched = 3 * shared >= true.sizes[lesion] + drawn.sizes[part]
        lesion, part = lesion[matched], part[matched]
        overlap = np.bincount(lesion, shared[matched], len(true))
    predicted = np.bincount(lesion, drawn.sizes[part], len(true))
    dice = 2 * overlap / (true.sizes + predicted)
    status = np.where(predicted > 0, _FOUND, _MISSED)
    status[true.sizes * math.prod(frame.spacing_mm) <= rule.smallest_mm3] = _TOO_SMALL

    hd95_mm = np.where(dice == 1, 0, np.nan)
    ends = np.searchsorted(lesion, np.arange(len(true) + 1))
    finders = lru_cache(1)(drawn.shape)  # one large part may find many lesions in a row
    for each in np.flatnonzero((status == _FOUND) & (dice < 1)).tolist():
        parts = tuple(part[ends[each] : ends[each + 1]])
        hd95_mm[each] = reference.convention.hd95(*true.shape((each,)).distances(finders(parts)))

    false = np.flatnonzero(np.bincount(part, minlength=len(drawn)) == 0)
    zeros = np.zeros(len(false))
    i, j, k = np.vstack([true.centres, drawn.centres[false]]).T
    table = {
        "status": np.append(status, np.full(len(false), _FALSE)),
        "reference_ml": np.append(true.sizes, zeros) * frame.voxel_ml,
        "predicted_ml": np.append(predicted, drawn.sizes[false]) * frame.voxel_ml,
        "dice": np.append(dice, zeros),
        "hd95_mm": np.append(hd95_mm, zeros + np.nan),
        **{"centre_i": i, "centre_j": j, "centre_k": k},
    }
    sizes = np.append(true.sizes, drawn.sizes[false])
    order = np.lexsort((i, j, k, -sizes, table["status"] == _FALSE))
    return Lesions({name: each[order] for name, each in table.items()}, rule, frame.diagonal_mm)
