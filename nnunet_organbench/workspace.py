"""nnU-Net's installation and its three folders."""

import os
import re
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Literal, get_args

from nnunet_organbench.errors import InputError
from nnunet_organbench.wording import listing

Folder = Literal["raw", "preprocessed", "results"]


def nnunet_folder(kind: Folder) -> Path:
    """Return the folder that `nnUNet_raw`, `nnUNet_preprocessed` or `nnUNet_results` names."""
    require_folders([kind])
    return Path(os.environ[f"nnUNet_{kind}"]).absolute()


def require_folders(kinds: Sequence[Folder] = get_args(Folder), otherwise: str = "") -> None:
    """Name all of nnU-Net's variables that are needed and not set."""
    if unset := [f"nnUNet_{kind}" for kind in kinds if not os.environ.get(f"nnUNet_{kind}")]:
        verb = "is" if len(unset) == 1 else "are"
        example = " ".join(f"{variable}=~/{variable}" for variable in unset)
        raise InputError(
            f"{listing(unset)} {verb} not set, and nnU-Net needs a folder in each. {otherwise}"
            f"For example: export {example}"
        )


def require_supported_nnunet() -> None:
    """Name an nnU-Net that cannot find our trainers: forks install under the same name."""
    from packaging.version import Version  # the light install lacks it

    found = version("nnunetv2")
    if Version(found) < Version("2.8"):
        raise InputError(
            f"nnunetv2 {found} is installed, which is an old release or a fork (U-Mamba ships "
            "one) and cannot find our trainers. Run: pip install --upgrade 'nnunetv2>=2.8.1'"
        )


def dataset_prefix(dataset: int | str) -> str:
    """Return `DatasetXXX_` for a data set's number or name."""
    if not (match := re.fullmatch(r"(?:Dataset)?0*(\d{1,3})(_[^/\0]*)?", str(dataset))):
        raise InputError(
            f"{dataset!r} is not an nnU-Net data set. Give its number (218, at most 999) "
            "or its folder's name (Dataset218_AMOS)."
        )
    return f"Dataset{int(match[1]):03d}_"


def dataset_names(dataset: int | str, kinds: Sequence[Folder] = get_args(Folder)) -> list[str]:
    """List the data sets with the number of `dataset`. Only the first of `kinds` must be set."""
    pattern = f"{dataset_prefix(dataset)}*"
    searched = [kinds[0], *(kind for kind in kinds if os.environ.get(f"nnUNet_{kind}"))]
    found = (path for kind in searched for path in nnunet_folder(kind).glob(pattern))
    return sorted({path.name for path in found if path.is_dir()})


def dataset_name(dataset: int | str, kinds: Sequence[Folder] = get_args(Folder)) -> str:
    """Resolve a data set's number or name to the name of its folders."""
    names = dataset_names(dataset, kinds)
    if dataset in names:
        return str(dataset)
    if len(names) > 1:
        raise InputError(f"{' and '.join(names)} share a number. Give the name, or renumber.")
    if not names or "_" in str(dataset):
        raise InputError(
            f"{nnunet_folder(kinds[0])} has no data set {dataset}. Check its number and the path."
        )
    return names[0]
