"""A file as runs on the reference's grid."""

from collections.abc import Iterator, Mapping
from functools import partial

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.labels import LabelSet
from nnunet_organbench.io.readers.formats import Volume
from nnunet_organbench.io.readers.maps import volume_ids
from nnunet_organbench.io.readers.slicer import segment_names
from nnunet_organbench.metrics.runs import Runs, encode
from nnunet_organbench.scoring.pairs import check_ids
from nnunet_organbench.scoring.sides import WHOLE_MAP

# A file's first axis is its fastest.
STORED_AXES = (2, 1, 0)


def read_runs(
    label: int, volume: Volume, grid: Volume, labels: LabelSet | None
) -> Mapping[int, Runs]:
    """Read and check a label map, or the mask that stands for `label`."""
    turn = volume.turn_to(grid)
    axes = tuple(turn.axes.index(axis) for axis in STORED_AXES)
    flips = tuple(turn.flips[axis] for axis in axes)
    layers = [
        encode(slabs, partial(volume_ids, volume), axes, flips) for slabs in volume.by_channel()
    ]
    if label != WHOLE_MAP:
        found = [runs for layer in layers for runs in layer.values()]
        if len(found) > 1:
            raise InputError(
                f"{volume.path} holds {len(found)} labels, but lies in a case's folder of masks. "
                "Put label maps directly in the folder that you give, as CASE.nii.gz."
            )
        return {label: found[0]} if found else {}
    if segment_names(volume):
        return dict(_segments(volume, layers, labels))
    check_ids(layers[0], labels, volume.path)
    return layers[0]


def _segments(
    volume: Volume, layers: list[dict[int, Runs]], labels: LabelSet | None
) -> Iterator[tuple[int, Runs]]:
    """Give each segment that is not empty the id that its name has in `labels`."""
    names, seen = segment_names(volume), set()
    for layer, found in enumerate(layers):
        for value, runs in found.items():
            name = names.get((layer, value), f"Segment_{value}")
            if not (labels and (organ := labels.find(name))):
                raise InputError(
                    f"{volume.path} has a segment {name!r}, which is not in the label set of the "
                    "files beside it. Rename it, or give their label set with --labels."
                )
            if organ in seen:
                raise InputError(
                    f"{volume.path} has two segments for {organ}. Merge or rename one."
                )
            seen.add(organ)
            yield labels.organs[organ][0], runs
