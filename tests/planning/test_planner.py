import numpy as np
import pytest
from nnunetv2.experiment_planning.experiment_planners.default_experiment_planner import (
    ExperimentPlanner,
)

from nnunet_organbench import InputError
from nnunet_organbench.files import read_json
from nnunet_organbench.networks.cost import build_weightless, count_parameters
from nnunet_organbench.networks.table import ARCHITECTURES
from nnunet_organbench.planning.architectures import geometry_of, unfit_architectures
from nnunet_organbench.planning.drafting import make_plans
from nnunet_organbench.planning.overrides import Overrides, read_overrides
from nnunet_organbench.planning.raw import read_raw_dataset
from tests.tiny import DATASET

AMOS = {"spacing": (2.0, 0.685, 0.685), "shape": (104, 512, 512)}


@pytest.fixture
def plans_for(planned):
    raw = read_raw_dataset(DATASET)
    taken = read_json(planned / "nnUNet_preprocessed" / DATASET / "dataset_fingerprint.json")

    def make(spacing, shape, overrides=None):
        fingerprint = taken | {"spacings": [spacing] * 4, "shapes_after_crop": [shape] * 4}
        if not isinstance(overrides, Overrides):
            overrides = Overrides.model_validate({"configurations": overrides or {}})
        return make_plans(raw, fingerprint, overrides, "the.toml")

    return make


@pytest.mark.parametrize("preset", [None, "amos"])
def test_amos_gets_the_published_grids_with_or_without_its_preset(plans_for, preset):
    plans = plans_for(**AMOS, overrides=read_overrides(preset)[0])
    anisotropic, isotropic = plans["configurations"].values()

    assert anisotropic["patch_size"] == [64, 192, 192]
    assert isotropic["patch_size"] == [128, 128, 128]
    assert isotropic["spacing"] == pytest.approx([0.979] * 3, abs=5e-4)
    assert isotropic["median_image_size_in_voxels"] == pytest.approx([213, 358, 358], abs=1)
    topology = anisotropic["architecture"]["arch_kwargs"]
    assert topology["strides"] == [[1, 1, 1], [1, 2, 2]] + [[2, 2, 2]] * 4
    assert topology["kernel_sizes"] == [[1, 3, 3]] + [[3, 3, 3]] * 5
    assert topology["features_per_stage"] == [32, 64, 128, 256, 320, 320]
    for configuration in (anisotropic, isotropic):
        assert (configuration["batch_size"], configuration["batch_dice"]) == (2, True)


def test_the_amos_preset_gives_the_geometry_that_the_networks_are_counted_on(plans_for):
    plans = plans_for((5.0, 0.7, 0.7), (90, 512, 512), read_overrides("amos")[0])
    counts = []
    for architecture in ARCHITECTURES.values():
        geometry = geometry_of(plans["configurations"][architecture.configuration], 1, 16)
        network = build_weightless(architecture, geometry, architecture.options())
        counts.append(count_parameters(network))

    assert counts == [
        *(31_124_368, 102_278_544, 87_170_976, 30_588_724, 10_542_192),
        *(93_029_840, 62_187_394, 150_140_232, 41_946_768, 42_690_256),
    ]


@pytest.mark.parametrize("seed", range(12))
def test_all_ten_fit_the_default_plans_of_any_data_set(plans_for, seed):
    rng = np.random.default_rng(seed)
    spacing = np.exp(rng.uniform(np.log(0.3), np.log(8), 3)).tolist()
    shape = np.exp(rng.uniform(np.log(14), np.log(700), 3)).astype(int).tolist()

    assert unfit_architectures(plans_for(spacing, shape)) == []


def test_on_small_images_the_anisotropic_plan_is_stock_nnunets(plans_for, planned):
    taken = read_json(planned / "nnUNet_preprocessed" / DATASET / "dataset_fingerprint.json")
    ours = plans_for(taken["spacings"][0], taken["shapes_after_crop"][0])
    ExperimentPlanner(DATASET, plans_name="stock").plan_experiment()
    stock = read_json(planned / "nnUNet_preprocessed" / DATASET / "stock.json")

    ours, stock = (plans["configurations"]["3d_fullres"] for plans in (ours, stock))
    assert {key for key in stock if ours[key] != stock[key]} == {
        "data_identifier",
        "resampling_fn_probabilities",
        "resampling_fn_probabilities_kwargs",
    }


def test_overrides_are_in_the_plans_axis_order_whichever_axis_is_coarse(plans_for):
    given = {"3d_fullres": {"spacing": [4.0, 1.0, 1.5], "patch_size": [16, 64, 64]}}
    plans = plans_for((0.8, 0.8, 5.0), (300, 300, 40), given)

    assert plans["transpose_forward"] == [2, 0, 1]
    assert plans["configurations"]["3d_fullres"]["spacing"] == [4.0, 1.0, 1.5]
    assert plans["configurations"]["3d_fullres"]["median_image_size_in_voxels"] == [50, 240, 160]


@pytest.mark.parametrize(
    "given",
    [{"3d_fullres": {"patch_size": [32, 96, 96]}}, {"3d_fullres_iso": {"patch_size": [64] * 3}}],
)
def test_one_given_patch_sets_the_physical_volume_of_the_other(plans_for, given):
    patches = [
        c["patch_size"] for c in plans_for(**AMOS, overrides=given)["configurations"].values()
    ]

    assert patches == [[32, 96, 96], [64, 64, 64]]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"3d_fullres": {"patch_size": [64, 190, 192]}}, r"Use patch_size = \[64, 192, 192\]"),
        ({"3d_fullres_iso": {"spacing": [2, 1, 1]}}, "same spacing on every axis"),
    ],
)
def test_a_grid_is_refused_and_never_changed_silently(plans_for, given, message):
    with pytest.raises(InputError, match=f"the.toml: .*{message}"):
        plans_for(**AMOS, overrides=given)
