import numpy as np
import pytest
from nnunetv2.preprocessing.resampling.utils import recursive_find_resampling_fn_by_name

from nnunet_organbench.resampling.resampler import planned_resampler

DEFAULT, TORCH = "resample_data_or_seg_to_shape", "resample_torch_fornnunet"
STOCK = {name: recursive_find_resampling_fn_by_name(name) for name in (DEFAULT, TORCH)}
SPACINGS = [(1, 1, 1), (2, 0.7, 0.7), (5, 0.8, 0.8), (0.8, 5, 0.8), (1, 1, 4), (0.2, 1.3, 1.3)]


def twin(name, **arguments):
    configuration = {"resampling_fn_data": name, "resampling_fn_data_kwargs": arguments}
    return planned_resampler(configuration, "data")


def draw_grids(rng):
    """Half of the new lengths are simple multiples, which put voxels exactly between others."""
    shape = rng.integers(1, 40 if rng.random() < 0.2 else 13, 3)
    multiples = np.maximum(1, shape * rng.choice([0.25, 0.5, 2 / 3, 1, 1.5, 2], 3)).astype(int)
    new_shape = np.where(rng.random(3) < 0.5, multiples, rng.integers(1, 20, 3))
    return tuple(shape), (tuple(new_shape), *rng.choice(SPACINGS, 2))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        (DEFAULT, {"order": 3, "force_separate_z": None}),
        (DEFAULT, {"order": 1, "force_separate_z": None}),
        (DEFAULT, {"order": 0, "force_separate_z": True}),
        (DEFAULT, {}),
        (TORCH, {"force_separate_z": None}),
        (TORCH, {"separate_z_anisotropy_threshold": 2}),
    ],
)
def test_values_are_nnunets(name, arguments):
    rng = np.random.default_rng(0)
    for _ in range(60):
        shape, grids = draw_grids(rng)
        # Steps make the spline overshoot, and a ramp gives each slice its own range to clip to.
        ramp = np.indices(shape).sum(0) / 20
        image = (rng.integers(-1, 2, (2, *shape)) + ramp).astype(np.float32)
        original = image.copy()

        actual = twin(name, **arguments)(image, *grids)

        assert actual.dtype == np.float32
        np.testing.assert_array_equal(image, original)
        np.testing.assert_allclose(actual, STOCK[name](image, *grids, **arguments), atol=2e-5)


@pytest.mark.parametrize(("order", "dtype"), [(1, np.float32), (1, np.int8), (0, np.float32)])
def test_labels_are_nnunets_ties_included(order, dtype):
    rng = np.random.default_rng(1)
    arguments = {"is_seg": True, "order": order, "force_separate_z": None}
    for _ in range(150):
        shape, grids = draw_grids(rng)
        share = rng.choice([0.05, 1])
        labels = rng.integers(-1, rng.integers(1, 5), (1, *shape)) * (rng.random(shape) < share)
        labels = labels.astype(dtype)

        actual = twin(DEFAULT, **arguments)(labels, *grids)

        np.testing.assert_array_equal(
            actual, STOCK[DEFAULT](labels, *grids, **arguments), strict=True
        )


@pytest.mark.parametrize("name", STOCK)
def test_every_slice_count_takes_the_same_thick_slices(name):
    resampler = twin(name, force_separate_z=None)
    for old in range(1, 120, 7):
        slices = np.arange(old, dtype=np.float32).reshape(1, old, 1, 1).repeat(2, axis=3)
        for new in range(1, 120, 3):
            grids = (new, 1, 2), (5, 1, 1), (2, 1, 1)
            expected = STOCK[name](slices, *grids, force_separate_z=None)
            np.testing.assert_array_equal(resampler(slices, *grids), expected)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("no_resampling_hack", {}),
        (DEFAULT, {"order_z": 1}),
        (DEFAULT, {"is_seg": True, "order": 3}),
        (TORCH, {"is_seg": True}),
        (TORCH, {"aniso_axis_mode": "linear"}),
    ],
)
def test_other_functions_and_arguments_have_no_twin(name, arguments):
    assert twin(name, **arguments) is None
