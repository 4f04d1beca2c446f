"""AMOS (Ji et al. 2022): its labelled CT or MRI cases as an nnU-Net data set."""

import re
import shutil
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

from nnunet_organbench.datasets.layout import ct_description, source_of
from nnunet_organbench.errors import InputError, unknown_choice
from nnunet_organbench.files import read_json, user_path
from nnunet_organbench.io.labels import load_label_set
from nnunet_organbench.io.readers.formats import open_volume, volume_name
from nnunet_organbench.io.written import Written
from nnunet_organbench.processes import for_each
from nnunet_organbench.workspace import dataset_names, dataset_prefix, nnunet_folder

Modality = Literal["ct", "mri"]
LAST_CT_ID = 500
# Every CT shows air, at −1000 HU; MRI has no values this low.
HIGHEST_MINIMUM_HU = -200


def amos_name(dataset: int | str, modality: Modality = "ct") -> str:
    """Return the folder name that AMOS gets under this number."""
    usual = "AMOS" if modality == "ct" else "AMOS_MRI"
    return dataset_prefix(dataset) + (str(dataset).partition("_")[2] or usual)


def convert_amos(source: str | Path, dataset: int | str, *, modality: Modality = "ct") -> Path:
    """Copy the CT or MRI cases of AMOS's training and validation parts to `nnUNet_raw`.

    Args:
        source: The folder with AMOS's `dataset.json`, `imagesTr` and `labelsTr`.
        dataset: The number to give the data set.
        modality: `ct` or `mri`.

    Returns:
        The new data set's folder.
    """
    if modality not in get_args(Modality):
        raise InputError(unknown_choice("modality", modality, get_args(Modality)))
    source = user_path(source)
    target = nnunet_folder("raw") / amos_name(dataset, modality)
    if others := [name for name in dataset_names(dataset) if name != target.name]:
        raise InputError(f"{others[0]} already has this number. Choose another with -d.")
    cases = find_cases(source, modality)
    description = amos_description(source, modality, len(cases))
    written, copies = Written(target, "Choose another number with -d"), {}
    for case, (image, label) in cases.items():
        copies[f"imagesTr/{case}_0000.nii.gz"] = image
        copies[f"labelsTr/{case}.nii.gz"] = label

    def is_copy(path: Path) -> bool:
        original = copies.get(f"{path.parent.name}/{path.name}")
        return bool(
            original and path.is_file() and written.checksums(original) == written.checksums(path)
        )

    def copy(name: str) -> None:
        origin = source_of(written, source, [copies[name]])
        if not written.made_from(name, origin):
            written.write(name, partial(shutil.copyfile, copies[name]), origin)

    present = sorted(target.glob("*Tr/[!.]*"))
    for path, is_same in zip(present, for_each(is_copy, present, "Comparing"), strict=True):
        if not is_same:
            raise InputError(
                f"{path} differs from what {source} has, and is left as it is. Choose another "
                "number with -d, or move that file away."
            )
    for_each(lambda files: _check_case(*files, modality), [*cases.values()], "Checking cases")
    written.remove_leftovers(copies)
    for_each(copy, [*copies], "Copying")
    origin, record = (
        source_of(written, source, [source / "dataset.json"]),
        written.record("dataset.json"),
    )
    if not (target / "dataset.json").exists() or (record and record.source != origin):
        written.write_json("dataset.json", description, origin)
    written.checksums.save()
    return target


def amos_description(source: Path, modality: Modality, cases: int) -> dict[str, Any]:
    """Return the `dataset.json` that the converted cases get."""
    listing, name = source / "dataset.json", modality.upper()
    organs = {ids[0]: organ for organ, ids in load_label_set(listing).organs.items()}
    credit = "AMOS, Ji et al. 2022, https://amos22.grand-challenge.org"
    licence = read_json(listing).get("licence", "see the reference")
    about = {"name": f"AMOS {name}", "reference": credit, "licence": licence}
    # nnU-Net clips only a channel named CT. It gives each image of any other its z-scores.
    return ct_description(organs, cases, **about) | {"channel_names": {"0": name}}


def find_cases(source: Path, modality: Modality = "ct") -> dict[str, tuple[Path, Path]]:
    """Return the image and label map of each such case that the release lists or holds."""
    listing = source / "dataset.json"
    if not listing.is_file():
        raise InputError(
            f"{listing} is missing. Give AMOS's own folder, which holds dataset.json, imagesTr "
            "and labelsTr."
        )
    description = read_json(listing)
    try:
        entries = [*description["training"], *description.get("validation", ())]
        listed = [source / entry["image"] for entry in entries]
    except (KeyError, TypeError) as error:
        raise InputError(f"{listing} lists no training images. Use AMOS's own file.") from error
    # Releases call the validation part Va or Val, not always as their dataset.json does.
    present = [
        path for part in ("Tr", "Va", "Val") for path in source.glob(f"images{part}/[!.]*.nii.gz")
    ]
    cases = {}
    for image in (*listed, *present):
        if not (match := re.fullmatch(r"amos_(\d+)", volume_name(image) or "")):
            raise InputError(f"{image} is not named amos_NNNN.nii.gz. Rename or remove it.")
        if (int(match[1]) <= LAST_CT_ID) == (modality == "ct"):
            labels = image.parent.with_name(image.parent.name.replace("images", "labels"))
            cases[match[0]] = image, labels / image.name
    if missing := [str(file) for files in cases.values() for file in files if not file.is_file()]:
        raise InputError(
            f"{len(missing)} files of AMOS are missing. Unpack it again, or take their cases out "
            f"of {listing} and the images folders:\n" + "\n".join(missing)
        )
    if not cases:
        ids = f"{'up to' if modality == 'ct' else 'above'} {LAST_CT_ID}"
        raise InputError(f"{source} has no {modality.upper()} case (ids {ids}). Check the path.")
    return dict(sorted(cases.items()))


def _check_case(image: Path, label: Path, modality: Modality) -> None:
    volume = open_volume(image)
    open_volume(label).turn_to(volume)
    open_volume(label).verify()
    # Every slab is read, since the checksum comes after the last.
    has_air = min(volume.scaled(slab).min() for slab in volume.slabs()) <= HIGHEST_MINIMUM_HU
    if has_air and modality == "mri":
        raise InputError(
            f"{image} has values below {HIGHEST_MINIMUM_HU}, so it is a CT and no MRI. Use AMOS's "
            "original files, under their original names."
        )
    if not has_air and modality == "ct":
        raise InputError(
            f"{image} has no value below {HIGHEST_MINIMUM_HU} HU, so it is MRI or a CT that has "
            "been rescaled. Use AMOS's original files."
        )
