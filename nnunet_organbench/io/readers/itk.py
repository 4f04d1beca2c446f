"""NRRD and MetaImage. ITK reads the geometry, as it does for nnU-Net.

The voxels are streamed here, since ITK holds them whole and passes over a failed checksum.
"""

import math
import re
import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.readers.volume import Block, Storage, Volume, checked_grid, in_slabs

_MM_PER_UNIT = {
    **dict.fromkeys(("mm", "millimeter", "millimetre", "", "?", "none", "unknown"), 1.0),
    **dict.fromkeys(("um", "μm", "micron", "micrometer", "micrometre"), 1e-3),
    **dict.fromkeys(("cm", "centimeter", "centimetre"), 10.0),
    **dict.fromkeys(("m", "meter", "metre"), 1000.0),
    **dict.fromkeys(("nm", "nanometer", "nanometre"), 1e-6),
}
_NRRD_COMPRESSION = {"raw": None, "gzip": "gzip", "gz": "gzip", "bzip2": "bzip2", "bz2": "bzip2"}
# ITK's NRRD code keeps its state in globals.
_ITK_LOCK = threading.Lock()


def open_nrrd(path: Path) -> Volume:
    """Read and check the header."""
    header = _itk_header(path, "NrrdImageIO")
    standard, free = {}, {}
    with path.open("rb") as file:
        while line := file.readline().decode(errors="replace").rstrip("\r\n"):
            if match := re.fullmatch(r"([^#].*?):(=| )(.*)", line):
                if match[2] == "=":
                    free[match[1]] = match[3]
                else:
                    standard[match[1].lower().replace(" ", "")] = match[3].strip()
        start = file.tell()
    voxels = _voxel_file(path, standard.get("datafile"))
    units = re.findall(r'"(.*?)"', standard.get("spaceunits", standard.get("units", "")))
    axis = _channel_axis(standard)
    encoding, skip = standard["encoding"].lower(), int(standard.get("byteskip", 0))
    storage = None
    if encoding in _NRRD_COMPRESSION and axis in (0, 3) and not int(standard.get("lineskip", 0)):
        storage = Storage(
            voxels,
            _dtype(header, big_endian=standard.get("endian", "").lower() == "big"),
            start=-1 if skip < 0 else start if voxels == path else 0,
            compression=_NRRD_COMPRESSION[encoding],
            skip=max(skip, 0),
            interleaved=axis == 0,
        )
    in_space = [*filter(None, units)][:3]
    return replace(_volume(path, header, voxels, storage, in_space), fields=free)


def open_metaimage(path: Path) -> Volume:
    """Read and check the header."""
    fields: dict[str, str] = {}
    with path.open("rb") as file:
        while "ElementDataFile" not in fields and (line := file.readline(1 << 16)):
            key, _, value = line.decode(errors="replace").partition("=")
            fields[key.strip()] = value.strip()
        start = file.tell()
    if not fields.get("NDims", "").isdecimal():  # ITK would crash the process
        raise ValueError("its header gives no number of axes (NDims)")
    header = _itk_header(path, "MetaImageIO")

    def is_set(key: str, default: str = "False") -> bool:
        return fields.get(key, default)[:1] in ("T", "t", "1")

    name = fields.get("ElementDataFile", "LOCAL")
    voxels = _voxel_file(path, None if name.upper() == "LOCAL" else name)
    storage = Storage(
        voxels,
        _dtype(
            header, big_endian=is_set("BinaryDataByteOrderMSB") or is_set("ElementByteOrderMSB")
        ),
        start=int(fields.get("HeaderSize", 0)) or (start if voxels == path else 0),
        compression="zlib" if is_set("CompressedData") else None,
        interleaved=header.GetNumberOfComponents() > 1,
    )
    streamed = storage if is_set("BinaryData", "True") else None
    return _volume(path, header, voxels, streamed, [fields.get("DistanceUnits", "")])


def _itk_header(path: Path, kind: str) -> Any:
    import SimpleITK as sitk  # slow to import, and most studies are all NIfTI

    path.open("rb").close()  # says more plainly than ITK why it cannot be opened
    reader = sitk.ImageFileReader()
    reader.SetImageIO(kind)
    reader.SetFileName(str(path))
    with _ITK_LOCK:
        reader.ReadImageInformation()
    return reader


def _volume(
    path: Path, header: Any, voxels: Path, storage: Storage | None, units: list[str]
) -> Volume:
    rank, spacing, components = (
        header.GetDimension(),
        header.GetSpacing(),
        header.GetNumberOfComponents(),
    )
    placed = np.eye(4)
    if rank >= 3:
        placed[:3, :3] = (np.reshape(header.GetDirection(), (rank, rank)) * spacing)[:3, :3]
        placed[:3, 3] = header.GetOrigin()[:3]
    shape = header.GetSize() + (components,) * (rank >= 3)
    unit_mm = _unit_mm(path, units)
    # ITK's axes point left and posterior, NIfTI's right and anterior.
    affine = np.diag([-1, -1, 1, 1]) @ placed
    grid = checked_grid(path, shape, spacing, [affine], unit_mm=unit_mm, like_itk=True)
    channels = math.prod(shape[3:])
    read = storage.blocks if storage else partial(_read_whole, header)
    return Volume(
        path=path,
        files=tuple(dict.fromkeys((path, voxels))),
        grid=grid,
        read_blocks=partial(read, grid.size, channels),
        channels=channels,
        unit_mm=unit_mm,
    )


def _read_whole(header: Any, voxels: int, channels: int) -> Iterator[Block]:
    """For the rare files whose voxels are text, or follow lines of it."""
    import SimpleITK as sitk

    with _ITK_LOCK:
        image = sitk.ReadImage(header.GetFileName(), imageIO=header.GetImageIO())
    # The view dies with `image`, but the slabs are copies.
    values = sitk.GetArrayViewFromImage(image).reshape(-1, voxels, header.GetNumberOfComponents())
    for channel, flat in enumerate(values.transpose(0, 2, 1).reshape(channels, voxels)):
        yield from ((channel, slab) for slab in in_slabs(flat))


def _dtype(header: Any, *, big_endian: bool) -> np.dtype:
    import SimpleITK as sitk

    dtype = sitk.GetArrayFromImage(sitk.Image([1, 1, 1], header.GetPixelID())).dtype
    if dtype.kind not in "iuf":
        raise InputError(f"{header.GetFileName()} holds complex numbers. Save one number a voxel.")
    return dtype.newbyteorder(">" if big_endian else "<")


def _channel_axis(standard: Mapping[str, str]) -> int:
    """Return which of NRRD's axes is not in space: the fourth, unless the header names another."""
    kinds = standard.get("kinds", "").lower().split()
    directions = re.findall(r"none|\(.*?\)", standard.get("spacedirections", ""))
    spatial = ("domain", "space", "time", "???", "none")
    others = [axis for axis, kind in enumerate(kinds) if kind not in spatial]
    return (others or [axis for axis, each in enumerate(directions) if each == "none"] or [3])[0]


def _voxel_file(header: Path, name: str | None) -> Path:
    if name is None:
        return header
    if re.fullmatch(r"LIST( .*)?|.*%\d*d.*( +-?\d+){2,4}", name):
        raise InputError(f"{header} keeps its voxels in several files. Save it as one file.")
    # Beside a link to the header, or else beside the header itself.
    places = [header.parent / name, header.resolve().parent / name]
    if not (found := next((place for place in places if place.is_file()), None)):
        raise InputError(f"{header} has its voxels in {places[0]}, which is missing. Restore it.")
    return found


def _unit_mm(path: Path, units: list[str]) -> float:
    sizes = {_MM_PER_UNIT.get(unit.casefold().strip().removesuffix("s")) for unit in units}
    if None in sizes or len(sizes) > 1:
        raise InputError(
            f"{path} gives its voxel size in {', '.join(dict.fromkeys(units))}. Save it with one "
            "unit for all axes: mm, cm, m or um."
        )
    return next(iter(sizes), None) or 1.0
