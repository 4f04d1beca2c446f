"""Primus, an optional eleventh network. It is added as any user's network is: by public names."""

from typing import Annotated, Any, Self

from dynamic_network_architectures.architectures.primus import Primus
from pydantic import Field, model_validator
from torch import Tensor

from nnunet_organbench import (
    Architecture,
    InputError,
    OrganBenchTrainer,
    SegmentationNetwork,
    Settings,
)

TOKEN = (8, 8, 8)  # voxels
Size = Annotated[int, Field(strict=True, ge=1, le=16384)]


class PrimusOptions(Settings):
    """The defaults are those of nnU-Net's `nnUNet_Primus_M_Trainer`."""

    embed_dim: Size = 864
    depth: Annotated[Size, Field(le=128)] = 16
    num_heads: Size = 12
    drop_path_rate: Annotated[float, Field(ge=0, lt=1)] = 0.2

    @model_validator(mode="after")
    def _heads_fit_the_rotary_embedding(self) -> Self:
        if self.embed_dim % (6 * self.num_heads):
            raise ValueError("embed_dim must be a multiple of 6 × num_heads. Change one of them.")
        return self


class PrimusNetwork(SegmentationNetwork):
    """Primus (arXiv 2503.01835), from dynamic-network-architectures."""

    def __init__(self, geometry: Any, options: PrimusOptions) -> None:
        super().__init__()
        if any(edge % 8 for edge in geometry.patch_size):
            raise InputError(
                f"Primus cannot take a patch of {list(geometry.patch_size)}: the edges must be "
                "multiples of 8. Plan with another patch_size."
            )
        self.primus = Primus(
            geometry.input_channels,
            options.embed_dim,
            TOKEN,
            geometry.classes,
            eva_depth=options.depth,
            eva_numheads=options.num_heads,
            input_shape=geometry.patch_size,
            drop_path_rate=options.drop_path_rate,
            scale_attn_inner=True,
            init_values=0.1,
        )

    def outputs(self, x: Tensor) -> list[Tensor]:
        return [self.primus(x)]


class nnUNetTrainerPrimus(OrganBenchTrainer):
    """Primus-M under the shared recipe."""

    architecture = Architecture(
        label="Primus-M",
        network=PrimusNetwork,
        configuration="3d_fullres_iso",
        options=PrimusOptions,
    )
