"""Attention within shifted windows, for nnFormer and Swin UNETR.

Grids are channels-last, `(batch, z, y, x, channels)`.
"""

from collections.abc import Sequence
from math import prod

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from nnunet_organbench.networks.fast import Fast

MASKED = -100.0
ZONES = 2**3


class Windows(nn.Module):
    """A tiling of a grid that is padded with zeros at its far ends, then rolled back by `shifts`.

    Attributes:
        places: For each token of the grid, its place among the tokens of all windows.
        zones: For each of those, on which axes the roll wrapped it around, as three bits. None
            without a shift.
    """

    places: Tensor
    zones: Tensor | None

    def __init__(self, grid: Sequence[int], edges: Sequence[int], shifts: Sequence[int]) -> None:
        super().__init__()
        self.grid, self.edges = tuple(grid), tuple(edges)
        counts = [-(-length // edge) for length, edge in zip(grid, edges, strict=True)]
        self.shape = prod(counts), prod(edges)
        places = torch.arange(prod(self.shape)).view(*counts, *edges)
        places = rearrange(places, "z y x i j k -> (z i) (y j) (x k)").roll(shifts, (0, 1, 2))
        z, y, x = (torch.arange(n) < shift for n, shift in zip(places.shape, shifts, strict=True))
        zones = torch.empty_like(places).put_(places, 4 * z[:, None, None] + 2 * y[:, None] + x)
        zones = zones.view(*self.shape, 1)
        self.register_buffer("zones", zones if any(shifts) else None, persistent=False)
        places = places[: grid[0], : grid[1], : grid[2]].flatten()
        self.register_buffer("places", places, persistent=False)

    def split(self, x: Tensor) -> Tensor:
        """Cut a grid into `(batch, windows, tokens, channels)`."""
        windows = x.new_zeros(len(x), prod(self.shape), x.shape[-1])
        windows.index_copy_(1, self.places, x.flatten(1, 3))
        return windows.unflatten(1, self.shape)

    def join(self, windows: Tensor) -> Tensor:
        """Undo `split`."""
        return windows.flatten(1, 2).index_select(1, self.places).unflatten(1, self.grid)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        """Mix the values within each window and zone, and return them as a grid.

        Args:
            query, key, value: From `split`, with each head's channels together.
            bias: Added to the scores, `(tokens, tokens, heads)`.
        """
        parts = [part.unflatten(-1, (bias.shape[-1], -1)) for part in (query, key, value)]
        batch, width = len(query), parts[0].shape[-1]
        scores = bias.permute(2, 0, 1).contiguous()[None]
        if self.zones is not None:
            parts, scores = self._apart(self.zones, parts, scores)
        query, key, value = (rearrange(part, "b w n h d -> (b w) h n d") for part in parts)
        mixed = F.scaled_dot_product_attention(query, key, value, scores, scale=width**-0.5)
        return self.join(rearrange(mixed[..., :width], "(b w) h n d -> b w n (h d)", b=batch))

    def _apart(
        self, zones: Tensor, parts: list[Tensor], scores: Tensor
    ) -> tuple[list[Tensor], Tensor]:
        """Keep tokens from attending to those in another zone."""
        masked = scores + MASKED * (zones != zones.mT)[:, None]
        return parts, masked.repeat(len(parts[0]), 1, 1, 1)


class FastWindows(Fast, Windows):
    """A mask for each window would outweigh the features, so this builds none."""

    def _apart(
        self, zones: Tensor, parts: list[Tensor], scores: Tensor
    ) -> tuple[list[Tensor], Tensor]:
        """Eight more channels add MASKED to the product of a query and a key in different zones."""
        key = parts[1]
        same = (zones[..., None] == torch.arange(ZONES, device=key.device)).to(key.dtype)
        extras = same, (1 - same) * (MASKED * key.shape[-1] ** 0.5), same
        return [
            torch.cat((part.to(key.dtype), extra.expand(*part.shape[:-1], ZONES)), dim=-1)
            for part, extra in zip(parts, extras, strict=True)
        ], scores
