"""A file of voxels, in any format: its header at once, and its values slab by slab."""

import bz2
import io
import math
import struct
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import voxel_sizes
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError
from zlib_ng import gzip_ng, zlib_ng

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.grids import Grid, same_size
from nnunet_organbench.io.limits import require_supported_size

# A channel's number, and its next values as a flat array.
Block = tuple[int, np.ndarray]

# Small enough to be scanned while it is still in the processor's cache.
_SLAB_BYTES = 1 << 20
_READ_ERRORS: tuple[Any, ...] = (
    *(OSError, EOFError, RuntimeError, ValueError, OverflowError, MemoryError),
    *(struct.error, zlib.error, zlib_ng.error, ImageFileError, HeaderDataError),
)


@dataclass(frozen=True, kw_only=True)
class Volume:
    """An image or a label map whose header has been read and checked.

    Attributes:
        files: All that is read: the header, and its voxels if they lie apart.
        read_blocks: Yields each channel's values in the file's order. Channels may take turns.
        slope, intercept: A voxel's value is `slope * stored + intercept`.
        unit_mm: The header's unit of length. `grid` is in millimetres whatever it is.
        table: The name of each id, if the header gives them.
        fields: The header's free text, by key.
        notes: What was decided about an unusual header. Each goes after "In FILE,".
    """

    path: Path
    files: tuple[Path, ...]
    grid: Grid
    read_blocks: Callable[[], Iterator[Block]]
    channels: int = 1
    slope: float = 1.0
    intercept: float = 0.0
    unit_mm: float = 1.0
    table: Mapping[int, str] = field(default_factory=dict)
    fields: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def blocks(self) -> Iterator[Block]:
        """Yield the stored values with their channel. A checksum is tested after the last."""
        with reading(self.path):
            yield from self.read_blocks()

    def slabs(self) -> Iterator[np.ndarray]:
        """Yield the stored values of `blocks` alone."""
        return (slab for _, slab in self.blocks())

    def verify(self) -> None:
        """Raise `InputError` if the file is cut short or fails its checksum."""
        for _ in self.blocks():
            pass

    def scaled(self, stored: np.ndarray) -> np.ndarray:
        """Turn stored values into the values they stand for."""
        if (self.slope, self.intercept) == (1, 0):
            return stored
        return stored * self.slope + self.intercept

    def turn_to(self, original: "Volume") -> np.ndarray:
        """Return the turn onto another volume's grid, or raise `InputError` if there is none."""
        return self.grid.turn_to(original.grid)


@dataclass(frozen=True)
class Storage:
    """Where a file's voxels are, and how they are packed.

    Attributes:
        start: The first byte in the file. With -1, the voxels end where the file ends.
        compression: A key of `DECOMPRESSORS`, or None.
        skip: The bytes before the first voxel, once unpacked.
        interleaved: Whether a voxel's channels lie side by side.
    """

    path: Path
    dtype: np.dtype
    start: int = 0
    compression: str | None = None
    skip: int = 0
    interleaved: bool = False

    def blocks(self, voxels: int, channels: int) -> Iterator[Block]:
        """Stream the values."""
        width = channels if self.interleaved else 1
        step = max(1, _SLAB_BYTES // (self.dtype.itemsize * width))
        with self.path.open("rb") as file:
            if self.start < 0:
                file.seek(-voxels * channels * self.dtype.itemsize, io.SEEK_END)
            else:
                file.seek(self.start)
            with DECOMPRESSORS.get(self.compression, nullcontext)(file) as stream:
                if self.skip:
                    stream.seek(self.skip, io.SEEK_CUR)
                for first, done in product(range(channels // width), range(0, voxels, step)):
                    slab = np.empty((min(step, voxels - done), width), self.dtype)
                    if stream.readinto(slab.reshape(-1).view(np.uint8).data) != slab.nbytes:
                        raise EOFError("it ends before its last voxel")
                    yield from enumerate(map(np.ascontiguousarray, slab.T), first)
                while self.compression and stream.read(_SLAB_BYTES):
                    pass  # the checksum is at the very end


class _ZlibStream(io.RawIOBase):
    """What `gzip.open` is for gzip, which the standard library lacks for zlib."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file, self._inflate = file, zlib_ng.decompressobj(zlib.MAX_WBITS | 32)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._inflate.eof:
            packed = self._inflate.unconsumed_tail or self._file.read(1 << 16)
            if plain := self._inflate.decompress(packed, len(buffer)):
                buffer[: len(plain)] = plain
                return len(plain)
            if not packed:
                raise EOFError("it ends before its checksum")
        return 0


DECOMPRESSORS: dict[str | None, Callable[..., Any]] = {
    "gzip": gzip_ng.open,
    "bzip2": bz2.open,
    "zlib": lambda file: io.BufferedReader(_ZlibStream(file)),
}


def in_slabs(flat: np.ndarray) -> Iterator[np.ndarray]:
    """Cut a flat array into contiguous copies of a slab's size."""
    step = _SLAB_BYTES // flat.itemsize
    return (flat[start : start + step].copy() for start in range(0, flat.size, step))


def checked_grid(
    path: Path,
    shape: Sequence[int],
    spacing: Sequence[float],
    affines: Sequence[np.ndarray],
    *,
    unit_mm: float,
    like_itk: bool,
) -> Grid:
    """Make a header's grid in millimetres.

    Args:
        spacing, affines: In the header's unit. The first affine counts; the others are its rivals.
    """
    if len(shape) < 3 or min(shape[3:], default=1) < 1:
        raise InputError(f"{path} has {len(shape)} axes. Save it as a 3-D volume.")
    require_supported_size(shape[:3], str(path), channels=math.prod(map(int, shape[3:])))
    if not is_usable(affines[0]):
        raise InputError(f"{path} has no usable affine. Copy the original image's header to it.")
    if not same_size(edges := voxel_sizes(affines[0]), spacing[:3]):
        raise InputError(
            f"{path} gives two voxel sizes: {np.round(spacing[:3], 4).tolist()} in pixdim and "
            f"{edges.round(4).tolist()} in its affine. Copy the original image's header to it."
        )
    usable = [affines[0], *filter(is_usable, affines[1:])]
    if unit_mm != 1:  # most writers keep the numbers and drop the unit
        usable = [*(np.diag([unit_mm] * 3 + [1]) @ affine for affine in usable), *usable]
    spacing_mm = tuple(millimetres(size, unit_mm) for size in spacing[:3])
    shape = tuple(map(int, shape[:3]))
    return Grid(str(path), shape, spacing_mm, usable[0], tuple(usable[1:]), like_itk)


def millimetres(size: float, unit_mm: float = 1.0) -> float:
    """Return a voxel's size as NIfTI would store it in millimetres.

    A distance can fall exactly on a tolerance, so every format and unit must round alike.
    """
    exact = float(size) * unit_mm
    short = float(f"{exact:.6g}")
    meant = short if unit_mm != 1 and math.isclose(short, exact, rel_tol=3e-7) else exact
    return float(np.float32(meant))


def is_usable(affine: np.ndarray) -> bool:
    """Say whether an affine places every voxel somewhere else."""
    return bool(np.isfinite(affine).all() and np.linalg.matrix_rank(affine[:3, :3]) == 3)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a library raises about a damaged file into `InputError`."""
    try:
        yield
    except InputError:
        raise
    except _READ_ERRORS as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[-1].rstrip(".")
        raise InputError(f"{path} cannot be read: {cause}. Copy or export it again.") from error
