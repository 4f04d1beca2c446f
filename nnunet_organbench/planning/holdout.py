"""The held-out cases, as folders that prediction and scoring take."""

from collections.abc import Collection
from pathlib import Path

from nnunet_organbench.planning.raw import RawDataset


def holdout_folder(preprocessed: Path) -> Path:
    """Return the folder that has the held-out cases in `images` and `labels`."""
    return preprocessed / "organbench" / "holdout"


def link_holdout(raw: RawDataset, held_out: Collection[str], preprocessed: Path) -> None:
    """Fill `holdout_folder` with links to the raw files, and remove links to any others."""
    folder, ending = holdout_folder(preprocessed), raw.description["file_ending"]
    links = {folder / "labels" / f"{name}{ending}": raw.cases[name].label for name in held_out}
    for name in held_out:
        for channel, image in enumerate(raw.cases[name].images):
            links[folder / "images" / f"{name}_{channel:04d}{ending}"] = image
    for link in [*folder.glob("*/*")]:
        if link.is_symlink() and link.readlink() != links.get(link):
            link.unlink()
    for link, file in links.items():
        link.parent.mkdir(parents=True, exist_ok=True)
        if not link.exists():
            link.symlink_to(file)
