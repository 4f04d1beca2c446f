"""What every architecture must do under stock nnU-Net."""

from itertools import permutations, product

import nibabel as nib
import numpy as np
import pytest
import torch
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

from nnunet_organbench.networks.table import ARCHITECTURES
from tests.tiny import DATASET, make_trainer, replan


def stock_predictor(trainer):
    predictor = nnUNetPredictor(use_mirroring=False, device=torch.device("cpu"), allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(trainer.output_folder_base, [0])
    return predictor


@pytest.mark.parametrize("architecture", ARCHITECTURES.values(), ids=ARCHITECTURES)
def test_trains_saves_and_predicts(planned, architecture):
    trainer = make_trainer(architecture.trainer, architecture.configuration)
    trainer.num_epochs = 1
    trainer.run_training()

    trainable = {n: p for n, p in trainer.network.named_parameters() if p.requires_grad}
    assert [name for name, p in trainable.items() if p.grad is None] == []
    assert all(p.grad.isfinite().all() for p in trainable.values())
    weights = np.array(trainer.loss.weight_factors)
    assert len(weights) == len(trainer.network.output_scales)
    assert weights.sum() == pytest.approx(1)
    assert weights[1:] == pytest.approx(weights[:-1] / 2)

    predictor = stock_predictor(trainer)
    patch = torch.randn(1, 1, *trainer.configuration_manager.patch_size)
    with torch.no_grad():
        torch.testing.assert_close(
            predictor.network.eval()(patch), trainer.network.eval()(patch)[0]
        )
    image = planned / "nnUNet_raw" / DATASET / "imagesTr/synthetic_000_0000.nii.gz"
    predictor.predict_from_files_sequential([[str(image)]], str(planned))
    predicted = nib.load(planned / "synthetic_000.nii.gz")
    assert predicted.shape == nib.load(image).shape
    np.testing.assert_allclose(predicted.affine, nib.load(image).affine)


def test_the_recipe_is_the_papers(planned):
    replan(planned, epochs=1000)
    trainer = make_trainer()
    trainer.initialize()
    trainer.lr_scheduler.step(400)
    (group,) = trainer.optimizer.param_groups

    assert isinstance(trainer.optimizer, torch.optim.SGD)
    assert (group["momentum"], group["nesterov"], group["weight_decay"]) == (0.99, True, 3e-5)
    assert group["lr"] == pytest.approx(0.01 * 0.6**0.9)
    assert trainer.oversample_foreground_percent == 0.33
    assert (trainer.loss.loss.dc.smooth, trainer.loss.loss.dc.do_bg) == (1e-5, False)


def test_precision_travels_to_the_stock_predictor(planned):
    replan(planned, epochs=1, precision="fp32")
    trainer = make_trainer()
    trainer.run_training()

    with torch.autocast("cpu", torch.bfloat16):
        logits = stock_predictor(trainer).network(torch.randn(1, 1, 16, 24, 32))
    assert logits.dtype == torch.float32


def test_all_48_orientations_give_the_same_physical_segmentation(planned):
    replan(planned, epochs=1, iterations_per_epoch=10)
    trainer = make_trainer()
    trainer.run_training()
    image = nib.load(planned / "nnUNet_raw" / DATASET / "imagesTr/synthetic_000_0000.nii.gz")
    assert nib.aff2axcodes(image.affine) == ("L", "A", "S")
    # Off the plans' spacing on every axis, so that resampling takes part.
    image = nib.Nifti1Image(np.asarray(image.dataobj), image.affine @ np.diag([0.9, 1.1, 0.8, 1]))
    inputs = []
    for number, turn in enumerate(all_orientations()):
        inputs.append(planned / f"turn{number}_0000.nii.gz")
        nib.save(image.as_reoriented(turn), inputs[-1])

    stock_predictor(trainer).predict_from_files_sequential([[str(i)] for i in inputs], str(planned))

    maps = [nib.load(planned / f"turn{number}.nii.gz") for number in range(48)]
    assert len({nib.aff2axcodes(each.affine) for each in maps}) == 48
    first = np.asarray(nib.as_closest_canonical(maps[0]).dataobj)
    assert not any(np.array_equal(first, np.flip(first, axis)) for axis in range(3))
    for path, predicted in zip(inputs, maps, strict=True):
        np.testing.assert_allclose(predicted.affine, nib.load(path).affine, atol=1e-4)
        np.testing.assert_array_equal(nib.as_closest_canonical(predicted).dataobj, first)


def all_orientations():
    for axes in permutations(range(3)):
        for flips in product((1, -1), repeat=3):
            yield np.column_stack([axes, flips])
