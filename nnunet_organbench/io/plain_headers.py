"""Images that nnU-Net's readers would refuse, or read with a wrong voxel size.

Its nibabel readers drop a header's unit, and follow an sform that contradicts the voxel size, as
ACDC's does. They are given a temporary copy with a plain header in millimetres instead.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nibabel as nib
import numpy as np

from nnunet_organbench.io.grids import Grid, is_turned, same_size
from nnunet_organbench.io.readers.formats import Volume, open_volume

# The readers whose ways we know, each with its twin that turns nothing. Others are left alone.
PLAIN_READERS = {
    f"{name}{turning}": name
    for name in ("NibabelIO", "SimpleITKIO")
    for turning in ("", "WithReorient")
}
# Where a case's nnU-Net properties hold the result of `odd_placement`.
PLACEMENT_KEY = "organbench_placement"
# From ITK's axes, which point left and posterior, to NIfTI's, and back.
_LPS = np.diag([-1.0, -1, 1, 1])
_PLACEMENT = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code"),
    *(f"quatern_{part}" for part in "bcd"),
    *(f"{part}_{axis}" for part in ("qoffset", "srow") for axis in "xyz"),
)


@contextmanager
def plain_files(files: Sequence[Path], reader: str) -> Iterator[list[str]]:
    """Yield a case's files, or copies of them, that nnU-Net's `reader` lays on the first's grid."""
    if reader not in PLAIN_READERS:
        yield [*map(str, files)]
        return
    first, *_ = volumes = [*map(open_volume, files)]
    seen = [_affine_seen(volume, reader) for volume in volumes]
    affine = first.grid.affine if seen[0] is None else seen[0]
    with TemporaryDirectory() as folder:
        paths = []
        for number, (volume, own) in enumerate(zip(volumes, seen, strict=True)):
            turn = volume.turn_to(first)
            is_alike = own is not None and nib.aff2axcodes(own) == nib.aff2axcodes(affine)
            if is_alike and not is_turned(turn):
                paths.append(str(volume.path))
                continue
            flat = np.concatenate([*map(volume.scaled, volume.slabs())], dtype=np.float32)
            voxels = nib.apply_orientation(flat.reshape(volume.grid.shape, order="F"), turn)
            save = _save_nifti if reader.startswith("Nibabel") else _save_itk
            paths.append(save(voxels, affine, first.grid.spacing_mm, f"{folder}/{number}"))
        yield paths


def is_misread(volume: Volume, reader: str) -> bool:
    """Tell whether nnU-Net's `reader` would refuse a file, or give it another voxel size."""
    return _affine_seen(volume, reader) is None


def unit_dropped_mm(volume: Volume, reader: str) -> float:
    """Return the size of the file's unit if nnU-Net's `reader` takes it for 1 mm, and else 1."""
    return volume.unit_mm if reader in PLAIN_READERS and is_misread(volume, reader) else 1


def odd_placement(path: Path) -> dict[str, Any] | None:
    """Return the fields that place a NIfTI file's voxels, if one affine in mm cannot say the same.

    A label map that is given these fields lies on its image in every program.
    """
    if ".nii" not in path.suffixes[-2:]:
        return None
    header: Any = nib.load(path).header
    grid = open_volume(path).grid
    with suppress(ValueError):  # a quaternion that is no rotation
        forms = [form for form, code in (header.get_qform(True), header.get_sform(True)) if code]
        if forms and all(_is_close(form, grid) for form in forms):
            return None
    return {name: header[name].tolist() for name in _PLACEMENT}


def placement_like(path: Path, properties: dict[str, Any]) -> dict[str, Any] | None:
    """Return a file's `odd_placement`, if nibabel gave it the affine in a case's properties."""
    seen = properties.get("nibabel_stuff", {}).get("original_affine")
    image: Any = None if seen is None else nib.load(path)
    is_like = image is not None and np.array_equal(seen, image.affine)
    return odd_placement(path) if is_like else None


def itk_affine(spacing: Sequence[float], origin: Sequence[float], direction: Any) -> np.ndarray:
    """Return the affine to RAS of ITK's three parts."""
    return _LPS @ nib.affines.from_matvec(np.reshape(direction, (3, 3)) * spacing, np.array(origin))


def itk_parts(affine: np.ndarray, spacing: Sequence[float]) -> dict[str, tuple[float, ...]]:
    """Return ITK's spacing, origin and direction for an affine to RAS."""
    matrix, origin = nib.affines.to_matvec(_LPS @ affine)
    direction = matrix / np.linalg.norm(matrix, axis=0)
    parts = {"spacing": spacing, "origin": origin, "direction": direction}
    return {name: tuple(np.ravel(part).tolist()) for name, part in parts.items()}


def _affine_seen(volume: Volume, reader: str) -> np.ndarray | None:
    """Return the affine that nnU-Net's `reader` finds, or None if it misreads the file."""
    if reader.startswith("Nibabel"):
        image: Any = nib.load(volume.path)
        if image.ndim != 3:
            return None
        affine = image.affine
    else:
        import SimpleITK as sitk  # slow to import

        header = sitk.ImageFileReader()
        header.SetFileName(str(volume.path))
        try:
            header.ReadImageInformation()
            affine = itk_affine(header.GetSpacing(), header.GetOrigin(), header.GetDirection())
        except (RuntimeError, ValueError):  # skewed axes, or a fourth
            return None
    return affine if same_size(nib.affines.voxel_sizes(affine), volume.grid.spacing_mm) else None


def _is_close(affine: np.ndarray, grid: Grid) -> bool:
    return np.allclose(affine, grid.affine, rtol=1e-3, atol=1e-3 * min(grid.spacing_mm))


def _save_nifti(voxels: np.ndarray, affine: np.ndarray, spacing: Sequence[float], stem: str) -> str:
    image = nib.Nifti1Image(voxels, affine)
    image.header.set_zooms(spacing)
    nib.save(image, path := f"{stem}.nii")
    return path


def _save_itk(voxels: np.ndarray, affine: np.ndarray, spacing: Sequence[float], stem: str) -> str:
    import SimpleITK as sitk

    image, parts = sitk.GetImageFromArray(voxels.T), itk_parts(affine, spacing)
    image.SetSpacing(parts["spacing"])
    image.SetOrigin(parts["origin"])
    image.SetDirection(parts["direction"])
    sitk.WriteImage(image, path := f"{stem}.mha")
    return path
