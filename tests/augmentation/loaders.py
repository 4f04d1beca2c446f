"""nnU-Net's own loader and transforms, on small cases."""

import numpy as np
import torch
from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor
from nnunetv2.training.data_augmentation.compute_initial_patch_size import get_patch_size
from nnunetv2.training.dataloading.data_loader import nnUNetDataLoader
from nnunetv2.training.dataloading.nnunet_dataset import nnUNetDatasetBlosc2
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.label_handling.label_handling import LabelManager

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
PATCH = (10, 12, 16)
SCALES = [[1, 1, 1], [1, 0.5, 0.5], [0.5, 0.25, 0.25]]
# Larger than the initial crop, between it and the patch, and smaller than the patch.
SHAPES = {"large": (31, 40, 44), "middling": (13, 17, 21), "small": (7, 13, 9)}
LABELS = {"background": 0, "a": 1, "b": 2, "c": 3}
REGIONS = {"background": 0, "all": [1, 2, 3], "inner": [2, 3], "core": 3}


def write_cases(folder, channels=2, top_label=3):
    """Write blocks of labels, -1 among them, so that many voxels lie between three or more."""
    rng = np.random.default_rng(0)
    for name, shape in SHAPES.items():
        blocks = rng.integers(-1, top_label + 1, [-(-edge // 3) for edge in shape], np.int16)
        labels = blocks[np.ix_(*(np.arange(edge) // 3 for edge in shape))][None]
        image = rng.normal(labels, 1, (channels, *shape)).astype(np.float32)
        wanted = [1, 2, 3, (-1, 0, 1, 2, 3)]
        places = DefaultPreprocessor._sample_foreground_locations(labels, wanted)
        chunks = (1, 8, 8, 8)
        nnUNetDatasetBlosc2.save_case(
            image, labels, {"class_locations": places}, str(folder / name), chunks, chunks
        )
    return folder


def stock_loader(folder, *, in_plane=False, masks=None, labels=LABELS, scales=SCALES, train=True):
    manager = LabelManager(labels, [1, 2, 3] if "all" in labels else None)
    regions = manager.foreground_regions if manager.has_regions else None
    targets = {"regions": regions, "ignore_label": manager.ignore_label}
    turn = (-np.pi, np.pi) if in_plane else (-np.pi / 6, np.pi / 6)
    crop = get_patch_size(PATCH, turn, turn, turn, (0.85, 1.25)) if train else np.array(PATCH)
    if in_plane:
        crop[0] = PATCH[0]
    transforms = (
        nnUNetTrainer.get_training_transforms(
            PATCH, turn, scales, (0, 1, 2), in_plane, masks, **targets
        )
        if train
        else nnUNetTrainer.get_validation_transforms(scales, **targets)
    )
    for transform in transforms.transforms:  # it would time two ways to the same blur
        getattr(transform, "transform", transform).benchmark = False
    cases = nnUNetDatasetBlosc2(str(folder))
    return nnUNetDataLoader(cases, 2, crop, PATCH, manager, 0.33, transforms=transforms)


def find(loader, name):
    """Return the members of the loader's list that are, or at random apply, a `name`."""
    return [
        transform
        for transform in loader.transforms.transforms
        if type(getattr(transform, "transform", transform)).__name__ == name
    ]


def seed(number):
    np.random.seed(number)  # noqa: NPY002 (nnU-Net draws from the global generator)
    torch.manual_seed(number)
