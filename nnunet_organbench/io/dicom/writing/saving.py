"""From structures on a series' grid, or a label map, to a DICOM file."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from nnunet_organbench.errors import InputError, unknown_choice
from nnunet_organbench.io.dicom.series import Series
from nnunet_organbench.io.dicom.writing.document import MAX_NAME_BYTES, Part, short_text
from nnunet_organbench.io.dicom.writing.rtstruct import structure_set
from nnunet_organbench.io.dicom.writing.seg import segmentation
from nnunet_organbench.io.labels import LabelSet
from nnunet_organbench.io.structures import NamedFile, open_segmentation
from nnunet_organbench.metrics.frame import Frame
from nnunet_organbench.metrics.masks import paint
from nnunet_organbench.metrics.runs import Runs

WRITERS = {"rtstruct": structure_set, "seg": segmentation}


def file_name(case: str, kind: str) -> str:
    """Name a case's file."""
    return f"{case}.{kind}.dcm"


def check_names(kind: str, names: Sequence[str]) -> None:
    """Refuse a format that we do not write, or a name that DICOM cannot hold."""
    if kind not in WRITERS:
        raise InputError(unknown_choice("format", kind, WRITERS))
    for name in names:
        if not name or short_text(name) != name.strip():
            raise InputError(
                f"DICOM cannot hold the name {name!r}. Use 1 to {MAX_NAME_BYTES} letters, and no "
                "backslash."
            )


def save_structures(
    kind: str, series: Series, voxels: Mapping[str, Sequence[Runs]], path: Path, model: str = ""
) -> None:
    """Write structures that were read on the series' grid. They may overlap, or be empty."""
    check_names(kind, [*voxels])
    frame = Frame(series.grid.shape, series.grid.spacing_mm, (2, 1, 0))

    def part_of(name: str) -> Part:
        if not voxels[name]:
            return Part(np.zeros((0, 0, 0), bool))
        box, inside = paint(voxels[name], frame).crop(frame)
        return Part(inside, tuple(span.start for span in box))

    WRITERS[kind](series, [*voxels], part_of, model).save_as(path, enforce_file_format=True)


def save_label_map(
    kind: str,
    series: Series,
    label_map: Path,
    organs: Mapping[str, Sequence[int]],
    path: Path,
    model: str = "",
) -> None:
    """Write a label map that lies on the series' grid, in any orientation.

    Args:
        organs: The ids of each structure, by the name that it gets. Regions may share ids.
    """
    labels = LabelSet(f"of {model or 'the model'}", {n: tuple(ids) for n, ids in organs.items()})
    found = NamedFile(open_segmentation(label_map), labels).read(series.grid)
    save_structures(kind, series, {name: found.parts([name]) for name in organs}, path, model)
