import json

import nibabel as nib
import numpy as np
import pytest
from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor
from nnunetv2.training.dataloading.nnunet_dataset import nnUNetDatasetBlosc2
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_organbench.resampling.preprocessor import FastPreprocessor, planned_preprocessor
from tests.inference.models import REGIONS, description, stock_plans


@pytest.mark.parametrize(
    ("spacing_mm", "labels", "changes"),
    [
        ((1.5, 1.5, 3), {}, {}),
        ((1, 1, 7), REGIONS, {}),
        ((4, 4, 4), {"labels": {"background": 0, "a": 1, "b": 2, "c": 3, "ignore": 4}}, {}),
        ((1, 1, 7), {}, {"resampling_fn_data_kwargs": {"order_z": 1, "force_separate_z": None}}),
        ((1, 1, 7), {}, {"resampling_fn_seg": "resample_torch_fornnunet",
                         "resampling_fn_seg_kwargs": {"is_seg": True}}),
    ],
)  # fmt: skip
def test_the_saved_case_is_nnunets(tmp_path, spacing_mm, labels, changes):
    rng = np.random.default_rng(0)
    image = np.pad(rng.integers(-3, 4, (20, 17, 9)), ((2, 1), (0, 3), (1, 0))).astype(np.int16)
    for name, values in (("image", image * 50), ("labels", image.clip(0, 2))):
        nib.save(nib.Nifti1Image(values, np.diag([*spacing_mm, 1])), tmp_path / f"{name}.nii")
    plans = PlansManager(stock_plans(transpose=(1, 2, 0), **changes))
    configuration = plans.get_configuration("3d_fullres")
    before = json.dumps(configuration.configuration)
    files = [str(tmp_path / "image.nii")], str(tmp_path / "labels.nii")

    for name, preprocessor in (("stock", DefaultPreprocessor), ("ours", FastPreprocessor)):
        preprocessor(verbose=False).run_case_save(
            str(tmp_path / name), *files, plans, configuration, description() | labels
        )

    stock, ours = map(nnUNetDatasetBlosc2(str(tmp_path)).load_case, ("stock", "ours"))
    np.testing.assert_allclose(ours[0][:], stock[0][:], atol=1e-5, strict=True)
    np.testing.assert_array_equal(ours[1][:], stock[1][:], strict=True)
    np.testing.assert_equal(ours[3], stock[3])
    assert (ours[0].chunks, ours[1].blocks) == (stock[0].chunks, stock[1].blocks)
    assert json.dumps(configuration.configuration) == before


def test_only_the_default_preprocessor_is_replaced():
    configuration = PlansManager(stock_plans()).get_configuration("3d_fullres")
    assert type(planned_preprocessor(configuration)) is FastPreprocessor

    class Own(type(configuration)):
        preprocessor_name, preprocessor_class = "Own", dict

    assert planned_preprocessor(Own(configuration.configuration)) == {"verbose": False}
