"""Images whose headers nnU-Net's readers would take for another grid than ours do.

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

from nnunet_organbench.io.grids import Grid, is_turned
from nnunet_organbench.io.readers.formats import Volume, open_volume

# Where a case's nnU-Net properties hold the result of `odd_placement`.
PLACEMENT_KEY = "organbench_placement"
# From ITK's axes, which point left and posterior, to NIfTI's, and back.
LPS = np.diag([-1.0, -1, 1, 1])
_PLACEMENT = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code"),
    *(f"quatern_{part}" for part in "bcd"),
    *(f"{part}_{axis}" for part in ("qoffset", "srow") for axis in "xyz"),
)


@contextmanager
def plain_files(files: Sequence[Path], reader: str) -> Iterator[list[str]]:
    """Yield a case's files, or copies of them, that nnU-Net's `reader` lays on the first's grid."""
    first, *_ = volumes = [*map(open_volume, files)]
    with TemporaryDirectory() as folder:
        paths = []
        for number, volume in enumerate(volumes):
            turn = volume.turn_to(first)
            axes = {nib.aff2axcodes(each.grid.affine) for each in (volume, first)}
            if not is_turned(turn) and len(axes) == 1 and not is_misread(volume, reader):
                paths.append(str(volume.path))
                continue
            flat = np.concatenate([volume.scaled(slab) for slab in volume.slabs()])
            voxels = nib.apply_orientation(
                flat.reshape(volume.grid.shape, order="F").astype(np.float32), turn
            )
            paths.append(_save(voxels, first.grid, Path(folder, str(number)), reader))
        yield paths


def is_misread(volume: Volume, reader: str) -> bool:
    """Tell whether nnU-Net's `reader` would refuse a file, or see it on another grid."""
    affine = _affine_seen(volume.path, reader)
    return affine is None or not _is_close(affine, volume.grid)


def unit_dropped_mm(volume: Volume, reader: str) -> float:
    """Return the size of the file's unit if nnU-Net's `reader` takes it for 1 mm, and else 1."""
    if (affine := _affine_seen(volume.path, reader)) is None:
        return 1
    ratios = np.divide(volume.grid.spacing_mm, nib.affines.voxel_sizes(affine))
    unit = 10.0 ** round(np.log10(ratios[0]))
    return unit if np.allclose(ratios, unit, rtol=1e-2) else 1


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
    return LPS @ nib.affines.from_matvec(np.reshape(direction, (3, 3)) * spacing, np.array(origin))


def itk_parts(affine: np.ndarray, spacing: Sequence[float]) -> dict[str, tuple[float, ...]]:
    """Return ITK's spacing, origin and direction for an affine to RAS."""
    matrix, origin = nib.affines.to_matvec(LPS @ affine)
    direction = matrix / np.linalg.norm(matrix, axis=0)
    parts = {"spacing": spacing, "origin": origin, "direction": direction}
    return {name: tuple(np.ravel(part).tolist()) for name, part in parts.items()}


def _affine_seen(path: Path, reader: str) -> np.ndarray | None:
    if reader.startswith("Nibabel"):
        image: Any = nib.load(path)
        return image.affine if image.ndim == 3 else None
    import SimpleITK as sitk  # slow to import

    header = sitk.ImageFileReader()
    header.SetFileName(str(path))
    with suppress(RuntimeError, ValueError):  # skewed axes, or a fourth
        header.ReadImageInformation()
        return itk_affine(header.GetSpacing(), header.GetOrigin(), header.GetDirection())
    return None


def _is_close(affine: np.ndarray, grid: Grid) -> bool:
    return np.allclose(affine, grid.affine, rtol=1e-3, atol=1e-3 * min(grid.spacing_mm))


def _save(voxels: np.ndarray, grid: Grid, stem: Path, reader: str) -> str:
    if reader.startswith("Nibabel"):
        nifti = nib.Nifti1Image(voxels, grid.affine)
        nifti.header.set_zooms(grid.spacing_mm)
        nib.save(nifti, path := f"{stem}.nii")
        return path
    import SimpleITK as sitk

    image, parts = sitk.GetImageFromArray(voxels.T), itk_parts(grid.affine, grid.spacing_mm)
    image.SetSpacing(parts["spacing"])
    image.SetOrigin(parts["origin"])
    image.SetDirection(parts["direction"])
    sitk.WriteImage(image, path := f"{stem}.mha")
    return path
