from dataclasses import replace
from itertools import product
from math import dist, prod

import pytest
import torch

from nnunet_organbench.errors import InputError
from nnunet_organbench.networks.patches import PatchRule
from nnunet_organbench.networks.table import ARCHITECTURES
from tests.networks.small import SMALL_GEOMETRY, build_small, random_image, small_options


def with_patch(*patch):
    return replace(SMALL_GEOMETRY, patch_size=patch)


@pytest.mark.parametrize(
    ("key", "patch", "cause", "nearest"),
    [
        ("plain_unet", (30, 32, 35), "multiples of 4 × 8 × 8", [32, 32, 32]),
        ("umamba_enc", (4, 8, 8), "single voxel", [4, 8, 16]),
        ("segresnet", (40, 48, 48), "multiples of 16 × 16 × 16", [48, 48, 48]),
        ("attention_unet", (32, 32, 32), "single voxel", [32, 32, 64]),
        ("mednext_b", (16, 16, 16), "single voxel", [16, 16, 32]),
        ("unetr", (7, 16, 20), "multiples of 16 × 16 × 16", [16, 16, 16]),
        ("swin_unetr", (80, 160, 160), "multiples of 32 × 32 × 32", [96, 160, 160]),
        ("swin_unetr", (40, 32, 32), "multiples of 32 × 32 × 32", [64, 32, 32]),
        ("nnformer", (48, 48, 64), "multiples of 16 × 32 × 32", [48, 64, 64]),
    ],
)
def test_a_bad_patch_is_refused_with_the_cause_and_the_nearest_good_one(key, patch, cause, nearest):
    architecture = ARCHITECTURES[key]

    with pytest.raises(InputError) as refusal:
        architecture.build(with_patch(*patch), architecture.options())

    for part in (architecture.label, cause, f"patch_size = {nearest}"):
        assert part in str(refusal.value)


@pytest.mark.parametrize("key", ARCHITECTURES)
def test_the_smallest_accepted_patch_runs_with_any_channels_and_classes(key):
    rule = ARCHITECTURES[key].patch_rule(SMALL_GEOMETRY, small_options(key))
    geometry = replace(with_patch(*rule.nearest((1, 1, 1))), input_channels=5, classes=1)

    with torch.no_grad():
        finest, *_ = build_small(key, geometry)(random_image(geometry))

    assert finest.shape == (1, 1, *geometry.patch_size)
    assert finest.isfinite().all()


def test_no_acceptable_patch_is_nearer_than_the_one_suggested():
    acceptable = [p for p in product(range(4, 17, 4), repeat=3) if prod(p) > 4**3]

    for patch in product(range(1, 12), repeat=3):
        suggested = PatchRule((4, 4, 4)).nearest(patch)
        assert suggested in acceptable
        assert dist(patch, suggested) == pytest.approx(min(dist(patch, p) for p in acceptable))


def test_a_2d_patch_is_refused():
    with pytest.raises(InputError, match=r"3-D network.*3d_fullres_iso"):
        build_small("unetr", with_patch(64, 64))


def test_plans_with_one_stage_are_refused():
    geometry = replace(with_patch(4, 4, 4), strides=((1, 1, 1),), kernel_sizes=((3, 3, 3),))

    with pytest.raises(InputError, match="one stage"):
        build_small("plain_unet", geometry)


@pytest.mark.parametrize("key", ["plain_unet", "resenc_m", "umamba_bot", "umamba_enc"])
@pytest.mark.parametrize("stages", [2, 7])
def test_planned_networks_take_any_number_of_stages(key, stages):
    strides = ((1, 1, 1), *[(1, 1, 2)] * (stages - 1))
    geometry = replace(with_patch(2, 3, 64), strides=strides, kernel_sizes=((1, 3, 3),) * stages)

    outputs = build_small(key, geometry)(random_image(geometry))

    assert [output.shape[2:] for output in outputs] == [(2, 3, 64 >> s) for s in range(stages - 1)]
