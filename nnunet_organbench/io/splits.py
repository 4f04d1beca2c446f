"""nnU-Net's file of folds."""

from pathlib import Path

from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_json

SPLITS = "splits_final.json"
Split = dict[str, list[str]]


def read_splits(path: Path, parts: tuple[str, ...] = ("train", "val")) -> list[Split]:
    """Read a `splits_final.json`, with the cases of each part in order."""
    content = read_json(path)
    try:
        return [{part: sorted(map(str, fold[part])) for part in parts} for fold in content]
    except (KeyError, TypeError) as error:
        keys = " and ".join(f'"{part}"' for part in parts)
        raise InputError(
            f"{path} is not a list of folds, each with {keys}. Mend or restore it."
        ) from error
