"""torch's fused SGD kernel for an optimiser that is built, saved and loaded as nnU-Net's."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.optim import SGD


@contextmanager
def fused(optimizer: SGD) -> Iterator[None]:
    """Step with the fused kernel inside the block, so that no checkpoint records the choice.

    That kernel skips an overflowed step by itself. For any other, the gradient scaler waits for
    the device to learn whether to step.
    """
    _set_fused(optimizer, True)
    try:
        with optimizer.register_step_pre_hook(_prepare_momentum):
            yield
    finally:
        _set_fused(optimizer, None)


def _set_fused(optimizer: Any, value: bool | None) -> None:
    optimizer._step_supports_amp_scaling = bool(value)  # what the scaler asks
    for group in optimizer.param_groups:
        group["fused"] = value


def _prepare_momentum(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """Give each weight a momentum in its own memory layout, which the kernel takes for granted.

    A checkpoint's may have another. And left to torch, the first would be uninitialised memory
    whenever the first step overflows. Starting from zero gives the same steps.
    """
    for group in optimizer.param_groups:
        for weight in group["params"]:
            if weight.grad is None:
                continue
            state = optimizer.state[weight]
            momentum = state.get("momentum_buffer")
            if momentum is None:
                state["momentum_buffer"] = torch.zeros_like(weight)
            elif momentum.stride() != weight.stride():
                state["momentum_buffer"] = torch.empty_like(weight).copy_(momentum)
