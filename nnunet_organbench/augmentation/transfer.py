"""Copies to the training device that the host does not wait for."""

import torch
from torch import Tensor


def staged(tensor: Tensor, device: torch.device) -> Tensor:
    """Return a host tensor in memory that `device` can fetch by itself."""
    return tensor.pin_memory() if device.type == "cuda" else tensor


def sent(tensor: Tensor, device: torch.device) -> Tensor:
    """Queue a host tensor's copy to `device`."""
    return staged(tensor, device).to(device, non_blocking=True)
