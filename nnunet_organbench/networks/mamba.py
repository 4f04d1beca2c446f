"""The Mamba layer (Gu and Dao, 2023), with the parameter names of `mamba_ssm.Mamba`."""

from math import ceil, log
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nnunet_organbench.kernels.scan_choice import chosen_scan
from nnunet_organbench.networks.base import autocast_for

CONV_LENGTH = 4
STEP_RANGE = (0.001, 0.1)  # Each channel's first step size is log-uniform in this range.


class Mixer(nn.Module):
    """Mamba-1 with one forward scan, on `(batch, tokens, width)`."""

    def __init__(self, width: int, d_state: int) -> None:
        super().__init__()
        inner, rank = 2 * width, ceil(width / 16)
        self.splits = [rank, d_state, d_state]
        self.scan = chosen_scan()
        self.A_log = nn.Parameter(torch.arange(1.0, d_state + 1).log().repeat(inner, 1))
        self.D = nn.Parameter(torch.ones(inner))
        self.in_proj = nn.Linear(width, 2 * inner, bias=False)
        self.conv1d = nn.Conv1d(inner, inner, CONV_LENGTH, groups=inner)
        self.x_proj = nn.Linear(inner, sum(self.splits), bias=False)
        self.dt_proj = nn.Linear(rank, inner)  # torch's default weight is Mamba's: ±rank^-½.
        self.out_proj = nn.Linear(inner, width, bias=False)
        with torch.no_grad():
            steps = torch.empty(inner).uniform_(*map(log, STEP_RANGE)).exp()
            self.dt_proj.bias.copy_(steps.expm1().log())  # The inverse of softplus.

    def _causal_conv(self, u: Tensor) -> Tensor:
        """`conv1d` as a sum of delayed copies, which spares transposing the tokens twice."""
        padded = F.pad(u, (0, 0, CONV_LENGTH - 1, 0))
        total: Any = self.conv1d.bias
        for offset, weights in enumerate(self.conv1d.weight[:, 0].T.contiguous()):
            total = torch.addcmul(total, padded.narrow(1, offset, u.shape[1]), weights)
        return total

    def forward(self, tokens: Tensor) -> Tensor:
        u, gate = self.in_proj(tokens).chunk(2, dim=-1)
        u = F.silu(self._causal_conv(u))
        low_rank_step, b, c = self.x_proj(u).split(self.splits, dim=-1)
        delta = F.softplus(self.dt_proj(low_rank_step))
        y = self.scan(u, delta, -self.A_log.exp(), b, c)
        return self.out_proj(torch.addcmul(y, u, self.D) * F.silu(gate))


class MambaLayer(nn.Module):
    """Replaces a feature map by its mixed tokens, in float32 whatever the network's precision.

    Args:
        width: The size of a token: the map's channels, or its voxels with `channel_tokens`.
        d_state: States for each inner channel.
        channel_tokens: One token for each channel, instead of one for each voxel.
    """

    def __init__(self, width: int, d_state: int, *, channel_tokens: bool = False) -> None:
        super().__init__()
        self.channel_tokens = channel_tokens
        self.norm = nn.LayerNorm(width)
        self.mamba = Mixer(width, d_state)

    def forward(self, x: Tensor) -> Tensor:
        flat = x.flatten(2).to(self.norm.weight.dtype)
        with autocast_for("fp32", x):
            mixed = self.mamba(self.norm(flat if self.channel_tokens else flat.mT))
        return (mixed if self.channel_tokens else mixed.mT).reshape(x.shape)
