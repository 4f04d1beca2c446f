"""`quality.csv`: what can be said of each predicted organ without a reference."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cc3d
import numpy as np
import pandas as pd
from scipy.ndimage import find_objects

from nnunet_organbench.inference.manifest import Volumes
from nnunet_organbench.io.file_names import words
from nnunet_organbench.io.predictions import QUALITY, Predictions
from nnunet_organbench.io.readers.formats import Volume
from nnunet_organbench.io.sheets import csv_bytes
from nnunet_organbench.planning.orientation import orientation_of

COLUMNS = (
    *("case", "organ", "label", "volume_ml", "components", "cut_by_border"),
    *("agreement", "voters", "flag", "reason"),
)
LEAST_AGREEMENT = 0.8
# How far a volume may lie outside the training cases' range.
VOLUME_FACTOR = 1.5
# A left organ's centre may lie this far to the right of its twin's, as the heart's chambers can.
_SIDES_MM = 10
_LEFT, _RIGHT = ("left", "l", "lt"), ("right", "r", "rt")


@dataclass(frozen=True)
class Agreement:
    """The mean pairwise Dice of each organ that was found, and between whom."""

    dice: Mapping[str, float]
    voters: Mapping[str, str]


@dataclass(frozen=True)
class _Shape:
    volume_ml: float = 0.0
    components: int = 0
    is_cut: bool = False
    right_mm: float = math.nan


def case_rows(
    labels: np.ndarray,
    image: Volume,
    organs: Mapping[str, tuple[int, ...]],
    agreement: Agreement,
    expected: Mapping[str, Volumes],
    *,
    is_unusual: bool,
) -> list[dict[str, Any]]:
    """Describe each organ of a label map `(Z, Y, X)` on its image's axes.

    Args:
        is_unusual: Whether the scan failed the input checks and was let through.
    """
    shapes = dict(zip(organs, _shapes(labels, image, [*organs.values()]), strict=True))
    swapped = _swapped(shapes) if orientation_of(image) else set()
    rows = []
    for name, shape in shapes.items():
        dice, voters = agreement.dice.get(name), agreement.voters.get(name, "")
        reasons = {
            "the scan failed the input checks": is_unusual,
            f"the {voters} disagree": dice is not None and dice < LEAST_AGREEMENT,
            "left and right are on the wrong sides": name in swapped,
            **(_volume_reasons(shape, expected[name]) if name in expected else {}),
        }
        reason = "; ".join(text for text, applies in reasons.items() if applies)
        values = (
            *(name, " ".join(map(str, organs[name])), float(f"{shape.volume_ml:.6g}")),
            *(shape.components, shape.is_cut, dice and round(dice, 4), voters),
            *(bool(reason), reason),
        )
        rows.append(dict(zip(COLUMNS[1:], values, strict=True)))
    return rows


def write_table(predictions: Predictions) -> list[dict[str, Any]]:
    """Gather the rows from the maps' records, so that earlier runs and other parts count too."""
    written = predictions.written
    with predictions.lock():
        records = {
            case: written.record(case + predictions.ending) for case in predictions.cases_on_disk()
        }
        rows = [
            {"case": case, **row}
            for case, record in sorted(records.items())
            for row in (record.notes.get("quality", ()) if record else ())
        ]
        if rows:
            table = pd.DataFrame(rows, columns=COLUMNS).astype({"agreement": float})
            written.write_bytes(QUALITY, csv_bytes(table))
        else:
            written.remove([QUALITY])
    return rows


def _shapes(labels: np.ndarray, image: Volume, organs: Sequence[Sequence[int]]) -> Iterator[_Shape]:
    boxes = dict(enumerate(find_objects(labels := np.ascontiguousarray(labels)), 1))
    for ids in organs:
        if not (own := [box for label in ids if (box := boxes.get(label))]):
            yield _Shape()
            continue
        ends = np.array([[(part.start, part.stop) for part in box] for box in own])
        low, high = ends[..., 0].min(0), ends[..., 1].max(0)
        crop = labels[*map(slice, low, high)]
        mask = crop == ids[0] if len(ids) == 1 else np.isin(crop, ids)
        rows = mask.sum(2)
        along = rows.sum(1), rows.sum(0), mask.sum((0, 1))
        centre = low + np.array([np.average(range(len(each)), weights=each) for each in along])
        yield _Shape(
            volume_ml=int(rows.sum()) * math.prod(image.grid.spacing_mm) / 1000,
            components=int(cc3d.connected_components(mask.view(np.uint8), return_N=True)[1]),
            is_cut=bool((low == 0).any() or (high == labels.shape).any()),
            right_mm=float(image.grid.affine[0, :3] @ centre[::-1]),
        )


def _volume_reasons(shape: _Shape, known: Volumes) -> dict[str, bool]:
    usual = f"than in training ({known.least:.4g} to {known.most:.4g} ml)"
    is_small = 0 < shape.volume_ml < known.least / VOLUME_FACTOR
    return {
        "not found, though every training case has it": known.always and not shape.volume_ml,
        f"much smaller {usual}": is_small and not shape.is_cut,
        f"much larger {usual}": shape.volume_ml > known.most * VOLUME_FACTOR,
    }


def _swapped(shapes: Mapping[str, _Shape]) -> set[str]:
    """Name the left and right organs whose centres lie the wrong way round."""

    def side(names: tuple[str, ...]) -> dict[tuple[str, ...], str]:
        sided = (organ for organ in shapes if {*words(organ)} & {*names})
        return {tuple(w for w in words(organ) if w not in names): organ for organ in sided}

    lefts, rights = side(_LEFT), side(_RIGHT)
    pairs = ((lefts[rest], rights[rest]) for rest in lefts.keys() & rights.keys())
    return {
        organ
        for left, right in pairs
        if shapes[left].right_mm > shapes[right].right_mm + _SIDES_MM
        for organ in (left, right)
    }
