"""A data set in `nnUNet_raw`: its cases, and the faults that would surface only in training."""

import json
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nnunet_organbench.datasets.images import list_images
from nnunet_organbench.errors import InputError
from nnunet_organbench.files import digest
from nnunet_organbench.io.checksums import Checksums, ends_digest
from nnunet_organbench.io.labels import load_label_set
from nnunet_organbench.io.plain_headers import is_misread
from nnunet_organbench.io.readers.formats import SUFFIXES, open_volume
from nnunet_organbench.io.readers.maps import read_label_map
from nnunet_organbench.planning.json_files import read_description
from nnunet_organbench.processes import for_each
from nnunet_organbench.workspace import nnunet_folder


@dataclass(frozen=True)
class Case:
    images: tuple[Path, ...]
    label: Path

    @property
    def files(self) -> tuple[Path, ...]:
        return (*self.images, self.label)


@dataclass(frozen=True)
class RawDataset:
    """A raw data set whose files all exist. `description` is its `dataset.json`."""

    folder: Path
    description: dict[str, Any]
    cases: Mapping[str, Case]

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def scratch_name(self) -> str:
        """Our corner of the data set's preprocessed folder, from `nnUNet_preprocessed`."""
        return f"{self.name}/organbench"

    def without(self, names: Collection[str]) -> "RawDataset":
        """Return the data set as if these cases were not there."""
        rest = self.cases.keys() - names
        cases = {name: case for name, case in self.cases.items() if name in rest}
        return replace(self, cases=cases) if names else self

    @cached_property
    def reader(self) -> str:
        """nnU-Net's default readers ignore orientation, and would swap left and right silently.

        Where nibabel misreads a header, ITK's reader keeps nnU-Net's own commands right.
        """
        nibabel = "NibabelIOWithReorient"
        volumes = (open_volume(case.images[0]) for case in self.cases.values())
        is_nifti = self.description["file_ending"].startswith(".nii")
        if is_nifti and not any(is_misread(volume, nibabel) for volume in volumes):
            return nibabel
        return "SimpleITKIOWithReorient"

    @cached_property
    def checksums(self) -> Checksums:
        return Checksums(nnunet_folder("preprocessed") / self.scratch_name / "checksums.json")

    @cached_property
    def digests(self) -> dict[str, str]:
        """What the plans store, to notice a change to a case, a channel or a label's meaning.

        `content` covers every byte. `data` reads only the ends of an image, and is all that the
        plans of 0.2.0 have.
        """
        files = [file for _, case in sorted(self.cases.items()) for file in case.files]
        sums = dict(zip(files, for_each(self.checksums, files, "Reading checksums"), strict=True))
        keys = "channel_names", "labels", "regions_class_order"
        data = [self.description.get(key) for key in keys]
        for name, case in sorted(self.cases.items()):
            data += [name, sums[case.label][:16], *map(ends_digest, case.images)]
        parts = {"data": data, "content": [data, *sums.values()]}
        return {key: digest(json.dumps(part).encode()) for key, part in parts.items()}


def read_raw_dataset(name: str) -> RawDataset:
    """List a data set's cases. No image is opened."""
    folder = nnunet_folder("raw") / name
    path = folder / "dataset.json"
    description = read_description(path)
    if missing := [key for key in ("channel_names", "numTraining") if key not in description]:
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
        if odd := [name for name, case in cases.items() if len(case.images) != channels]:
            raise InputError(f"{path}: {odd[0]} needs {channels} image(s), one for each channel.")
    else:
        listed = list_images(folder / "imagesTr", ending)
        listed.require_sound(channels, other_formats=True)
        cases = {
            case: Case(images, folder / "labelsTr" / f"{case}{ending}")
            for case, images in listed.cases.items()
        }
    files = [file for case in cases.values() for file in case.files]
    if absent := [f"{file} is missing." for file in files if not file.is_file()]:
        raise InputError("\n".join([*absent, "Restore these, or remove their cases."]))
    if len(cases) != description["numTraining"]:
        raise InputError(
            f"{path}: numTraining is {description['numTraining']!r}, but there are {len(cases)} "
            "cases. Restore the others, or correct the number."
        )
    return RawDataset(folder, description, cases)


def check_cases(raw: RawDataset, *, workers: int) -> None:
    """Raise `InputError` for every case that is off its grid, or has a faulty label map.

    A damaged image is found earlier, when `raw_scans` reads it.
    """
    from nnunetv2.utilities.label_handling.label_handling import LabelManager  # imports torch

    path = raw.folder / "dataset.json"
    labels = load_label_set(path)
    known = {0, *labels.ids, *filter(None, [labels.ignore])}
    if gaps := sorted(set(range(len(known))) - known):
        raise InputError(
            f"{path} skips label {gaps[0]}, and nnU-Net needs consecutive ids. Renumber the labels."
        )
    try:
        LabelManager(raw.description["labels"], raw.description.get("regions_class_order"))
    except (AssertionError, RuntimeError, TypeError) as error:
        raise InputError(f"{path} has labels that nnU-Net refuses. It says: {error}") from error

    def check(case: Case) -> None:
        first, *others = map(open_volume, case.files)
        for other in others:
            other.turn_to(first)
        if (highest := np.max(read_label_map(case.label).labels)) not in known:
            raise InputError(
                f"{case.label} holds the id {highest}, which dataset.json lacks. Fix one of them."
            )

    for_each(check, [*raw.cases.values()], "Checking cases", workers=workers)


def _located(folder: Path, path: str) -> Path:
    return folder / os.path.expandvars(path)
