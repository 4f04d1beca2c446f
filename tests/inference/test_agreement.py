"""Our files against those of nnU-Net's own predictor."""

import itertools
import pickle
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import torch
from nnunetv2.inference.export_prediction import (
    convert_predicted_logits_to_segmentation_with_correct_shape,
)
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_organbench import predict
from nnunet_organbench.inference import cases, export
from nnunet_organbench.inference.model import TrainedModel
from tests.inference.models import (
    DEFAULT,
    DEVICE,
    REGIONS,
    agreement,
    blobs,
    description,
    labels_of,
    stock_plans,
    stock_predict,
    write_images,
    write_model,
)

TORCH = {
    "resampling_fn_probabilities": "resample_torch_fornnunet",
    "resampling_fn_probabilities_kwargs": {"is_seg": False, "force_separate_z": None},
}
CUBIC = {"resampling_fn_probabilities": DEFAULT, "resampling_fn_probabilities_kwargs": {"order": 3}}


def assert_same_files(ours, stock, name):
    actual, expected = (nib.load(folder / f"{name}.nii.gz") for folder in (ours, stock))
    assert actual.header == expected.header
    # nnU-Net sums in float16, where the tiny weights in a volume's corners leave no digits.
    assert agreement(np.asarray(actual.dataobj), np.asarray(expected.dataobj)) > 0.98
    actual, expected = (np.load(f / f"{name}.npz")["probabilities"] for f in (ours, stock))
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert np.quantile(np.abs(actual - expected), 0.95) < 1e-3
    np.testing.assert_equal(
        *(pickle.loads((f / f"{name}.pkl").read_bytes()) for f in (ours, stock))
    )


@pytest.mark.parametrize(
    ("plans", "labels", "channels"),
    [
        (stock_plans(), {}, 1),
        (stock_plans(transpose=(2, 0, 1), reader="NibabelIO", **TORCH), REGIONS, 2),
        (stock_plans(reader="SimpleITKIO", **CUBIC), {}, 1),
    ],
)
def test_a_stock_model_gives_nnunets_files(tmp_path, plans, labels, channels):
    model = write_model(tmp_path / "model", plans, description(channels) | labels, folds=(0, 1))
    grids = {
        "plain": ((20, 18, 22), (1.7, 1.7, 2.3)),
        "thick": ((30, 28, 5), (1, 1, 6)),
        "small": ((12, 10, 9), (1.5, 1.5, 1.5)),
    }
    files = {name: [blobs(*grid, seed) for seed in range(channels)] for name, grid in grids.items()}
    images = write_images(tmp_path / "images", **files)

    predict(images, tmp_path / "ours", model, device=DEVICE, save_probabilities=True)

    stock = stock_predict(images, tmp_path / "stock", model, (0, 1))
    (stock / "quality.csv").touch()
    assert {f.name for f in (tmp_path / "ours").glob("[!.]*")} == {f.name for f in stock.iterdir()}
    for name in grids:
        assert_same_files(tmp_path / "ours", stock, name)


@pytest.mark.parametrize(("labels", "mirroring"), [({}, True), (REGIONS, False)])
def test_the_stock_engine_gives_nnunets_labels_to_the_corners(
    tmp_path, monkeypatch, labels, mirroring
):
    monkeypatch.setenv("ORGANBENCH_ENGINE", "stock")
    monkeypatch.delattr(cases, "SlidingWindow")
    model = write_model(tmp_path / "model", stock_plans(**TORCH), description() | labels, (0, 1))
    images = write_images(tmp_path / "in", a=blobs(), b=blobs((30, 28, 5), (1, 1, 6)))

    maps = predict(images, tmp_path / "ours", model, device=DEVICE, mirroring=mirroring)

    stock = stock_predict(images, tmp_path / "stock", model, (0, 1), use_mirroring=mirroring)
    for path in maps:
        assert agreement(labels_of(path), labels_of(stock / path.name)) > 0.999


def test_step_size_and_mirroring_are_nnunets(tmp_path):
    model, images = write_model(tmp_path / "model"), write_images(tmp_path / "in", case=blobs())
    options = {"step_size": 0.3, "mirroring": False, "save_probabilities": True}

    predict(images, tmp_path / "ours", model, device=DEVICE, **options)

    stock = stock_predict(images, tmp_path / "s", model, tile_step_size=0.3, use_mirroring=False)
    assert_same_files(tmp_path / "ours", stock, "case")


def test_all_48_orientations_give_one_result_on_the_images_own_grid(tmp_path):
    turns = itertools.product(
        itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)
    )
    image = blobs((9, 8, 7))
    files = {f"c{n:02d}": image.as_reoriented(np.array(turn).T) for n, turn in enumerate(turns)}
    images, model = write_images(tmp_path / "in", **files), write_model(tmp_path / "model")

    maps = predict(images, tmp_path / "out", model, device=DEVICE, mirroring=False)

    assert len(np.unique(labels_of(maps[0]))) > 1
    for path, case in zip(maps, files.values(), strict=True):
        np.testing.assert_allclose(nib.load(path).affine, case.affine, atol=1e-5)
        upright = nib.as_closest_canonical(nib.load(path))
        np.testing.assert_array_equal(upright.dataobj, labels_of(maps[0]))


def test_nrrd_keeps_its_geometry(tmp_path):
    plans = stock_plans(reader="SimpleITKIOWithReorient")
    model = write_model(tmp_path / "model", plans, description(ending=".nrrd"))
    image = sitk.ReadImage(write_images(tmp_path / "nifti", a=blobs()) / "a_0000.nii.gz")
    (tmp_path / "in").mkdir()
    sitk.WriteImage(image, tmp_path / "in/a_0000.nrrd")

    [path] = predict(tmp_path / "in", tmp_path / "out", model, device=DEVICE)

    ours = sitk.ReadImage(path)
    stock = sitk.ReadImage(stock_predict(tmp_path / "in", tmp_path / "stock", model) / "a.nrrd")
    assert ours.IsSameImageGeometryAs(image)
    assert agreement(*map(sitk.GetArrayFromImage, (ours, stock))) > 0.98


@pytest.mark.parametrize("changes", [{}, TORCH])
def test_export_is_nnunets_however_the_slabs_fall(changes, monkeypatch):
    rng = np.random.default_rng(0)
    plans = PlansManager(stock_plans(**changes))
    configuration = plans.get_configuration("3d_fullres")
    model = TrainedModel(plans, configuration, description(), (), None, {})
    for _ in range(40):
        shape, new_shape = rng.integers(1, [30, 8, 8], (2, 3)).tolist()
        properties = {
            "spacing": rng.choice([(1, 1, 1), (5, 1, 1), (1, 5, 1)]).tolist(),
            "shape_before_cropping": np.add(new_shape, 2).tolist(),
            "shape_after_cropping_and_before_resampling": new_shape,
            "bbox_used_for_cropping": [[1, length + 1] for length in new_shape],
        }
        logits = rng.standard_normal((4, *shape), np.float32)
        cuts = np.unique(rng.integers(1, 30, 6))
        slabs = [torch.tensor(s, device=DEVICE) for s in np.split(logits, cuts, 1) if s.size]
        monkeypatch.setattr(export, "SLAB_VALUES", rng.integers(1, 500))
        case = export.Case(logits, properties, Path("unused"))
        ours, steps = export.Export(case, model, probabilities=True), []

        ours.fill(slabs, steps.append)
        for step in reversed(steps):
            step()

        labels, probabilities = convert_predicted_logits_to_segmentation_with_correct_shape(
            logits,
            plans,
            configuration,
            plans.get_label_manager(description()),
            properties,
            return_probabilities=True,
            num_threads_torch=torch.get_num_threads(),
        )
        np.testing.assert_array_equal(ours.labels, labels)
        np.testing.assert_allclose(ours.probabilities, probabilities, atol=1e-5)
