"""`organbench demo`: a small study on synthetic data, in a folder of its own."""

from pathlib import Path

import nibabel as nib
import numpy as np

from nnunet_organbench.datasets.synthetic import abdomen, write_cases, write_training_set
from nnunet_organbench.discovery import bundled_folder
from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_text, replacing, write_text

_DATASET = Path("nnUNet_raw", "Dataset900_Synthetic")
_SPACING_MM, _ORIENTATION = (4.0, 4.0, 6.0), "PSR"  # of the test cases, unlike the training cases'
_HEAVY_NOISE_HU = 120


def write_demo(folder: Path) -> Path:
    """Write the demo's data and study file, unless they are there. Returns the study file."""
    study = folder / "study.toml"
    if not ((folder / _DATASET).is_dir() and study.is_file()):
        write_data(folder)
        write_text(study, read_text(Path(bundled_folder("plans"), "studies", "demo.toml")))
    return study


def write_data(folder: Path) -> None:
    """Write the missing files of 12 training cases and 10 test cases."""
    if not (folder / _DATASET).is_dir() and folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} holds other files. Give the demo a new folder with -o.")
    write_training_set(folder / _DATASET, 12, spacing_mm=(5.0, 5.0, 8.0))
    names = [f"held_out_{number:03d}" for number in range(9)]
    images, labels = folder / "held-out" / "images", folder / "held-out" / "labels"
    write_cases(images, labels, names, spacing_mm=_SPACING_MM, orientation=_ORIENTATION, seed=1)
    _write_noisy_case(images / "very_noisy_0000.nii.gz", labels / "very_noisy.nii.gz")


def _write_noisy_case(*paths: Path) -> None:
    """Write a scan that the models fail on, so that the report has quality flags to show."""
    rng = np.random.default_rng(2)
    image, labels = abdomen(rng, _SPACING_MM, _ORIENTATION)
    noisy = (image.get_fdata() + rng.normal(0, _HEAVY_NOISE_HU, image.shape)).astype(np.int16)
    for path, volume in zip(paths, (nib.Nifti1Image(noisy, image.affine), labels), strict=True):
        if not path.exists():
            with replacing(path) as partial:
                nib.save(volume, partial)
