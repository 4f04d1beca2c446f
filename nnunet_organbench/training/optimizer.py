"""A variant's warm-up, and torch's fused kernels for an optimiser that is saved as nnU-Net's."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from nnunetv2.training.lr_scheduler.polylr import PolyLRScheduler
from torch.optim import SGD, AdamW, Optimizer

FUSABLE = (SGD, AdamW)


class WarmPolyScheduler(PolyLRScheduler):
    """Rises in a line for `warmup` epochs. The rest follow nnU-Net's schedule."""

    def __init__(self, optimizer: Optimizer, rate: float, epochs: int, warmup: int) -> None:
        self.warmup = warmup
        super().__init__(optimizer, rate, epochs - warmup)

    def step(self, current_step: int | None = None) -> None:
        epoch = current_step or 0
        if epoch >= self.warmup:
            super().step(epoch - self.warmup)
            return
        for group in self.optimizer.param_groups:
            group["lr"] = self.initial_lr * (epoch + 1) / self.warmup


@contextmanager
def fused(optimizer: Optimizer) -> Iterator[None]:
    """Step with the fused kernel inside the block, so that no checkpoint records the choice.

    That kernel skips an overflowed step by itself. For any other, the gradient scaler waits for
    the device to learn whether to step.
    """
    _set_fused(optimizer, True)
    try:
        with optimizer.register_step_pre_hook(_prepare_state):
            yield
    finally:
        _set_fused(optimizer, None)


def _set_fused(optimizer: Any, value: bool | None) -> None:
    optimizer._step_supports_amp_scaling = bool(value)  # what the scaler asks
    for group in optimizer.param_groups:
        group["fused"] = value


def _prepare_state(optimizer: Optimizer, *_: Any) -> None:
    """Give each weight moments in its own memory layout, which the kernel takes for granted.

    A checkpoint's may have another. And left to torch, SGD's first would be uninitialised memory
    whenever the first step overflows. Starting from zero gives the same steps.
    """
    for group in optimizer.param_groups:
        for weight in group["params"]:
            if weight.grad is None:
                continue
            state = optimizer.state[weight]
            if isinstance(optimizer, SGD) and state.get("momentum_buffer") is None:
                state["momentum_buffer"] = torch.zeros_like(weight)
            for name, value in state.items():
                if name == "step":
                    state[name] = value.to(weight.device)
                elif value.stride() != weight.stride():
                    state[name] = torch.empty_like(weight).copy_(value)
