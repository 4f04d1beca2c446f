"""Saving memory in training, by computing a block's inner features again in the backward pass."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from enum import IntEnum
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


class Recompute(IntEnum):
    """Which blocks are computed again. Each saves more memory than the last, and takes longer."""

    NOTHING = 0
    FULL_RESOLUTION = 1
    ALL = 2

    def __str__(self) -> str:
        return ("nothing", "the blocks at full resolution", "all blocks")[self]


class _Recomputed:
    """Stands in for one block's `forward`."""

    def __init__(self, block: nn.Module, smallest: int) -> None:
        self.block, self.smallest = block, smallest

    def __call__(self, x: Tensor, *others: Any) -> Tensor:
        if not torch.is_grad_enabled() or x.shape[2:].numel() < self.smallest:
            return self._forward(x, *others)
        if others or len(x) == 1 or any(map(_ties_samples, self.block.modules())):
            return self._checkpoint(x, *others)
        # One sample at a time, the backward pass holds that much less.
        return torch.cat([self._checkpoint(sample) for sample in x.split(1)])

    def _forward(self, *inputs: Any) -> Tensor:
        return type(self.block).forward(self.block, *inputs)

    @torch.compiler.disable
    def _checkpoint(self, *inputs: Any) -> Tensor:
        contexts = nullcontext(), _spare_buffers(self.block)
        return checkpoint(self._forward, *inputs, use_reentrant=False, context_fn=lambda: contexts)


def _ties_samples(layer: nn.Module) -> bool:
    """Batch norms mix the samples, and drop path would draw other numbers for lone ones."""
    return isinstance(layer, nn.modules.batchnorm._BatchNorm) or getattr(layer, "drop_prob", 0) > 0


@contextmanager
def _spare_buffers(block: nn.Module) -> Iterator[None]:
    """Let the second pass update copies of the running statistics, so that a batch counts once."""
    held = [
        (layer, *named) for layer in block.modules() for named in layer.named_buffers("", False)
    ]
    for layer, name, buffer in held:
        setattr(layer, name, buffer.clone())
    try:
        yield
    finally:
        for layer, name, buffer in held:
            setattr(layer, name, buffer)


def set_recomputing(network: nn.Module, level: Recompute, patch_voxels: int) -> None:
    """Recompute the outermost layers that are among the network's `block_types`."""
    kinds = getattr(network, "block_types", ())

    def visit(layer: nn.Module) -> None:
        if not isinstance(layer, kinds):
            for child in layer.children():
                visit(child)
        elif level is Recompute.NOTHING:
            vars(layer).pop("forward", None)
        else:
            layer.forward = _Recomputed(layer, patch_voxels * (level is Recompute.FULL_RESOLUTION))

    visit(network)
