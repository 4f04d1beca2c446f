"""Decoding the pixels of a series."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.uid import (
    ExplicitVRBigEndian,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
)

from nnunet_organbench.io.dicom.elements import parsing
from nnunet_organbench.io.dicom.planes import Slice


def read_pixels(slices: Sequence[Slice]) -> np.ndarray:
    """Return the rescaled values of one slice after the other, as int16 or else as float32."""
    by_file = defaultdict(list)
    for index, each in enumerate(slices):
        by_file[each.path].append(index)
    values = np.zeros((len(slices), *slices[0].shape[::-1]), np.int16)
    for path, indices in by_file.items():
        with parsing(path):
            planes = _planes(path, [slices[index] for index in indices])
            for index, plane in zip(indices, planes, strict=True):
                with np.errstate(invalid="ignore"):
                    values[index] = plane
                if values.dtype == np.int16 and not np.array_equal(values[index], plane):
                    values = values.astype(np.float32)
                    values[index] = plane
    return values.reshape(-1)


def read_whole(path: Path) -> Dataset:
    """Read a file with its pixels. One with no meta header is given its transfer syntax."""
    dataset = dcmread(path, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit, little = dataset.original_encoding
        explicit = ExplicitVRLittleEndian if little else ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian if implicit else explicit
    return dataset


def _planes(path: Path, slices: Sequence[Slice]) -> Iterator[np.ndarray]:
    dataset = read_whole(path)
    is_compressed = dataset.file_meta.TransferSyntaxUID.is_compressed
    stack = _decompressed(path, slices) if is_compressed else dataset.pixel_array
    stack = stack.reshape(-1, *slices[0].shape[::-1])
    for each in slices:
        plane, (slope, intercept) = stack[(each.number or 1) - 1], each.rescale
        if is_compressed:
            yield plane
        elif slope == 1 and intercept % 1 == 0 and plane.itemsize < 4:
            yield plane + np.int32(intercept)
        else:
            yield plane * np.float64(slope) + intercept


def _decompressed(path: Path, slices: Sequence[Slice]) -> np.ndarray:
    """ITK has all the decoders, and rescales the values as it reads them."""
    import SimpleITK as sitk

    if len({each.rescale for each in slices}) > 1:
        raise ValueError("it is compressed, and scales each frame differently")
    return sitk.GetArrayFromImage(sitk.ReadImage(str(path), imageIO="GDCMImageIO"))
