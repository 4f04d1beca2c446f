"""3D Slicer's segmentations: NRRD files of named segments, in layers, often cropped to fit them."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from nibabel.affines import voxel_sizes

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.grids import Grid
from nnunet_organbench.io.labels import is_background
from nnunet_organbench.io.limits import require_supported_size
from nnunet_organbench.io.readers.segmentation import Segmentation, encode_layers, stored_layout
from nnunet_organbench.io.readers.volume import Volume, is_usable, millimetres
from nnunet_organbench.metrics.runs import Layout, Runs

# The image that was segmented: a 4 × 4 matrix from indices to RAS, then each axis's two ends.
_GEOMETRY = re.compile(r"Reference image geometry\|((?:[-+.\deE]+;){21}[-+.\deE]+)")
_FIELD = re.compile(r"Segment(\d{1,9})_(\w+)")
_MADE_UP = re.compile(r"(segment|segmentation|label)?[ _.\d]*", re.IGNORECASE)


@dataclass(frozen=True)
class _Segment:
    """A value of None stands for whichever value the layer holds."""

    layer: int
    value: int | None
    names: tuple[str, ...]
    default_number: int


@dataclass(frozen=True, kw_only=True)
class SlicerFile(Segmentation):
    """A segmentation that may be a box cut from its image.

    Attributes:
        numbers: Each segment's number by its layer and value. The background's is 0.
    """

    volume: Volume
    numbers: Mapping[tuple[int, int | None], int]

    def check(self, grid: Grid) -> None:
        self._layout(grid)

    def read(self, grid: Grid) -> dict[int, Runs]:
        found = {}
        for layer, by_value in enumerate(encode_layers(self.volume, self._layout(grid))):
            lone = self.numbers.get((layer, None)) if len(by_value) == 1 else None
            for value, runs in by_value.items():
                number = self.numbers.get((layer, value), lone)
                if self.volume.grid.size == 1 or (number is None and self.volume.channels > 1):
                    raise InputError(
                        f"{self.path} has voxels of no segment, with the value {value} in layer "
                        f"{layer}. Save it again from 3D Slicer."
                    )
                found[value if number is None else number] = runs
        found.pop(0, None)
        return found

    def _layout(self, grid: Grid) -> Layout:
        stored = self.volume.grid
        if stored.size == 1:  # how Slicer saves a segmentation with nothing in it
            return Layout(stored.shape)
        if self.grid and stored.size != grid.size:
            self.grid.turn_to(grid)
        grown, corner = stored.grown_to(grid)
        return stored_layout(stored.shape, grown.turn_to(grid), corner)


def slicer_file(volume: Volume) -> SlicerFile | None:
    """Take a volume for a segmentation by 3D Slicer, if its fields or its name say so."""
    described = any(re.match(r"Segment(\d+|ation)_", key) for key in volume.fields)
    if not (described or (".seg" in volume.path.suffixes[-2:] and volume.channels == 1)):
        return None
    segments = _segments(volume)
    numbers = _numbers(segments, volume.channels)
    names = {n: segment.names for n, segment in zip(numbers, segments, strict=True) if n}
    whole, is_empty = _whole_grid(volume), volume.grid.size == 1
    return SlicerFile(
        path=volume.path,
        files=volume.files,
        grid=whole,
        box=None if whole or is_empty else volume.grid,
        segments=names if segments or is_empty else None,
        volume=volume,
        numbers={(each.layer, each.value): n for n, each in zip(numbers, segments, strict=True)},
    )


def _segments(volume: Volume) -> list[_Segment]:
    by_index: dict[int, dict[str, str]] = defaultdict(dict)
    for key, text in volume.fields.items():
        if match := _FIELD.fullmatch(key):
            by_index[int(match[1])][match[2]] = text.strip()
    segments = []
    for place, (_, fields) in enumerate(sorted(by_index.items())):
        given = [fields.get("Name", ""), fields.get("ID", "")]
        # Before Slicer 4.11, each segment had a layer to itself and neither was written.
        layer = fields.get("Layer", str(place if volume.channels > 1 else 0))
        value = fields.get("LabelValue", "")
        if not re.fullmatch(r"\d{1,9}:\d{0,9}", f"{layer}:{value}"):
            raise InputError(f"{volume.path} gives {given[0]} no layer or value. Save it again.")
        counted = re.search(r"^\D*(\d{1,9})$", given[0] or given[1])
        segments.append(
            _Segment(
                int(layer),
                int(value) if value else None,
                tuple(dict.fromkeys(name for name in given if not _MADE_UP.fullmatch(name))),
                int(counted[1]) if counted else place + 1,
            )
        )
    shared = Counter(segment.layer for segment in segments)
    places = {(segment.layer, segment.value) for segment in segments}
    unclear = any(each.value is None and shared[each.layer] > 1 for each in segments)
    lost = max(shared, default=0) >= volume.channels
    if (unclear or lost or len(places) < len(segments)) and volume.grid.size > 1:
        raise InputError(
            f"{volume.path} does not give each segment its own Layer and LabelValue, so they "
            "cannot be told apart. Save it again from 3D Slicer."
        )
    return segments


def _numbers(segments: list[_Segment], layers: int) -> list[int]:
    """Number segments by value. Values repeat across layers, and there Segment_2 is 2."""
    choices = [[each.default_number for each in segments], [*range(1, len(segments) + 1)]]
    if layers == 1:
        choices.insert(0, [each.value or each.default_number for each in segments])
    numbers = next(each for each in choices if len({0, *each}) > len(each))
    return [
        0 if segment.names and is_background(segment.names[0]) else number
        for number, segment in zip(numbers, segments, strict=True)
    ]


def _whole_grid(volume: Volume) -> Grid | None:
    """Return the grid of the image, if the file states one that its voxels were cut from."""
    match = _GEOMETRY.search(volume.fields.get("Segmentation_ConversionParameters", ""))
    stored = volume.grid
    with suppress(ValueError):  # among them InputError: a stale or damaged statement is no use
        numbers = np.array(match[1].split(";") if match else [], float)
        affine, (first, last) = numbers[:16].reshape(4, 4), numbers[16:].reshape(3, 2).T
        affine[:3, 3] += affine[:3, :3] @ first
        affine[:3] *= volume.unit_mm
        shape = tuple(int(size) for size in (last - first + 1).clip(0, 2**31))
        require_supported_size(shape, stored.source)
        if is_usable(affine):
            spacing_mm = tuple(map(millimetres, voxel_sizes(affine)))
            whole = replace(stored, shape=shape, spacing_mm=spacing_mm, affine=affine, rivals=())
            return whole if stored.size == 1 else stored.grown_to(whole)[0]
    return None
