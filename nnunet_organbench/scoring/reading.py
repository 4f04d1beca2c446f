"""A case's files as runs on the reference's grid, or as arrays to draw."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from nnunet_organbench.errors import InputError
from nnunet_organbench.metrics.runs import Runs, encode
from nnunet_organbench.scoring.pairs import check_ids, named_by_id
from nnunet_organbench.scoring.scores import CaseMaps
from nnunet_organbench.scoring.sides import WHOLE_MAP, Side
from nnunet_organbench.volumes.formats import Volume, open_volume
from nnunet_organbench.volumes.labels import LabelSet
from nnunet_organbench.volumes.maps import list_volumes, read_image, read_label_map, volume_ids

# A file's first axis is its fastest.
STORED_AXES = (2, 1, 0)


def read_runs(
    label: int, volume: Volume, grid: Volume, labels: LabelSet | None
) -> Mapping[int, Runs]:
    """Read and check a label map, or the mask that stands for `label`."""
    turn = volume.turn_to(grid)
    axes = tuple(turn.axes.index(axis) for axis in STORED_AXES)
    flips = tuple(turn.flips[axis] for axis in axes)
    runs = encode(volume.slabs(), partial(volume_ids, volume), axes, flips)
    if label == WHOLE_MAP:
        check_ids(runs, labels, volume.path)
        return runs
    if len(runs) > 1:
        raise InputError(
            f"{volume.path} holds {len(runs)} labels, but lies in a case's folder of masks. Put "
            "label maps directly in the folder that you give, as CASE.nii.gz."
        )
    return dict.fromkeys([label], *runs.values()) if runs else {}


def find_images(folder: Path, cases: list[str]) -> dict[str, Path]:
    """Find CASE, nnU-Net's CASE_0000 or TotalSegmentator's CASE/ct for the cases that have one."""
    if folder.is_file() and len(cases) == 1:
        return {cases[0]: folder}
    files = list_volumes(folder)

    def candidates(case: str) -> Iterator[Path | None]:
        yield from (files.get(f"{case}_0000"), files.get(case))
        if (own := folder if folder.name == case else folder / case).is_dir():
            yield list_volumes(own).get("ct")

    images = {case: path for case in cases if (path := next(filter(None, candidates(case)), None))}
    if not images:
        raise InputError(
            f"{folder} has no image of any scored case, such as {cases[0]}_0000.nii.gz. "
            "Check --images."
        )
    return images


def read_case(
    reference: Side,
    models: Mapping[str, Side],
    organs: tuple[str, ...],
    images: Mapping[str, Path],
    case: str,
) -> CaseMaps:
    """Load a case for the report's figures."""
    anchor = open_volume(next(iter(reference.files(case).values())))
    to_ras = anchor.grid.turn_to_ras()

    def read(side: Side) -> np.ndarray:
        organ_ids = side.organs or named_by_id(map(int, organs))
        # Where regions nest, the one with fewer ids is drawn on top.
        drawn = sorted(enumerate(organs, 1), key=lambda item: -len(organ_ids[item[1]]))
        values = {label: value for value, organ in drawn for label in organ_ids[organ]}
        merged = np.zeros(anchor.grid.shape, np.min_scalar_type(len(organs)), order="F")
        for label, path in side.files(case).items():
            ids = open_volume(path).turn_to(anchor).apply(read_label_map(path).labels)
            if label == WHOLE_MAP:
                table = np.zeros(max(int(ids.max()), *values) + 1, merged.dtype)
                table[list(values)] = list(values.values())
                merged = table[ids]
            else:
                merged[ids != 0] = values[label]
        return to_ras.apply(merged)

    image = None
    if case in images:
        volume = open_volume(images[case])
        image = to_ras.apply(volume.turn_to(anchor).apply(read_image(volume)))
    x, y, z = (anchor.grid.spacing_mm[axis] for axis in to_ras.axes)
    return CaseMaps(organs, (x, y, z), read(reference), lambda model: read(models[model]), image)
