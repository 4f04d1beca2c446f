"""Swin UNETR, from MONAI."""

from monai.networks import nets
from torch import Tensor

from nnunet_organbench.networks.base import Geometry, SegmentationNetwork
from nnunet_organbench.networks.options import SwinUNETROptions


class SwinUNETR(SegmentationNetwork, nets.SwinUNETR):
    """Swin UNETR (Hatamizadeh et al., 2022)."""

    def __init__(self, geometry: Geometry, options: SwinUNETROptions) -> None:
        super().__init__(
            in_channels=geometry.input_channels,
            out_channels=geometry.classes,
            **options.model_dump(),
        )

    def outputs(self, x: Tensor) -> list[Tensor]:
        return [nets.SwinUNETR.forward(self, x)]
