"""Choosing component filters, against nnU-Net's own `determine_postprocessing`."""

import itertools
import multiprocessing
from contextlib import nullcontext
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from nnunetv2.postprocessing.remove_connected_components import determine_postprocessing

from nnunet_organbench.io.readers.maps import read_label_map
from nnunet_organbench.study.combining.filters import choose_filters, ids_of, save_filtered

PLANS = {"image_reader_writer": "NibabelIO", "label_manager": "LabelManager"}
LABELS = {
    "plain": {"labels": {"background": 0, "liver": 1, "kidneys": 2, "aorta": 3}},
    "ignore": {"labels": {"background": 0, "liver": 1, "kidneys": 2, "aorta": 3, "ignore": 4}},
    "regions": {
        "labels": {"background": 0, "whole": [1, 2, 3], "core": [2, 3], "centre": 3},
        "regions_class_order": [1, 2, 3],
    },
}


@pytest.fixture(autouse=True)
def no_processes(monkeypatch):
    """Each of nnU-Net's workers would import torch."""
    pool = SimpleNamespace(starmap=lambda work, items: [*itertools.starmap(work, items)])
    context = SimpleNamespace(Pool=lambda _: nullcontext(pool))
    monkeypatch.setattr(multiprocessing, "get_context", lambda _: context)


def save(labels, path):
    path.parent.mkdir(exist_ok=True)
    nib.save(nib.Nifti1Image(labels, np.diag([-2.0, 1, 3, 1])), path)
    return path


def case(rng, *, apart, ignore):
    """The kidneys come as two components. The prediction has stray voxels of some organs."""
    true = np.zeros((20, 14, 8), np.uint8)
    true[1:7, 1:9, 1:6], true[7:10, 1:4, 1:4], true[7:9, 6:9, 1:4] = 1, 2, 2
    true[10 + 3 * apart : 14 + 3 * apart, 1:3, 1:3] = 3
    predicted = true * (rng.random(true.shape) < 0.95)
    for label in rng.choice([1, 2, 3], rng.integers(3)):
        predicted[rng.integers(20), 12, rng.integers(8)] = label
    predicted[19, 13, 7] = 3
    true[:10, 11:] = 4 * ignore
    return true, predicted


@pytest.mark.parametrize(("kind", "seed"), list(itertools.product(LABELS, range(4))))
def test_the_choice_and_the_maps_are_nnunets(tmp_path, kind, seed):
    rng, description = np.random.default_rng(seed), LABELS[kind] | {"file_ending": ".nii.gz"}
    pairs = []
    for name in "abc":
        true, predicted = case(rng, apart=seed % 2, ignore=kind == "ignore")
        pairs.append(
            (
                save(true, tmp_path / f"true/{name}.nii.gz"),
                save(predicted, tmp_path / f"predicted/{name}.nii.gz"),
            )
        )
    folders = str(tmp_path / "predicted"), str(tmp_path / "true")
    _, theirs = determine_postprocessing(*folders, PLANS, description, 1)

    groups = ids_of(choose_filters(pairs, description), description)

    assert groups == [np.atleast_1d(step["labels_or_regions"]).tolist() for step in theirs]
    assert groups
    for _, path in pairs:
        save_filtered(path, groups, tmp_path / "ours.nii.gz")
        ours, expected = map(
            read_label_map, (tmp_path / "ours.nii.gz", path.parent / "postprocessed" / path.name)
        )
        assert np.array_equal(ours.labels, expected.labels)
        assert np.array_equal(ours.affine, expected.affine)


@pytest.mark.parametrize("ending", [".nrrd", ".mha"])
def test_a_filtered_map_keeps_its_format_and_grid(tmp_path, ending):
    labels = np.zeros((4, 5, 6), np.uint8)
    labels[:2, :2, :3], labels[3, 4, 5] = 1, 1
    image = sitk.GetImageFromArray(labels)
    image.SetSpacing((1, 2, 3))
    image.SetDirection((0, 1, 0, -1, 0, 0, 0, 0, 1))
    sitk.WriteImage(image, tmp_path / f"a{ending}")

    save_filtered(tmp_path / f"a{ending}", [[1]], tmp_path / f"b{ending}")

    filtered = sitk.ReadImage(tmp_path / f"b{ending}")
    labels[3, 4, 5] = 0
    assert np.array_equal(sitk.GetArrayFromImage(filtered), labels)
    assert filtered.GetDirection() == image.GetDirection()
    assert filtered.GetSpacing() == image.GetSpacing()
