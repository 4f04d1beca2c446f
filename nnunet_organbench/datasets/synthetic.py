"""Synthetic abdomens: ellipsoids with noise. They exercise the code and resemble no patient."""

from collections.abc import Sequence
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.orientations import axcodes2ornt, ornt_transform
from scipy.ndimage import gaussian_filter

from nnunet_organbench.datasets.layout import ct_description
from nnunet_organbench.files import remove_partials, replacing, write_json

FIELD_MM = np.array([320.0, 192.0, 192.0])  # towards right, anterior, superior
# Centre (mm from the middle), half axes (mm) and Hounsfield units. Later organs cover earlier.
ORGANS = {
    "liver": ((65, 5, 30), (65, 58, 52), 110),
    "stomach": ((-50, 32, 35), (40, 30, 40), -220),
    "spleen": ((-98, -32, 30), (30, 30, 40), 200),
    "pancreas": ((-25, 2, -38), (56, 20, 20), 40),
    "aorta": ((-12, -42, 0), (14, 14, 200), 300),
    "gallbladder": ((62, 38, -32), (21, 22, 24), -20),
}
FAT_HU, AIR_HU, NOISE_HU = -100, -1000, 15


def abdomen(
    rng: np.random.Generator, spacing_mm: Sequence[float], orientation: str
) -> tuple[nib.Nifti1Image, nib.Nifti1Image]:
    """Draw one image and its label map. `spacing_mm` is towards right, anterior and superior."""
    shape = np.round(FIELD_MM / spacing_mm).astype(int)
    origin = -(shape - 1) / 2 * spacing_mm
    points = np.moveaxis(np.indices(shape), 0, -1) * spacing_mm + origin
    body = ((points[..., :2] / (150, 92)) ** 2).sum(-1) < 1
    image = np.where(body, FAT_HU, AIR_HU).astype(float)
    labels = np.zeros(shape, np.uint8)
    for label, (centre, half_axes, hu) in enumerate(ORGANS.values(), start=1):
        offsets = (points - rng.normal(centre, 5)) / (half_axes * rng.uniform(0.85, 1.15, 3))
        inside = body & ((offsets**2).sum(-1) < 1)
        labels[inside] = label
        image[inside] = rng.normal(hu, 4)
    image = gaussian_filter(image, 2 / np.asarray(spacing_mm)) + rng.normal(0, NOISE_HU, shape)
    affine = nib.affines.from_matvec(np.diag(spacing_mm), origin)
    turn = ornt_transform(axcodes2ornt("RAS"), axcodes2ornt(orientation))
    return (
        nib.Nifti1Image(image.astype(np.int16), affine).as_reoriented(turn),
        nib.Nifti1Image(labels, affine).as_reoriented(turn),
    )


def write_cases(
    images: Path,
    labels: Path,
    names: Sequence[str],
    *,
    spacing_mm: Sequence[float],
    orientation: str,
    seed: int,
) -> None:
    """Write the missing files of these cases. The same seed gives the same files."""
    rng = np.random.default_rng(seed)
    remove_partials(images)
    remove_partials(labels)
    for name in names:
        paths = images / f"{name}_0000.nii.gz", labels / f"{name}.nii.gz"
        for path, volume in zip(paths, abdomen(rng, spacing_mm, orientation), strict=True):
            if not path.exists():
                with replacing(path) as partial:
                    nib.save(volume, partial)


def write_training_set(folder: Path, cases: int, *, spacing_mm: Sequence[float]) -> None:
    """Write an nnU-Net data set, stored LAS as AMOS is."""
    names = [f"synthetic_{number:03d}" for number in range(cases)]
    images, labels = folder / "imagesTr", folder / "labelsTr"
    write_cases(images, labels, names, spacing_mm=spacing_mm, orientation="LAS", seed=0)
    if not (path := folder / "dataset.json").exists():
        write_json(path, ct_description(dict(enumerate(ORGANS, 1)), cases, description="Synthetic"))
