"""Working out, before the first step, how a training fits into the device's memory."""

from collections.abc import Callable, Sequence

import psutil
import torch
from torch import nn

from nnunet_organbench.errors import InputError
from nnunet_organbench.inference.devices import free_bytes
from nnunet_organbench.networks.memory import GIB, step_bytes
from nnunet_organbench.networks.recompute import Recompute


def with_margin(counted: int) -> float:
    """Add what the count leaves out: cuDNN's work space, the batches, the allocator's waste."""
    return 1.15 * counted + min(GIB, counted)


def available_bytes(device: torch.device) -> int:
    return free_bytes(device) if device.type == "cuda" else psutil.virtual_memory().available


def recomputing_needed(
    network: nn.Module,
    batch_shape: Sequence[int],
    device: torch.device,
    say: Callable[[str], None],
    moments: int = 1,
) -> Recompute:
    """Return the least recomputing with which the network trains, on the engine that it has.

    Raises:
        InputError: If it cannot fit.
    """
    free = available_bytes(device)
    for level in Recompute:
        try:
            counted = step_bytes(network, batch_shape, device, level, moments=moments)
        except Exception as error:  # A user's network may need its tensors' values.
            say(f"Memory: not counted ({type(error).__name__}).")
            return Recompute.NOTHING
        if with_margin(counted) <= free:
            break
    need = f"{counted / GIB:.1f} GiB, or about {with_margin(counted) / GIB:.1f} with its margin"
    if counted > free:
        raise InputError(
            f"This training needs {need}, even when it recomputes all that it can. {device} has "
            f"{free / GIB:.1f} GiB free. Free some memory, use a larger device, or plan a smaller "
            "patch_size."
        )
    say(f"Memory: needs {need}, of {free / GIB:.1f} GiB free. Recomputing {level}.")
    return level
