"""nnU-Net's raw layout, for the data sets that we write."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from nnunet_organbench.files import file_digest, replacing, write_json


def write_description(folder: Path, organs: Mapping[int, str], cases: int, **credits: str) -> None:
    """Write the `dataset.json` of a CT data set. It comes last, and marks the set as whole."""
    description = {
        "channel_names": {"0": "CT"},
        "labels": {"background": 0, **{name: label for label, name in sorted(organs.items())}},
        "numTraining": cases,
        "file_ending": ".nii.gz",
        "overwrite_image_reader_writer": "NibabelIOWithReorient",
    }
    write_json(folder / "dataset.json", description | credits)


def is_copy(source: Path, target: Path) -> bool:
    """Tell whether `target` holds what the gzip file `source` does."""
    return target.is_file() and file_digest(source, whole=False) == file_digest(target, whole=False)


def copy_once(source: Path, target: Path) -> None:
    """Copy a gzip file, unless an interrupted run already has."""
    if not is_copy(source, target):
        with replacing(target) as partial:
            shutil.copyfile(source, partial)
