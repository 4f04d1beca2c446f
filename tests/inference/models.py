"""Stock nnU-Net model folders with random weights, and images for them."""

import json

import nibabel as nib
import numpy as np
import torch
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager
from scipy.ndimage import gaussian_filter

CPU = torch.device("cpu")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
DEFAULT = "resample_data_or_seg_to_shape"
REGIONS = {
    "labels": {"background": 0, "whole": [1, 2, 3], "core": [2, 3], "tip": 3},
    "regions_class_order": [1, 2, 3],
}


def description(channels=1, ending=".nii.gz"):
    return {
        "channel_names": {str(channel): "CT" for channel in range(channels)},
        "labels": {"background": 0, "a": 1, "b": 2, "c": 3},
        "file_ending": ending,
    }


def stock_plans(transpose=(0, 1, 2), reader="NibabelIOWithReorient", **changes):
    intensities = {"mean": 10, "std": 60, "percentile_00_5": -140, "percentile_99_5": 140}
    rule = {"order_z": 0, "force_separate_z": None}
    network = {
        "n_stages": 2,
        "features_per_stage": [4, 4],
        "conv_op": "torch.nn.modules.conv.Conv3d",
        "kernel_sizes": [[3, 3, 3]] * 2,
        "strides": [[1, 1, 1], [2, 2, 2]],
        "n_conv_per_stage": [1, 1],
        "n_conv_per_stage_decoder": [1],
        "norm_op": "torch.nn.InstanceNorm3d",
        "norm_op_kwargs": {"affine": True},
    }
    configuration = {
        "preprocessor_name": "DefaultPreprocessor",
        "patch_size": [8, 12, 16],
        "spacing": [2.0, 2.0, 2.0],
        "normalization_schemes": ["CTNormalization", "ZScoreNormalization"],
        "use_mask_for_norm": [False, True],
        "resampling_fn_data": DEFAULT,
        "resampling_fn_data_kwargs": {"is_seg": False, "order": 3, **rule},
        "resampling_fn_seg": DEFAULT,
        "resampling_fn_seg_kwargs": {"is_seg": True, "order": 1, **rule},
        "resampling_fn_probabilities": DEFAULT,
        "resampling_fn_probabilities_kwargs": {"is_seg": False, "order": 1, **rule},
        "architecture": {
            "network_class_name": "dynamic_network_architectures.architectures.unet.PlainConvUNet",
            "arch_kwargs": network,
            "_kw_requires_import": ["conv_op", "norm_op"],
        },
    }
    return {
        "dataset_name": "Dataset007_Stock",
        "plans_name": "nnUNetPlans",
        "image_reader_writer": reader,
        "label_manager": "LabelManager",
        "transpose_forward": list(transpose),
        "transpose_backward": np.argsort(transpose).tolist(),
        "foreground_intensity_properties_per_channel": {"0": intensities, "1": intensities},
        "configurations": {"3d_fullres": configuration | changes},
    }


def write_model(folder, plans=None, dataset_json=None, folds=(0,), mirror_axes=(0, 2)):
    plans, dataset_json = plans or stock_plans(), dataset_json or description()
    manager = PlansManager(plans)
    classes = manager.get_label_manager(dataset_json).num_segmentation_heads
    shape = manager.get_configuration("3d_fullres"), len(dataset_json["channel_names"]), classes
    for seed, fold in enumerate(folds):
        torch.manual_seed(seed)
        checkpoint = {
            "network_weights": nnUNetTrainer.build_network_architecture(
                manager, *shape
            ).state_dict(),
            "logging": {"losses": [np.float32(1), np.float64(2)], "dice": [np.zeros(2)]},
            "init_args": {"configuration": "3d_fullres", "device": torch.device("cuda")},
            "trainer_name": "nnUNetTrainer",
            "inference_allowed_mirroring_axes": mirror_axes,
        }
        (folder / f"fold_{fold}").mkdir(parents=True)
        torch.save(checkpoint, folder / f"fold_{fold}/checkpoint_final.pth")
    (folder / "plans.json").write_text(json.dumps(plans))
    (folder / "dataset.json").write_text(json.dumps(dataset_json))
    return folder


def blobs(shape=(20, 18, 22), spacing_mm=(1.7, 1.7, 2.3), seed=0):
    """Smooth noise, in a margin of zeros that nnU-Net crops."""
    values = 400 * gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1)
    affine = nib.affines.from_matvec(np.diag(spacing_mm), (-31.5, 12.25, 7))
    return nib.Nifti1Image(np.pad(values, ((2, 1), (0, 3), (1, 0))).astype(np.float32), affine)


def write_images(folder, **cases):
    folder.mkdir(exist_ok=True)
    for name, channels in cases.items():
        for channel, image in enumerate(channels if isinstance(channels, list) else [channels]):
            nib.save(image, folder / f"{name}_{channel:04d}.nii.gz")
    return folder


def stock_predict(images, out, model, folds=(0,), **options):
    predictor = nnUNetPredictor(device=DEVICE, allow_tqdm=False, **options)
    predictor.initialize_from_trained_model_folder(str(model), folds)
    cases = {}
    for file in sorted(images.iterdir()):
        cases.setdefault(file.name.rpartition("_")[0], []).append(str(file))
    out.mkdir()
    threads = torch.get_num_threads()
    predictor.predict_from_files_sequential([*cases.values()], str(out), save_probabilities=True)
    torch.set_num_threads(threads)
    return out


def labels_of(path):
    return np.asarray(nib.load(path).dataobj)


def agreement(ours, stock):
    """The share that agrees, among the voxels that either calls foreground."""
    either = (ours > 0) | (stock > 0)
    assert either.sum() > 100
    return (ours == stock)[either].mean()
