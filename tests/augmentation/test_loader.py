"""With the same seed both loaders draw the same parameters, and so must give the same batch."""

import threading
from collections import defaultdict
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from batchgeneratorsv2.transforms.spatial.mirroring import MirrorTransform
from batchgeneratorsv2.transforms.spatial.rot90 import Rot90Transform
from batchgeneratorsv2.transforms.utils.compose import ComposeTransforms
from batchgeneratorsv2.transforms.utils.random import RandomTransform
from nnunetv2.training.dataloading.nnunet_dataset import nnUNetDatasetNumpy
from scipy.stats import binomtest, ks_2samp

from nnunet_organbench.augmentation.loader import DeviceLoader
from nnunet_organbench.augmentation.pipeline import NotCoveredError
from tests.augmentation.loaders import (
    DEVICE,
    LABELS,
    REGIONS,
    find,
    seed,
    stock_loader,
    write_cases,
)
from tests.augmentation.waiting import never_waiting

IGNORE = {"ignore": 4}


def assert_same_batches(stock, batches, device=DEVICE):
    ours = DeviceLoader(stock, device, 0)
    wrong = voxels = 0
    for number in range(batches):
        seed(number)
        expected = next(stock)
        seed(number)
        actual = next(ours)
        assert list(actual["keys"]) == list(expected["keys"])
        torch.testing.assert_close(actual["data"].cpu(), expected["data"], atol=2e-3, rtol=1e-4)
        assert type(actual["target"]) is type(expected["target"])
        for mine, theirs in zip(actual["target"], expected["target"], strict=True):
            assert (mine.dtype, mine.shape) == (theirs.dtype, theirs.shape)
            wrong += int((mine.cpu() != theirs).sum())
            voxels += theirs.numel()
    assert wrong <= voxels * 2e-5  # where rounding decides whether two labels' weights tie


def with_chance(stock, chance):
    """Set every probability but the noise's, whose values are drawn later than in nnU-Net."""
    for transform in stock.transforms.transforms:
        if isinstance(transform, RandomTransform):
            transform.apply_probability = chance
    for noise in find(stock, "GaussianNoiseTransform"):
        noise.apply_probability = 0
    for spatial in find(stock, "SpatialTransform"):
        spatial.p_rotation = spatial.p_scaling = chance
    return stock


@pytest.mark.parametrize("in_plane", [False, True])
@pytest.mark.parametrize(("rotation", "scaling"), [(0, 0), (1, 0), (0, 1), (1, 1)])
def test_the_spatial_transform_is_batchgenerators(cases, in_plane, rotation, scaling):
    stock = with_chance(stock_loader(cases, in_plane=in_plane), 0)
    (spatial,) = find(stock, "SpatialTransform")
    spatial.p_rotation, spatial.p_scaling = rotation, scaling
    stock.transforms.transforms.remove(*find(stock, "RemoveLabelTransform"))

    assert_same_batches(stock, 12)


@pytest.mark.parametrize(
    "name",
    ["GaussianBlur", "MultiplicativeBrightness", "Contrast", "SimulateLowResolution", "Gamma"],
)
@pytest.mark.parametrize("together", [False, True])
def test_each_intensity_transform_is_batchgenerators(cases, name, together):
    stock = with_chance(stock_loader(cases), 0)
    transforms = find(stock, f"{name}Transform")
    assert transforms
    for transform in transforms:
        transform.apply_probability = 1
        transform.transform.synchronize_channels = together
        transform.transform.p_per_channel = 1 if together else 0.5

    assert_same_batches(stock, 4)


def test_the_noise_is_batchgenerators(cases):
    stock = with_chance(stock_loader(cases), 0)
    (noise,) = find(stock, "GaussianNoiseTransform")
    noise.apply_probability, stock.batch_size = 1, 1
    stock.transforms.transforms = [*find(stock, "SpatialTransform"), noise]  # nothing drawn after

    assert_same_batches(stock, 4, torch.device("cpu"))  # a GPU has a generator of its own


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"in_plane": True},
        {"masks": [True, False]},
        {"scales": None},
        {"labels": LABELS | IGNORE},
        {"labels": REGIONS},
        {"labels": REGIONS | IGNORE},
        {"train": False},
        {"train": False, "labels": REGIONS | IGNORE, "scales": None},
    ],
    ids=str,
)
def test_the_whole_pipeline_is_nnunets(tmp_path, options):
    write_cases(tmp_path, top_label=4 if "ignore" in options.get("labels", ()) else 3)

    assert_same_batches(with_chance(stock_loader(tmp_path, **options), 0.5), 8)


def test_a_users_own_settings_and_nesting_are_followed(cases):
    stock = with_chance(stock_loader(cases), 0.5)
    (spatial,) = find(stock, "SpatialTransform")
    spatial.scaling, spatial.p_synchronize_scaling_across_axes = (0.3, 3), 0
    stock.transforms.transforms.insert(1, ComposeTransforms([MirrorTransform((1,))]))
    stock.transforms = ComposeTransforms([stock.transforms])
    stock.get_do_oversample = stock._probabilistic_oversampling

    assert_same_batches(stock, 12)


def record_draws(stock, make_loader, batches):
    """Run a loader, and return all that nnU-Net's objects drew for it, by parameter."""
    drawn = defaultdict(list)
    get_bbox = stock.get_bbox

    def noting_bbox(shape, foreground, places):
        box = get_bbox(shape, foreground, places)
        drawn["foreground"].append(float(foreground))
        drawn["case"].append(shape[0])
        drawn["crop"].append(box[0][2])
        return box

    def noting(name, get_parameters):
        def draw(self, **sample):
            parameters = get_parameters(self, **sample)
            if name == "SpatialTransform":
                affine = parameters["affine"]
                drawn["warped"].append(float(affine is not None))
                drawn["zoom"] += [] if affine is None else [round(np.linalg.det(affine), 6)]
                drawn["turn"] += [] if affine is None else [affine[0, 1]]
            for key in ("apply_transform", "axes", "gamma", "multipliers", "scales", "sigmas"):
                if key in parameters:
                    label = f"{name} {key} {getattr(self, 'apply_probability', '')}"
                    drawn[label] += np.ravel(parameters[key]).tolist()
            return parameters

        return draw

    stock.get_bbox = noting_bbox
    members = stock.transforms.transforms
    with pytest.MonkeyPatch.context() as patch:
        for kind in {
            type(t) for member in members for t in (member, getattr(member, "transform", member))
        }:
            patch.setattr(kind, "get_parameters", noting(kind.__name__, kind.get_parameters))
        loader = make_loader(stock)
        for _ in range(batches):
            next(loader)
    return drawn


def test_many_draws_follow_nnunets_distributions(cases, monkeypatch):
    # Its search for thread pools takes longer than these small batches do.
    monkeypatch.setattr("nnunetv2.training.dataloading.data_loader.threadpool_limits", no_limits)
    seed(1)
    theirs = record_draws(stock_loader(cases), iter, 300)
    ours = record_draws(stock_loader(cases), lambda stock: DeviceLoader(stock, DEVICE, 0), 300)

    assert ours.keys() == theirs.keys()
    assert len(ours) == 18
    for name in theirs:
        assert ks_2samp(ours[name], theirs[name], method="asymp").pvalue > 1e-3, name
    assert ours["foreground"] == [0, 1] * 300  # 33% of two rounds to the second of each batch
    assert binomtest(int(sum(ours["warped"])), 600, 1 - 0.8 * 0.8).pvalue > 1e-3
    for chance in (0.1, 0.15, 0.2, 0.25, 0.3):
        applied = ours[f"RandomTransform apply_transform {chance}"]
        assert binomtest(sum(applied), len(applied), chance).pvalue > 1e-3
    assert 0.7 <= min(ours["zoom"]) ** (1 / 3) < 0.75
    assert 1.35 < max(ours["zoom"]) ** (1 / 3) <= 1.4


def no_limits(**_):
    return nullcontext()


@pytest.mark.parametrize(
    "options", [{"masks": [True, True]}, {"labels": REGIONS, "in_plane": True}]
)
def test_no_transform_waits_for_the_device(cases, options):
    stock = with_chance(stock_loader(cases, **options), 0.7)
    find(stock, "GaussianNoiseTransform")[0].apply_probability = 0.7
    device = DEVICE if DEVICE.type == "cuda" else torch.device("meta")
    ours = DeviceLoader(stock, device, 0)
    seed(0)

    with never_waiting(device):
        batches = [next(ours) for _ in range(4)]

    assert {t.device.type for b in batches for t in (b["data"], *b["target"])} == {device.type}


def test_threads_read_ahead_and_end(cases):
    before = set(threading.enumerate())
    ours = DeviceLoader(stock_loader(cases), DEVICE, 3)
    images = [next(ours)["data"] for _ in range(12)]
    ours._finish()

    assert len({float(image.sum()) for image in images}) == 12
    assert set(threading.enumerate()) <= before


def test_a_readers_error_reaches_the_trainer(tmp_path):
    ours = DeviceLoader(stock_loader(write_cases(tmp_path)), DEVICE, 1)
    for path in tmp_path.glob("*.pkl"):
        path.unlink()

    with pytest.raises(FileNotFoundError):
        next(ours)
    ours._finish()


class Mirror(MirrorTransform):
    pass


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda s, t: t.append(RandomTransform(Rot90Transform(1, (1,), {0, 1}))), "Rot90Transform"),
        (lambda s, t: t.append(Mirror((0,))), "include Mirror$"),
        (lambda s, t: t.insert(0, MirrorTransform((0,))), "include SpatialTransform"),
        (lambda s, t: setattr(t[0], "p_elastic_deform", 0.1), "p_elastic_deform"),
        (lambda s, t: setattr(t[0], "mode_seg", "nearest"), "mode_seg"),
        (lambda s, t: setattr(t[0], "scaling", lambda image, dim: image.std()), "is a function"),
        (lambda s, t: setattr(t[1].transform, "noise_variance", torch.std), "is a function"),
        (lambda s, t: setattr(s, "patch_size", (8, 8, 8)), "smaller than the patch"),
        (lambda s, t: setattr(s, "transforms", None), "NoneType"),
        (lambda s, t: setattr(s, "_data", nnUNetDatasetNumpy("", [])), "nnUNetDatasetNumpy"),
        (lambda s, t: setattr(s._data, "folder_with_segs_from_previous_stage", "a"), "cascade"),
    ],
)
def test_what_is_not_followed_is_refused(cases, change, reason):
    stock = stock_loader(cases)
    change(stock, stock.transforms.transforms)

    with pytest.raises(NotCoveredError, match=reason):
        DeviceLoader(stock, DEVICE, 0)
