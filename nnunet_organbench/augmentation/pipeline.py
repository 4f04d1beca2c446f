"""nnU-Net's list of transforms, split into drawing on the host and applying on the device.

The transforms are nnU-Net's own objects, so the recipe is not restated here. They draw their
parameters for a stand-in image on the host. Applied with those, they never wait for the device.
"""

from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import torch
from batchgeneratorsv2.transforms.base.basic_transform import BasicTransform
from batchgeneratorsv2.transforms.intensity.brightness import MultiplicativeBrightnessTransform
from batchgeneratorsv2.transforms.intensity.contrast import BGContrast, ContrastTransform
from batchgeneratorsv2.transforms.intensity.gamma import GammaTransform
from batchgeneratorsv2.transforms.intensity.gaussian_noise import GaussianNoiseTransform
from batchgeneratorsv2.transforms.noise.gaussian_blur import GaussianBlurTransform, blur_dimension
from batchgeneratorsv2.transforms.spatial.low_resolution import SimulateLowResolutionTransform
from batchgeneratorsv2.transforms.spatial.mirroring import MirrorTransform
from batchgeneratorsv2.transforms.spatial.spatial import SpatialTransform
from batchgeneratorsv2.transforms.utils.compose import ComposeTransforms
from batchgeneratorsv2.transforms.utils.deep_supervision_downsampling import (
    DownsampleSegForDSTransform,
)
from batchgeneratorsv2.transforms.utils.nnunet_masking import MaskImageTransform
from batchgeneratorsv2.transforms.utils.pseudo2d import (
    Convert2DTo3DTransform,
    Convert3DTo2DTransform,
)
from batchgeneratorsv2.transforms.utils.random import RandomTransform
from batchgeneratorsv2.transforms.utils.remove_label import RemoveLabelTansform
from batchgeneratorsv2.transforms.utils.seg_to_regions import ConvertSegmentationToRegionsTransform
from scipy.linalg import block_diag
from torch import Tensor

from nnunet_organbench.augmentation.spatial import OUTSIDE
from nnunet_organbench.augmentation.transfer import sent

Sample = dict[str, Any]  # batchgeneratorsv2's: an `image` and a `segmentation`
Step = Callable[[Sample], Sample]

# Their parameters depend on the image's shape alone, which they keep.
_FOLLOWED = (
    ContrastTransform,
    ConvertSegmentationToRegionsTransform,
    DownsampleSegForDSTransform,
    GammaTransform,
    GaussianBlurTransform,
    GaussianNoiseTransform,
    MaskImageTransform,
    MirrorTransform,
    MultiplicativeBrightnessTransform,
    RemoveLabelTansform,
    SimulateLowResolutionTransform,
)
_IN_PLANE = [Convert3DTo2DTransform, SpatialTransform, Convert2DTo3DTransform]
# The settings under which `Cut` is the spatial transform.
_SPATIAL = {
    "align_corners": False,
    "border_mode_seg": "constant",
    "mode_image": "bilinear",
    "mode_seg": "bilinear",
    "p_elastic_deform": 0,
    "padding_mode_image": "zeros",
    "padding_value_seg": OUTSIDE,
    "random_crop": False,
    "seg_tiebreak": "nearest",
}


class NotCoveredError(Exception):
    """Only nnU-Net's own data path can serve this. The message says why."""


class Pipeline:
    """The transforms that turn a crop of `crop_size` into a sample on `device`.

    Attributes:
        patch_size: Of the sample.

    Raises:
        NotCoveredError: If the transforms do anything that is not done here too.
    """

    def __init__(
        self, transforms: BasicTransform, crop_size: np.ndarray, device: torch.device
    ) -> None:
        listed = list(_flattened(transforms))
        kinds = [type(transform) for transform in listed]
        self.patch_size = crop_size
        self._spatial: Any = None
        if kinds[:3] == _IN_PLANE:
            self._adopt_spatial(listed[1])
            del listed[:3]
        elif kinds[:1] == [SpatialTransform]:
            self._adopt_spatial(listed.pop(0))
        if (self.patch_size > crop_size).any():
            raise NotCoveredError("the initial crop is smaller than the patch")
        self._transforms = [_adopted(transform, device) for transform in listed]

    def draw_affine(self) -> np.ndarray | None:
        """Draw the rotation and scaling, or None if there is neither."""
        if self._spatial is None:
            return None
        axes = len(self._spatial.patch_size)
        affine = self._spatial.get_parameters(image=_stand_in(1, *(1,) * axes))["affine"]
        return affine if affine is None or axes == 3 else block_diag(1, affine)

    def draw_steps(self, channels: int) -> list[Step]:
        """Draw which of the other transforms apply, and with what parameters."""
        image = _stand_in(channels, *self.patch_size)
        drawn = (_draw(transform, image) for transform in self._transforms)
        return [step for step in drawn if step is not None]

    def _adopt_spatial(self, transform: SpatialTransform) -> None:
        _require_plain_settings(transform)
        for name, value in _SPATIAL.items():
            if getattr(transform, name, None) != value:
                raise NotCoveredError(f"SpatialTransform's {name} is not {value!r}")
        axes = len(transform.patch_size)
        self.patch_size = np.array([*self.patch_size[:-axes], *transform.patch_size])
        self._spatial = copy(transform)
        self._spatial.patch_size = (1,) * axes  # or every draw would build the whole grid


def _flattened(transform: BasicTransform) -> Iterator[BasicTransform]:
    if type(transform) is ComposeTransforms:
        for member in transform.transforms:
            yield from _flattened(member)
    else:
        yield transform


def _adopted(transform: BasicTransform, device: torch.device) -> BasicTransform:
    """Return the transform as it is applied on `device`."""
    if type(transform) is RandomTransform:
        return RandomTransform(_adopted(transform.transform, device), transform.apply_probability)
    if type(transform) not in _FOLLOWED:  # a subclass may do anything
        raise NotCoveredError(f"the transforms include {type(transform).__name__}")
    _require_plain_settings(transform)
    if isinstance(transform, ConvertSegmentationToRegionsTransform):
        transform = copy(transform)
        transform.regions = [labels.to(device) for labels in transform.regions]
    return transform


def _require_plain_settings(transform: BasicTransform) -> None:
    """Refuse a setting that is a function: it may look at the image, which is not yet read."""
    for name, value in vars(transform).items():
        if callable(value) and type(value) is not BGContrast:
            raise NotCoveredError(f"{type(transform).__name__}'s {name} is a function")


def _stand_in(*shape: int) -> Tensor:
    return torch.zeros(()).expand(shape)


def _draw(transform: BasicTransform, image: Tensor) -> Step | None:
    parameters = transform.get_parameters(image=image)
    if isinstance(transform, RandomTransform):
        return _draw(transform.transform, image) if parameters["apply_transform"] else None
    if isinstance(transform, GaussianBlurTransform):
        return partial(_blur, _blur_matrices(transform, parameters, image))
    if isinstance(transform, GaussianNoiseTransform):
        return partial(_add_noise, transform, parameters)
    return partial(transform.apply, **parameters)


def _add_noise(transform: BasicTransform, parameters: dict[str, Any], sample: Sample) -> Sample:
    channels = sent(parameters["apply_idx"], sample["image"].device)
    return transform.apply(sample, **parameters | {"apply_idx": channels})


def _blur_matrices(
    transform: GaussianBlurTransform, parameters: dict[str, Any], image: Tensor
) -> dict[int, list[Tensor]]:
    """Return each blurred channel's matrix for each axis: what the blur makes of the identity."""
    channels = parameters["apply_to_channel"].nonzero()[:, 0].tolist()
    sigmas = parameters["sigmas"]
    if transform.synchronize_channels:
        sigmas = [sigmas] * len(channels)
    return {
        channel: [
            blur_dimension(torch.eye(edge)[None], sigma, 1)[0]
            for edge, sigma in zip(image.shape[1:], own, strict=True)
        ]
        for channel, own in zip(channels, sigmas, strict=True)
    }


def _blur(matrices: dict[int, list[Tensor]], sample: Sample) -> Sample:
    image = sample["image"]
    for channel, by_axis in matrices.items():
        blurred = image[channel]
        for matrix in by_axis:  # each product blurs the first axis and moves it to the end
            blurred = torch.tensordot(blurred, sent(matrix, image.device), dims=([0], [0]))
        image[channel] = blurred
    return sample
