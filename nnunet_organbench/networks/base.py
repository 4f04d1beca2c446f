"""What every network is given, and what every network promises its caller."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import accumulate
from operator import mul
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from nnunet_organbench.engine.trials import Blueprint

Precision = Literal["mixed", "fp32", "bf16"]
Scale = tuple[float, float, float]


@dataclass(frozen=True)
class Geometry:
    """The part of nnU-Net's plans that shapes a network. Axes are in nnU-Net's order.

    Attributes:
        input_channels: Channels of the image.
        classes: Channels of each output.
        patch_size: Voxels along each axis.
        strides: For each stage of the planned U-Net, finest first, its stride on each axis.
        kernel_sizes: Likewise, its kernel.
    """

    input_channels: int
    classes: int
    patch_size: tuple[int, ...]
    strides: tuple[tuple[int, ...], ...]
    kernel_sizes: tuple[tuple[int, ...], ...]

    @classmethod
    def planned(
        cls, input_channels: int, classes: int, patch: Sequence[int], topology: Mapping[str, Any]
    ) -> "Geometry":
        """Take the strides and kernels from the plans' `arch_kwargs`."""
        stages = (tuple(map(tuple, topology[name])) for name in ("strides", "kernel_sizes"))
        return cls(input_channels, classes, tuple(patch), *stages)

    @property
    def reductions(self) -> list[tuple[int, ...]]:
        """For each stage, how many voxels of the patch one of its voxels spans on each axis."""
        by_axis = (accumulate(axis, mul) for axis in zip(*self.strides, strict=True))
        return list(zip(*by_axis, strict=True))

    @property
    def decoder_scales(self) -> list[Scale]:
        """The output scales of a U-Net with a head on every stage but the deepest."""
        return [(1 / z, 1 / y, 1 / x) for z, y, x in self.reductions[:-1]]


def halving_scales(outputs: int) -> list[Scale]:
    """The scales 1, 1/2, 1/4, ... on all three axes."""
    return [(0.5**level,) * 3 for level in range(outputs)]


def autocast_for(precision: Precision, x: Tensor) -> AbstractContextManager[object]:
    """A context that imposes `precision` on the device of `x`, whatever the caller has set."""
    if precision == "mixed" or x.is_meta:
        return nullcontext()
    return torch.autocast(x.device.type, torch.bfloat16, enabled=precision == "bf16")


class SegmentationNetwork(nn.Module):
    """Base of every network: a subclass implements `outputs` and leaves `forward` alone.

    It holds no weights and has no constructor, so it also mixes in front of a library's class
    without changing that class's checkpoint keys.

    Attributes:
        deep_supervision: Whether `forward` returns a list of all outputs, or the finest alone.
            Build every head regardless, so that one checkpoint serves both.
        precision: `mixed` leaves the caller's autocast as it is, `fp32` turns it off and `bf16`
            sets it to bfloat16.
        output_scales: The size of each output relative to the patch, finest first.
        block_types: The layers that are computed again in the backward pass if memory is short.
            Each takes a feature map first, and returns one.
        blueprint: Set for the ten, which have fast parts.
    """

    block_types: ClassVar[tuple[type[nn.Module], ...]] = ()
    blueprint: Blueprint | None = None
    deep_supervision: bool = True
    precision: Precision = "mixed"
    output_scales: list[Scale] = halving_scales(1)

    def outputs(self, x: Tensor) -> list[Tensor]:
        """Logits for a batch `(N, C, Z, Y, X)`, one tensor for each of `output_scales`.

        With `deep_supervision` off only the first is used, and the rest may be left out.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement outputs(x).")

    def forward(self, x: Tensor) -> Tensor | list[Tensor]:
        with autocast_for(self.precision, x):
            outputs = self.outputs(x)
        if isinstance(outputs, Tensor):  # Indexing it would silently drop the batch axis.
            raise TypeError(f"{type(self).__name__}.outputs must return a list: [logits].")
        outputs = list(outputs if self.deep_supervision else outputs[:1])
        if self.precision == "bf16":
            # Callers sum logits over mirrorings and voxels, too much for 8 significant bits.
            outputs = [output.float() for output in outputs]
        return outputs if self.deep_supervision else outputs[0]
