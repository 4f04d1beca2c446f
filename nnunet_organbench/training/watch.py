"""Reasons to end a run early: a signal to any rank, or numbers that are no longer finite."""

import math
from typing import SupportsFloat

import torch
import torch.distributed as dist
from torch import nn

from nnunet_organbench.training.fetched import Fetched
from nnunet_organbench.training.ranks import rank_count
from nnunet_organbench.training.signals import StopRequest

# A lone overflow in float16 is normal, and the gradient scaler skips that step.
MAX_BAD_STEPS = 20


class Watch:
    """Looks at every step.

    Args:
        late: Read the device's values a step late, when it has the next step to go on with.
    """

    def __init__(self, device: torch.device, *, late: bool) -> None:
        self.request = StopRequest()
        self._device, self._late = device, late
        self._bad_steps = 0
        self._last_loss: SupportsFloat = 0.0
        self._last_vote: SupportsFloat = 0

    def stop_signal(self, *, final: bool = False) -> int:
        """Return the signal that any rank has had: one that stopped alone would hang the rest."""
        if rank_count() == 1:
            return self.request.signal
        number = torch.full((), self.request.signal, device=self._device)
        dist.all_reduce(number, dist.ReduceOp.MAX)
        vote: SupportsFloat = number
        if self._late and not final:
            vote, self._last_vote = self._last_vote, Fetched(number)
        return int(float(vote))

    def loss_fault(self, loss: SupportsFloat) -> str | None:
        """Take note of a step's loss, and say so if training has diverged."""
        if self._late:
            loss, self._last_loss = self._last_loss, loss
        self._bad_steps = 0 if math.isfinite(loss) else self._bad_steps + 1
        if self._bad_steps >= MAX_BAD_STEPS:
            return f"the loss has not been finite for {MAX_BAD_STEPS} steps"
        return None


def weights_fault(network: nn.Module) -> str | None:
    """Name a weight or a running statistic that is not finite, if there is one."""
    bad = (name for name, tensor in network.state_dict().items() if not tensor.isfinite().all())
    return next((f"{name} is no longer finite" for name in bad), None)


def safer_precisions(device: torch.device) -> str:
    """Name those to try after float16 has overflowed. Older cards only emulate bfloat16, slowly."""
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return '"bf16" or "fp32"' if native else '"fp32"'
