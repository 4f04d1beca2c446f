"""`organbench demo`: a small study on synthetic data, in a folder of its own."""

from pathlib import Path

from nnunet_organbench.datasets.synthetic import write_cases, write_training_set
from nnunet_organbench.discovery import bundled_folder
from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_text, write_text


def write_demo(folder: Path) -> Path:
    """Write the demo's data and study file, unless they are there. Returns the study file."""
    study, dataset = folder / "study.toml", folder / "nnUNet_raw" / "Dataset900_Synthetic"
    if dataset.is_dir() and study.is_file():
        return study
    if not dataset.is_dir() and folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} holds other files. Give the demo a new folder with -o.")
    write_training_set(dataset, 12, spacing_mm=(5.0, 5.0, 8.0))
    names = [f"held_out_{number:03d}" for number in range(10)]
    images, labels = folder / "held-out" / "images", folder / "held-out" / "labels"
    write_cases(images, labels, names, spacing_mm=(4.0, 4.0, 6.0), orientation="PSR", seed=1)
    write_text(study, read_text(Path(bundled_folder("plans"), "studies", "demo.toml")))
    return study
