"""Label maps as whole arrays, from one file or from a folder with one mask for each structure."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnunet_organbench.errors import InputError
from nnunet_organbench.io.ids import label_ids
from nnunet_organbench.io.labels import LabelSet, load_label_set
from nnunet_organbench.io.readers.formats import Volume, open_volume, volume_name

# What lies beside the masks without being one.
_IMAGE_NAMES = ("ct", "mri", "image", "imaging", "img")


@dataclass(frozen=True, eq=False)
class LabelMap:
    """Label ids, indexed as nibabel does, and the affine from indices to RAS millimetres."""

    labels: np.ndarray
    affine: np.ndarray


def volume_ids(volume: Volume, stored: np.ndarray) -> np.ndarray:
    """Turn values as `volume` stores them into label ids."""
    return label_ids(volume.scaled(stored), volume.path, slope=volume.slope)


def read_label_map(path: Path) -> LabelMap:
    """Read a label map in any of the formats that we know."""
    volume = open_volume(path)
    flat = np.concatenate([volume_ids(volume, slab) for slab in volume.slabs()])
    return LabelMap(flat.reshape(volume.grid.shape, order="F"), volume.grid.affine)


def read_values(volume: Volume, positions: np.ndarray) -> np.ndarray:
    """Read an image's intensities at positions in the file's order, and no further than those."""
    order = np.argsort(positions, axis=None)
    wanted, values = positions.ravel()[order], np.empty(positions.size, np.float32)
    offset = done = 0
    for slab in volume.slabs():
        end = int(np.searchsorted(wanted, offset + len(slab)))
        values[order[done:end]] = volume.scaled(slab[wanted[done:end] - offset])
        offset, done = offset + len(slab), end
        if done == len(wanted):
            break
    return values.reshape(positions.shape)


def list_masks(folder: Path) -> dict[str, Path]:
    """Return a case folder's mask files by name. They may lie in its `segmentations` folder."""
    inner = folder / "segmentations"
    masks = list_volumes(inner if inner.is_dir() else folder)
    return {name: path for name, path in masks.items() if name.lower() not in _IMAGE_NAMES}


def list_images(folder: Path) -> list[Path]:
    """Return the images that lie beside a case's labels."""
    return [path for name, path in list_volumes(folder).items() if name.lower() in _IMAGE_NAMES]


def list_volumes(folder: Path) -> dict[str, Path]:
    """Return a folder's volumes by name, passing over hidden files and files of other kinds."""
    volumes: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        if (name := volume_name(path)) and volumes.setdefault(name, path) != path:
            raise InputError(f"{volumes[name]} and {path} have the same name. Remove one.")
    return volumes


def find_masks(folder: Path, labels: LabelSet, organs: list[str]) -> dict[str, Path]:
    """Return the mask file of each of `organs`. A missing one is an error, never background."""
    files = {labels.find(name): path for name, path in list_masks(folder).items()}
    if missing := [organ for organ in organs if organ not in files]:
        raise InputError(
            f"{folder} has no mask file for {', '.join(missing)} (such as {missing[0]}.nii.gz). "
            "Restore the file, or save an empty mask if the structure is absent."
        )
    return {organ: files[organ] for organ in organs}


def read_mask_folder(folder: Path, labels: LabelSet, source: LabelSet | None = None) -> LabelMap:
    """Read a case's masks as one map in the ids of `labels`. Where masks overlap, the later wins.

    Args:
        folder: The case's folder, with the masks in it or in its `segmentations` folder.
        labels: The ids of the result. An organ that `source` lacks stays empty.
        source: The structures that the folder must hold; by default TotalSegmentator v2's.
    """
    source = source or load_label_set("totalsegmentator-v2")
    targets = {
        member: ids[0]
        for organ, ids in labels.organs.items()
        for member in source.members(organ, labels)
    }
    masks = {m: open_volume(path) for m, path in find_masks(folder, source, [*targets]).items()}
    first = next(iter(masks.values()))
    merged = np.zeros(first.grid.shape, np.min_scalar_type(max(labels.ids)), order="F")
    for member, mask in masks.items():
        merged[mask.turn_to(first).apply(read_label_map(mask.path).labels) != 0] = targets[member]
    return LabelMap(merged, first.grid.affine)
