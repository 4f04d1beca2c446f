"""Choosing nnU-Net's component filters on cross-validation, and applying them to saved maps.

The rule is that of `nnUNetv2_determine_postprocessing`, which writes and scores all the maps once
for each organ. Here organs that share no id are tried together, and no trial is written.
"""

import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.orientations import apply_orientation

from nnunet_organbench.inference.components import keep_largest
from nnunet_organbench.inference.manifest import organs_of
from nnunet_organbench.io.readers.formats import open_volume
from nnunet_organbench.io.readers.maps import read_label_map
from nnunet_organbench.metrics.overlap import dice
from nnunet_organbench.processes import for_each
from nnunet_organbench.stats import missing

Groups = list[list[int]]
# A reference, and the map that was predicted for it.
Pair = tuple[Path, Path]


def choose_filters(pairs: Sequence[Pair], description: dict[str, Any]) -> list[list[str]]:
    """Return the steps of filtering, each with its organs' names in `dataset.json`.

    The filter of all organs together must raise the mean Dice and lower no organ's. Then each
    organ's own filter must raise that organ's Dice.
    """
    organs = organs_of(description)
    chosen: list[list[str]] = []

    def gains(tried: list[list[str]]) -> np.ndarray:
        groups = ids_of(chosen, description), ids_of(tried, description)
        work = partial(_dice_before_and_after, description, *groups)
        before, after = missing.mean(np.array(for_each(work, pairs, "Trying filters")), 0)
        return after - before

    gain = gains([[*organs]])
    if gain.mean() > 0 and gain.min() >= 0:
        chosen.append([*organs])
    if len(organs) > 1:
        overlap = any(len(ids) > 1 for ids in organs.values())
        for tried in [[name] for name in organs] if overlap else [[*organs]]:
            gain_of = dict(zip(organs, gains([[name] for name in tried]), strict=True))
            chosen += [[name] for name in tried if gain_of[name] > 0]
    return chosen


def ids_of(steps: Sequence[Sequence[str]], description: dict[str, Any]) -> Groups:
    """Return the label ids that each step filters together."""
    organs = organs_of(description)
    return [sorted({label for name in step for label in organs[name]}) for step in steps]


def save_filtered(source: Path, groups: Groups, target: Path) -> None:
    """Write a filtered copy of a label map, with the same header."""
    before = read_label_map(source).labels
    after = keep_largest(before, groups)
    if np.array_equal(before, after):
        shutil.copyfile(source, target)
    elif source.name.endswith((".nii", ".nii.gz")):
        nifti = nib.Nifti1Image.from_filename(source)
        nib.save(nib.Nifti1Image(after, None, nifti.header), target)
    else:
        import SimpleITK as sitk  # slow to import

        original, image = sitk.ReadImage(source), sitk.GetImageFromArray(after.T)
        image.CopyInformation(original)
        sitk.WriteImage(image, target, useCompression=True)


def _dice_before_and_after(
    description: dict[str, Any], chosen: Groups, tried: Groups, pair: Pair
) -> list[list[float]]:
    reference, prediction = pair
    turn = open_volume(prediction).turn_to(open_volume(reference))
    true = read_label_map(reference).labels
    before = keep_largest(apply_orientation(read_label_map(prediction).labels, turn), chosen)
    after = keep_largest(before, tried)
    counted = np.logical_or(true, before).T
    if "ignore" in description["labels"]:
        counted &= description["labels"]["ignore"] != true.T
    organs = organs_of(description).values()
    return [
        [_dice(true.T[counted], each.T[counted], ids) for ids in organs] for each in (before, after)
    ]


def _dice(true: np.ndarray, predicted: np.ndarray, ids: Sequence[int]) -> float:
    one, other = np.isin(true, ids), np.isin(predicted, ids)
    return dice(*(int(np.count_nonzero(mask)) for mask in (one & other, one, other)))
