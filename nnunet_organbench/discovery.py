"""Finds the bundled folders, and shows stock nnU-Net the one with our trainers.

`discovery.pth` runs this at every start of Python, so it imports nothing but `os`.
"""

# ruff: noqa: PTH112, PTH118, PTH120
import os


def bundled_folder(name: str) -> str:
    """Return the folder `trainers`, `plans` or `evaluation`, in a wheel or a checkout."""
    package = os.path.dirname(__file__)
    in_wheel = os.path.join(package, "bundled", name)
    return in_wheel if os.path.isdir(in_wheel) else os.path.join(os.path.dirname(package), name)


def register_trainers() -> None:
    """Append our trainers to `nnUNet_extTrainer`, after the user's own folders."""
    variable = "nnUNet_extTrainer"
    folders = [*os.environ.get(variable, "").split(os.pathsep), bundled_folder("trainers")]
    os.environ[variable] = os.pathsep.join(dict.fromkeys(filter(None, folders)))
