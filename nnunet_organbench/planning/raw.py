"""A data set in `nnUNet_raw`: its cases, and the faults that would surface only in training."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnunet_organbench.datasets.images import list_images
from nnunet_organbench.errors import InputError
from nnunet_organbench.files import digest, file_digest, read_json
from nnunet_organbench.io.labels import load_label_set
from nnunet_organbench.io.readers.formats import SUFFIXES, open_volume
from nnunet_organbench.io.readers.maps import read_label_map
from nnunet_organbench.processes import for_each
from nnunet_organbench.workspace import nnunet_folder

_REQUIRED = ("channel_names", "labels", "numTraining", "file_ending")


@dataclass(frozen=True)
class Case:
    images: tuple[Path, ...]
    label: Path


@dataclass(frozen=True)
class RawDataset:
    """A raw data set whose files all exist.

    Attributes:
        description: Its `dataset.json`.
        digest: Changes when a case, a channel or the meaning of a label does.
    """

    folder: Path
    description: dict[str, Any]
    cases: Mapping[str, Case]
    digest: str

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def scratch_name(self) -> str:
        """Our corner of the data set's preprocessed folder, from `nnUNet_preprocessed`."""
        return f"{self.name}/organbench"

    @property
    def reader(self) -> str:
        """nnU-Net's default readers ignore orientation, and would swap left and right silently."""
        nifti = self.description["file_ending"].startswith(".nii")
        return "NibabelIOWithReorient" if nifti else "SimpleITKIOWithReorient"


def read_raw_dataset(name: str) -> RawDataset:
    """List a data set's cases. No voxel is read."""
    folder = nnunet_folder("raw") / name
    path = folder / "dataset.json"
    description = read_json(path)
    if missing := [
        key for key in _REQUIRED if not isinstance(description, dict) or key not in description
    ]:
        raise InputError(f"{path} lacks {', '.join(missing)}. Write it in nnU-Net v2's format.")
    ending, channels = description["file_ending"], len(description["channel_names"])
    if ending not in SUFFIXES:
        raise InputError(f"{path}: file_ending is {ending!r}. Use one of {', '.join(SUFFIXES)}.")
    if "dataset" in description:
        cases = {
            case: Case(
                tuple(_located(folder, i) for i in files["images"]),
                _located(folder, files["label"]),
            )
            for case, files in description["dataset"].items()
        }
    else:
        listed = list_images(folder / "imagesTr", ending)
        listed.require_sound(channels, other_formats=True)
        cases = {
            case: Case(images, folder / "labelsTr" / f"{case}{ending}")
            for case, images in listed.cases.items()
        }
    files = [file for case in cases.values() for file in (*case.images, case.label)]
    if absent := [f"{file} is missing." for file in files if not file.is_file()]:
        raise InputError("\n".join([*absent, "Restore these, or remove their cases."]))
    if len(cases) != description["numTraining"]:
        raise InputError(
            f"{path}: numTraining is {description['numTraining']!r}, but there are {len(cases)} "
            "cases. Restore the others, or correct the number."
        )
    content = [description.get(key) for key in ("channel_names", "labels", "regions_class_order")]
    for case, found in sorted(cases.items()):
        content += [case, file_digest(found.label, whole=True)]
        content += [file_digest(image, whole=False) for image in found.images]
    return RawDataset(folder, description, cases, digest(json.dumps(content).encode()))


def check_cases(raw: RawDataset, *, workers: int) -> None:
    """Raise `InputError` for every case off its image's grid or with an unknown label."""
    labels = load_label_set(raw.folder / "dataset.json")
    known = {0, *labels.ids, *filter(None, [labels.ignore])}
    if gaps := sorted(set(range(max(known))) - known):
        raise InputError(
            f"{raw.folder / 'dataset.json'} skips label {gaps[0]}, and nnU-Net needs consecutive "
            "ids. Renumber the labels."
        )

    def check(case: Case) -> None:
        first, *others = map(open_volume, (*case.images, case.label))
        for other in others:
            other.turn_to(first)
        if (highest := np.max(read_label_map(case.label).labels)) not in known:
            raise InputError(
                f"{case.label} holds the id {highest}, which dataset.json lacks. Mend one."
            )

    for_each(check, [*raw.cases.values()], "Checking cases", workers=workers)


def _located(folder: Path, path: str) -> Path:
    return folder / os.path.expandvars(path)
