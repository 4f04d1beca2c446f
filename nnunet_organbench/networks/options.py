"""The `[networks.KEY]` tables of an overrides file. Every default is the published value.

Plans store these names, so they never change. A library network's options keep the library's.
"""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from nnunet_organbench.settings import Settings

Width = Annotated[int, Field(strict=True, ge=1, le=16384)]
Count = Annotated[int, Field(strict=True, ge=1, le=128)]
FourCounts = Annotated[tuple[Count, ...], Field(min_length=4, max_length=4)]
FiveCounts = Annotated[tuple[Count, ...], Field(min_length=5, max_length=5)]


def _require_heads_divide(name: str, width: int, heads: Sequence[int]) -> None:
    """Check attention levels whose width starts at `width` and doubles."""
    for level, count in enumerate(heads):
        if (width << level) % count:
            raise ValueError(
                f"{name} = {width} gives a level of {width << level} channels, which its {count} "
                f"heads cannot share equally. Change {name} or num_heads."
            )


class NoOptions(Settings):
    """For an architecture that has nothing to set."""


class WidthOptions(Settings):
    """Stage widths that start at `base_features` and double up to `max_features`."""

    base_features: Width = 32
    max_features: Width = 320

    @model_validator(mode="after")
    def _cap_is_above_base(self) -> Self:
        if self.max_features < self.base_features:
            raise ValueError(
                f"max_features = {self.max_features} is below base_features = "
                f"{self.base_features}. Raise the first or lower the second."
            )
        return self

    def features(self, stages: int) -> list[int]:
        """The width of each stage, finest first."""
        return [min(self.base_features << stage, self.max_features) for stage in range(stages)]


class ResEncOptions(WidthOptions):
    """ResEnc M. Stages beyond the end of `blocks_per_stage` repeat its last entry."""

    blocks_per_stage: Annotated[tuple[Count, ...], Field(min_length=1)] = (1, 3, 4, 6, 6, 6)

    def blocks(self, stages: int) -> list[int]:
        """The residual blocks of each stage, finest first."""
        return [*self.blocks_per_stage, *self.blocks_per_stage[-1:] * stages][:stages]


class AttentionUNetOptions(WidthOptions):
    """Attention U-Net."""

    base_features: Annotated[Width, Field(ge=2)] = 32  # A gate has half its skip's channels.
    stages: Annotated[Count, Field(ge=2, le=8)] = 6


class SegResNetOptions(Settings):
    """SegResNet. It has one stage for each entry of `blocks_down`."""

    init_filters: Width = 32
    blocks_down: Annotated[tuple[Count, ...], Field(min_length=2, max_length=8)] = (1, 2, 2, 4, 4)
    norm: Literal["batch", "instance"] = "batch"


class MedNeXtOptions(Settings):
    """MedNeXt-B. Lists go from the finest stage to the bottleneck, and the decoder mirrors them."""

    init_filters: Width = 32
    blocks_per_stage: Count | FiveCounts = 2
    expansion: FiveCounts = (2, 3, 4, 4, 4)
    kernel_size: Literal[3, 5, 7] = 3


class UNETROptions(Settings):
    """UNETR."""

    feature_size: Width = 16
    hidden_size: Width = 768
    mlp_dim: Width = 3072
    num_heads: Count = 12

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        _require_heads_divide("hidden_size", self.hidden_size, [self.num_heads])
        return self


class SwinUNETROptions(Settings):
    """Swin UNETR."""

    feature_size: Annotated[Width, Field(multiple_of=12)] = 48
    depths: FourCounts = (2, 2, 2, 2)
    num_heads: FourCounts = (3, 6, 12, 24)
    window_size: Annotated[Count, Field(ge=2, le=16)] = 7

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        _require_heads_divide("feature_size", self.feature_size, self.num_heads)
        return self


class NNFormerOptions(Settings):
    """nnFormer. The stem's first half is `embed_dim / 2` wide and normalised over channels."""

    embed_dim: Annotated[Width, Field(ge=4, multiple_of=2)] = 192
    num_heads: FourCounts = (6, 12, 24, 48)
    drop_path_rate: Annotated[float, Field(ge=0, lt=1)] = 0.2

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        _require_heads_divide("embed_dim", self.embed_dim, self.num_heads)
        return self


class UMambaOptions(WidthOptions):
    """U-Mamba Bot and Enc."""

    base_features: Annotated[Width, Field(ge=2)] = 32  # Tokens are normalised over channels.
    d_state: Count = 16
