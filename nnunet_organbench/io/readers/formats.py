"""Opening NIfTI, NRRD and MetaImage files: the header at once, the voxels slab by slab."""

import math
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from zlib_ng import gzip_ng, zlib_ng

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.grids import Grid, GridMismatch, Turn
from nnunet_organbench.io.limits import require_supported_size

SUFFIXES = (".nii.gz", ".nii", ".nrrd", ".mha")
# A header beside its voxels: read, but never one of the endings that we write.
DETACHED = ".mhd"

# Small enough to be scanned while it is still in the processor's cache.
_SLAB_BYTES = 1 << 20
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns
_READ_ERRORS: tuple[Any, ...] = (
    OSError,
    EOFError,
    RuntimeError,
    ValueError,
    zlib.error,
    zlib_ng.error,
    nib.filebasedimages.ImageFileError,
    nib.spatialimages.HeaderDataError,
)


@dataclass(frozen=True)
class Volume:
    """A file whose header has been read and checked.

    Attributes:
        read_slabs: Yields flat arrays, channel after channel. None spans two channels.
        slope, intercept: A voxel's value is `slope * stored + intercept`.
        fields: The text fields of an NRRD or MetaImage header.
    """

    path: Path
    grid: Grid
    read_slabs: Callable[[], Iterator[np.ndarray]]
    slope: float = 1.0
    intercept: float = 0.0
    channels: int = 1
    fields: Mapping[str, str] = field(default_factory=dict)

    def slabs(self) -> Iterator[np.ndarray]:
        """Yield the stored values as flat arrays, in the file's order."""
        with _reading(self.path):
            yield from self.read_slabs()

    def by_channel(self) -> Iterator[Iterator[np.ndarray]]:
        """Yield each channel's `slabs`, which must be used up before the next channel's."""
        slabs = self.slabs()

        def channel() -> Iterator[np.ndarray]:
            left = self.grid.size
            while left:
                yield (slab := next(slabs))
                left -= len(slab)

        yield from (channel() for _ in range(self.channels))
        next(slabs, None)  # a checksum is tested only at the end

    def scaled(self, stored: np.ndarray) -> np.ndarray:
        """Turn stored values into the values they stand for."""
        if (self.slope, self.intercept) == (1, 0):
            return stored
        return stored * self.slope + self.intercept

    def turn_to(self, reference: "Volume") -> Turn:
        """Return the turn onto the reference's grid, or raise `InputError` if there is none."""
        try:
            return self.grid.turn_to(reference.grid)
        except GridMismatch as mismatch:
            raise InputError(
                f"{self.path} is not on the grid of {reference.path}: it {mismatch}. Export it "
                "on the original image's grid, or mend its header if only that is wrong."
            ) from None


def volume_name(path: Path) -> str | None:
    """Return a volume's file name without its ending, and None for hidden and other files."""
    for suffix in (*SUFFIXES, DETACHED):
        if path.name.lower().endswith(suffix) and not path.name.startswith("."):
            # 3D Slicer saves segmentations as NAME.seg.nrrd.
            return path.name[: -len(suffix)].removesuffix(".seg")
    return None


def open_volume(path: Path) -> Volume:
    """Read and check the header of a file with one value a voxel."""
    volume = open_channels(path)
    if volume.channels > 1:
        raise InputError(
            f"{path} has {volume.channels} values a voxel, as probabilities and one-hot masks do. "
            "Save one label id a voxel (the argmax), or an image's channels as files."
        )
    return volume


def open_channels(path: Path) -> Volume:
    """Read and check a file's header."""
    is_itk = path.suffix.lower() in (".nrrd", ".mha", DETACHED)
    with _reading(path):
        return _open_itk(path) if is_itk else _open_nifti(path)


def in_slabs(flat: np.ndarray) -> Iterator[np.ndarray]:
    """Cut a flat array into contiguous copies of a slab's size."""
    step = _SLAB_BYTES // flat.itemsize
    return (flat[start : start + step].copy() for start in range(0, flat.size, step))


def _open_nifti(path: Path) -> Volume:
    # ITK refuses the slightly skewed affines that many real files have.
    image: Any = nib.load(path)
    stored = image.dataobj
    if stored.dtype.kind not in "iuf":
        raise InputError(f"{path} holds colours or complex numbers. Save one label id a voxel.")
    unit_mm = _MM_PER_UNIT.get(int(image.header["xyzt_units"]) % 8, 1.0)
    affine = np.diag([unit_mm, unit_mm, unit_mm, 1]) @ image.affine
    spacing = [float(size) * unit_mm for size in image.header.get_zooms()]
    grid = _checked_grid(path, image.shape, spacing, affine)
    channels = math.prod(image.shape[3:])
    slabs = partial(_nifti_slabs, path, stored.offset, stored.dtype, grid.size, channels)
    return Volume(path, grid, slabs, float(stored.slope), float(stored.inter), channels)


def _nifti_slabs(
    path: Path, offset: int, dtype: np.dtype, count: int, channels: int
) -> Iterator[np.ndarray]:
    with gzip_ng.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
        stream.seek(offset)
        step = _SLAB_BYTES // dtype.itemsize
        for _, start in product(range(channels), range(0, count, step)):
            slab = np.empty(min(step, count - start), dtype)
            if stream.readinto(slab.view(np.uint8).data) != slab.nbytes:
                raise EOFError("it ends before its last voxel")
            yield slab
        stream.read(1)  # gzip's checksum is tested only on reaching the end


def _open_itk(path: Path) -> Volume:
    import SimpleITK as sitk  # slow to import, and most studies are all NIfTI

    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    shape, spacing = reader.GetSize(), reader.GetSpacing()
    components = reader.GetNumberOfComponents()
    rank = reader.GetDimension()
    placed = np.eye(4)
    if rank >= 3:
        placed[:3, :3] = (np.reshape(reader.GetDirection(), (rank, rank)) * spacing)[:3, :3]
        placed[:3, 3] = reader.GetOrigin()[:3]
    # ITK's axes point left and posterior, NIfTI's right and anterior.
    grid = _checked_grid(path, shape, list(spacing), np.diag([-1, -1, 1, 1]) @ placed)

    def slabs() -> Iterator[np.ndarray]:
        image = sitk.ReadImage(str(path))
        # The view dies with `image`, but the slabs are copies.
        for block in sitk.GetArrayViewFromImage(image).reshape(-1, grid.size, components):
            for channel in block.T:
                yield from in_slabs(channel)

    fields = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
    return Volume(path, grid, slabs, channels=components * math.prod(shape[3:]), fields=fields)


def _checked_grid(
    path: Path, shape: tuple[int, ...], spacing_mm: list[float], affine: np.ndarray
) -> Grid:
    if len(shape) < 3 or 0 in shape[3:]:
        raise InputError(f"{path} has {len(shape)} axes. Save it as a 3-D volume.")
    require_supported_size(shape[:3], str(path))
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise InputError(f"{path} has no usable affine. Copy the original image's header to it.")
    edges = np.linalg.norm(affine[:3, :3], axis=0)
    if not np.allclose(edges, spacing_mm[:3], rtol=1e-2, atol=0):
        raise InputError(
            f"{path} gives two voxel sizes: {np.round(spacing_mm[:3], 4).tolist()} mm in pixdim "
            f"and {edges.round(4).tolist()} mm in its affine. Copy the original image's header."
        )
    return Grid(tuple(map(int, shape[:3])), tuple(spacing_mm[:3]), affine)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _READ_ERRORS as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[-1].rstrip(".")
        raise InputError(f"{path} cannot be read: {cause}. Copy or export it again.") from error
