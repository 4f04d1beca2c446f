"""The Mamba layer (Gu and Dao, 2023), with the parameter names of `mamba_ssm.Mamba`."""

from collections.abc import Callable
from functools import partial
from math import ceil, log

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from nnunet_organbench.engine.parts import Part
from nnunet_organbench.kernels.backend import uses_triton
from nnunet_organbench.kernels.causal_conv import causal_conv_silu, plain_causal_conv_silu
from nnunet_organbench.kernels.products import linear
from nnunet_organbench.kernels.scan_gated import gated_scan, plain_gated_scan
from nnunet_organbench.kernels.scan_mamba_ssm import mamba_ssm_scan
from nnunet_organbench.networks.base import autocast_for
from nnunet_organbench.networks.fast import Fast
from nnunet_organbench.networks.layer_norm import FastLayerNorm

Operator = Callable[..., Tensor]
CONV_LENGTH = 4
STEP_RANGE = (0.001, 0.1)  # Each channel's first step size is log-uniform in this range.
_KEEP_THE_SCAN = partial(
    create_selective_checkpoint_contexts, [torch.ops.organbench.gated_scan.default]
)


class Mixer(nn.Module):
    """Mamba-1 with one forward scan, on `(batch, tokens, width)`."""

    def __init__(self, width: int, d_state: int) -> None:
        super().__init__()
        inner, rank = 2 * width, ceil(width / 16)
        self.splits = [rank, d_state, d_state]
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

    def mix(self, tokens: Tensor, product: Operator, convolve: Operator, scan: Operator) -> Tensor:
        """Return what `out_proj` takes, computed with these operators."""
        # As two products, the halves come out contiguous and their gradients need no joining.
        to_input, to_gate = self.in_proj.weight.chunk(2)
        u = convolve(product(tokens, to_input), *self.conv1d.parameters())
        low_rank_step, b, c = self.x_proj(u).split(self.splits, dim=-1)
        step = self.dt_proj(low_rank_step.contiguous())
        return scan(u, step, -self.A_log.exp(), b, c, self.D, product(tokens, to_gate))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.out_proj(self.mix(tokens, F.linear, plain_causal_conv_silu, plain_gated_scan))


class FastMixer(Fast, Mixer):
    part = Part.SCAN

    def fast(self, x: Tensor) -> Tensor:
        mix = partial(self.mix, product=linear, convolve=causal_conv_silu, scan=gated_scan)
        if uses_triton(x) and torch.is_grad_enabled():
            # The scan's inputs are nine times the size of the tokens, and quick to compute again.
            mix = partial(checkpoint, mix, use_reentrant=False, context_fn=_KEEP_THE_SCAN)
        return self.out_proj(mix(x))


class MambaSsmMixer(Fast, Mixer):
    part = Part.MAMBA_SSM

    def fast(self, x: Tensor) -> Tensor:
        return self.out_proj(self.mix(x, F.linear, plain_causal_conv_silu, mamba_ssm_scan))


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
        x = x.to(self.norm.weight.dtype)
        # For a channels-last map, spatial tokens and their result are views.
        tokens = x.flatten(2) if self.channel_tokens else x.movedim(1, -1).flatten(1, -2)
        with autocast_for("fp32", x):
            mixed = self.mamba(self.norm(tokens))
        if self.channel_tokens:
            return torch.empty_like(x).copy_(mixed.view(x.shape))
        return mixed.unflatten(1, x.shape[2:]).movedim(-1, 1)


MAMBA_LAYERS = FastMixer, MambaSsmMixer, FastLayerNorm
