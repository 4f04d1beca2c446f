"""Scans in other units or with lost spacing are refused, and ordinary ones never."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from nnunet_organbench import InputError
from nnunet_organbench.datasets.synthetic import abdomen
from nnunet_organbench.inference.input_checks import findings
from nnunet_organbench.io.readers.formats import open_volume
from tests.inference.models import blobs, write_images, write_model
from tests.inference.test_geometry import run


def plans(values, spacing, shape, scheme="CTNormalization"):
    keys = "min", "percentile_00_5", "percentile_99_5", "max"
    return {
        "foreground_intensity_properties_per_channel": {"0": dict(zip(keys, values, strict=True))},
        "original_median_spacing_after_transp": spacing,
        "original_median_shape_after_transp": shape,
        "configurations": {
            "base": {"normalization_schemes": [scheme]},
            "middle": {"inherits_from": "base"},
            "used": {"inherits_from": "middle"},
        },
    }


# Made up, in the likeness of each kind of data set.
MODELS = {
    "abdomen": plans((-1024, -980, 290, 3000), (5, 0.68, 0.68), (100, 512, 512)),
    "liver": plans((-900, -17, 200, 3000), (2.5, 0.77, 0.77), (200, 512, 512)),
    "whole body": plans((-1600, -1000, 1590, 20000), (1.5, 1.5, 1.5), (230, 230, 240)),
}
WRONG_UNITS = {
    "scaled or normalised": lambda hu: (hu - hu.min()) / np.ptp(hu),
    "looks scaled": lambda hu: (hu - hu.mean()) / hu.std(),
    "1024 added": lambda hu: hu + 1024,
    "with 1024": lambda hu: np.maximum(hu + 1024, 0),
    "no negative value": lambda hu: np.clip(hu + 160, 0, 400) * 255 / 400,
}


@pytest.fixture(params=["synthetic", "real"])
def ct(request):
    if request.param == "synthetic":
        return abdomen(np.random.default_rng(0), (4, 4, 5), "LAS")[0]
    return nib.load(request.getfixturevalue("shared") / "data/totalsegmentator/ct.nii.gz")


@pytest.fixture
def check(tmp_path):
    def check(values, affine, model):
        nib.save(nib.Nifti1Image(np.asarray(values, np.float32), affine), tmp_path / "a.nii")
        return " ".join(findings([open_volume(tmp_path / "a.nii")], model, "used"))

    return check


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_ordinary_scans_pass_and_the_others_get_their_cause(ct, check, model):
    hu, rng = ct.get_fdata(), np.random.default_rng(0)
    padded = np.pad(hu, ((9, 9), (9, 9), (0, 0)), constant_values=-3024)
    metal = np.where(rng.random(hu.shape) < 0.003, 30000, hu)
    for ordinary in (hu, padded, metal, hu.clip(-175, 250), hu[..., 20:22], hu[25:55, 15:40, 9:30]):
        assert not check(ordinary, ct.affine, model)

    for cause, change in WRONG_UNITS.items():
        assert cause in check(change(hu), ct.affine, model)
    assert "1024 added" in check(padded + 1024, ct.affine, model)
    kept_origin = nib.affines.from_matvec(np.eye(3), ct.affine[:3, 3])
    for lost in (np.eye(4), kept_origin, ct.affine @ np.diag([0.1, 0.1, 0.1, 1])):
        assert "lost its spacing" in check(hu, lost, model)


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_a_crop_of_soft_tissue_alone_passes(ct, check, model):
    assert not check(np.random.default_rng(0).uniform(20, 160, ct.shape), ct.affine, model)


def test_a_scan_of_one_millimetre_is_not_a_lost_one(check):
    rng = np.random.default_rng(0)

    def scan(*shape):
        return np.broadcast_to(rng.normal(0, 200, (shape[0], 1, 1)), shape)

    placed = nib.affines.from_matvec(np.eye(3), (-150, -150, 40))
    assert not check(scan(300, 220, 180), np.eye(4), MODELS["abdomen"])
    assert not check(scan(512, 512, 40), placed, MODELS["abdomen"])
    assert "lost its spacing" in check(scan(512, 512, 40), np.eye(4), MODELS["abdomen"])


def test_the_models_own_units_count(ct, check):
    hu, size = ct.get_fdata(), ((3, 3, 3), (100, 100, 100))
    scaled = WRONG_UNITS["scaled or normalised"](hu)

    assert not check(scaled, ct.affine, plans((0, 0.1, 0.4, 1), *size))
    assert "other units" in check(hu, ct.affine, plans((0, 0.1, 0.4, 1), *size))
    assert not check(hu + 1024, ct.affine, plans((0, 900, 1300, 4000), *size))
    assert not check(scaled, ct.affine, plans((0, 90, 900, 4000), *size, "ZScoreNormalization"))


def test_a_refused_scan_can_be_let_through_and_is_then_flagged(tmp_path):
    good, model = blobs((9, 8, 7)), write_model(tmp_path / "model")
    odd = nib.Nifti1Image(good.get_fdata() / 1000, good.affine)
    images, out = write_images(tmp_path / "in", good=good, odd=odd), tmp_path / "out"

    with pytest.raises(InputError, match=r"odd_0000.* scaled.*--skip_input_checks"):
        run(images, out, model)
    assert [path.name for path in out.glob("*.nii.gz")] == ["good.nii.gz"]

    run(images, out, model, input_checks=False, continue_prediction=True)
    flagged = pd.read_csv(out / "quality.csv").query("flag")
    assert {*zip(flagged.case, flagged.reason, strict=True)} == {
        ("odd", "the scan failed the input checks")
    }
