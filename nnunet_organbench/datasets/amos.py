"""AMOS (Ji et al. 2022): its labelled CT cases as an nnU-Net data set."""

import re
from pathlib import Path

from nnunet_organbench.datasets.layout import copy_once, is_copy, write_description
from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_json, remove_partials
from nnunet_organbench.io.labels import load_label_set
from nnunet_organbench.io.readers.formats import open_volume, volume_name
from nnunet_organbench.processes import for_each
from nnunet_organbench.workspace import dataset_names, dataset_prefix, nnunet_folder

LAST_CT_ID = 500
# Every CT shows air, at −1000 HU; MRI has no values this low.
HIGHEST_MINIMUM_HU = -200


def amos_name(dataset: int | str) -> str:
    """Return the folder name that AMOS gets under this number."""
    return dataset_prefix(dataset) + (str(dataset).partition("_")[2] or "AMOS")


def convert_amos(source: str | Path, dataset: int | str) -> Path:
    """Copy the CT cases of AMOS's training and validation parts to `nnUNet_raw`.

    Args:
        source: The folder with AMOS's `dataset.json`, `imagesTr` and `labelsTr`.
        dataset: The number to give the data set.

    Returns:
        The new data set's folder.
    """
    source = Path(source).expanduser()
    target = nnunet_folder("raw") / amos_name(dataset)
    if others := [name for name in dataset_names(dataset) if name != target.name]:
        raise InputError(f"{others[0]} already has this number. Choose another with -d.")
    cases = find_cases(source)
    organs = {ids[0]: name for name, ids in load_label_set(source / "dataset.json").organs.items()}
    copies = {}
    for case, (image, label) in cases.items():
        copies[target / "imagesTr" / f"{case}_0000.nii.gz"] = image
        copies[target / "labelsTr" / f"{case}.nii.gz"] = label
    for path in sorted(target.glob("*Tr/[!.]*")):
        if path not in copies or not is_copy(copies[path], path):
            raise InputError(
                f"{path} is not from {source}, and is left as it is. Choose another number "
                f"with -d, or delete {target}."
            )
    for_each(lambda files: _check_case(*files), [*cases.values()], "Checking cases")
    for part in ("imagesTr", "labelsTr"):
        remove_partials(target / part)
    for_each(lambda path: copy_once(copies[path], path), [*copies], "Copying")
    if not (target / "dataset.json").is_file():
        credit = "AMOS, Ji et al. 2022, https://amos22.grand-challenge.org"
        licence = read_json(source / "dataset.json").get("licence", "see the reference")
        write_description(
            target, organs, len(cases), name="AMOS CT", reference=credit, licence=licence
        )
    return target


def find_cases(source: Path) -> dict[str, tuple[Path, Path]]:
    """Return the image and label map of every CT case that the release lists or holds."""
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
        if int(match[1]) <= LAST_CT_ID:
            labels = image.parent.with_name(image.parent.name.replace("images", "labels"))
            cases[match[0]] = image, labels / image.name
    if missing := [str(file) for files in cases.values() for file in files if not file.is_file()]:
        raise InputError(
            f"{len(missing)} files of AMOS are missing. Unpack it again, or take their cases out "
            f"of {listing} and the images folders:\n" + "\n".join(missing)
        )
    if not cases:
        raise InputError(f"{source} has no CT case (ids up to {LAST_CT_ID}). Check the path.")
    return dict(sorted(cases.items()))


def _check_case(image: Path, label: Path) -> None:
    volume = open_volume(image)
    open_volume(label).turn_to(volume)
    if not any(volume.scaled(slab).min() <= HIGHEST_MINIMUM_HU for slab in volume.slabs()):
        raise InputError(
            f"{image} has no value below {HIGHEST_MINIMUM_HU} HU, so it is MRI or a CT that has "
            "been rescaled. Use AMOS's original files."
        )
