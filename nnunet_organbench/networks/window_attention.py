"""nnFormer's attention blocks, on channels-last grids `(batch, z, y, x, channels)`."""

from dataclasses import dataclass
from typing import Self

import torch
from einops import rearrange
from timm.layers import DropPath, Mlp
from torch import Tensor, nn
from torch.nn import functional as F

MASKED = -100.0
GRID_AXES = (1, 2, 3)


@dataclass(frozen=True)
class Windows:
    """A tiling of `grid` by cubes of `edge`, rolled back by `shift` on every axis."""

    grid: tuple[int, ...]
    edge: int
    shift: int

    @classmethod
    def fit(cls, grid: tuple[int, ...], edge: int, *, shifted: bool) -> Self:
        """Windows of `edge`; on a grid no thicker than that, unshifted ones of its thickness."""
        if min(grid) <= edge:
            return cls(grid, min(grid), 0)
        return cls(grid, edge, edge // 2 if shifted else 0)

    @property
    def counts(self) -> list[int]:
        """Windows along each axis, the last of them padded."""
        return [-(-length // self.edge) for length in self.grid]

    def _cut(self, x: Tensor) -> Tensor:
        pattern = "b (z i) (y j) (x k) c -> (b z y x) (i j k) c"
        return rearrange(x, pattern, i=self.edge, j=self.edge, k=self.edge)

    def split(self, x: Tensor) -> Tensor:
        """Pad with zeros, roll and cut a grid into `(batch × windows, edge³, channels)`."""
        pad_z, pad_y, pad_x = (-length % self.edge for length in self.grid)
        if pad_z or pad_y or pad_x:
            x = F.pad(x, (0, 0, 0, pad_x, 0, pad_y, 0, pad_z))
        return self._cut(x.roll((-self.shift,) * 3, GRID_AXES) if self.shift else x)

    def join(self, windows: Tensor) -> Tensor:
        """Undo `split`."""
        nz, ny, nx = self.counts
        pattern = "(b z y x) (i j k) c -> b (z i) (y j) (x k) c"
        x = rearrange(windows, pattern, z=nz, y=ny, x=nx, i=self.edge, j=self.edge)
        if self.shift:
            x = x.roll((self.shift,) * 3, GRID_AXES)
        return x[:, : self.grid[0], : self.grid[1], : self.grid[2]]

    def mask(self) -> Tensor:
        """Scores that part the tokens which the roll brought together, `(windows, 1, n, n)`.

        Without a shift, one window of zeros stands for all.
        """
        if not self.shift:
            return torch.zeros(1, 1, 1, 1)
        lengths = [count * self.edge for count in self.counts]
        z, y, x = ((torch.arange(length) >= length - self.shift).long() for length in lengths)
        wrapped = self._cut((4 * z[:, None, None] + 2 * y[:, None] + x)[None, ..., None])
        return (wrapped != wrapped.mT)[:, None] * MASKED

    def bias_rows(self) -> Tensor:
        """For each query and key of a window, their row in the position bias table."""
        positions = torch.cartesian_prod(*[torch.arange(self.edge)] * 3)
        dz, dy, dx = (positions[:, None] - positions + self.edge - 1).unbind(-1)
        # Swin has (2 edge − 1)² for the first factor. nnFormer's makes offsets share rows, and
        # its weights were learned that way.
        return dz * (3 * self.edge - 1) + dy * (2 * self.edge - 1) + dx


class WindowAttention(nn.Module):
    """Attention within windows, with a learned bias for each relative position.

    With `skip`, keys and values come from a second grid and the query is not projected.
    """

    relative_position_index: Tensor
    mask: Tensor

    def __init__(self, width: int, heads: int, windows: Windows, *, skip: bool) -> None:
        super().__init__()
        self.heads = heads
        self.windows = windows
        table = torch.empty((2 * windows.edge - 1) ** 3, heads).normal_(std=0.02)
        # In a window of one token the bias cannot change the softmax.
        self.relative_position_bias_table = nn.Parameter(table, requires_grad=windows.edge > 1)
        self.register_buffer("relative_position_index", windows.bias_rows())
        self.register_buffer("mask", windows.mask(), persistent=False)
        if skip:
            self.kv = nn.Linear(width, 2 * width)
        else:
            self.qkv = nn.Linear(width, 3 * width)
        self.proj = nn.Linear(width, width)

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        x = self.windows.split(x)
        if skip is None:
            query, key, value = self.qkv(x).chunk(3, dim=-1)
        else:
            query, (key, value) = x, self.kv(self.windows.split(skip)).chunk(2, dim=-1)
        bias = self.relative_position_bias_table[self.relative_position_index].permute(2, 0, 1)
        # Windows with masks of their own count as further heads: fused kernels take four axes.
        masks = len(self.mask)
        query, key, value = (
            rearrange(part, "(b m) n (h d) -> b (m h) n d", m=masks, h=self.heads)
            for part in (query, key, value)
        )
        scores = (bias.contiguous() + self.mask).flatten(0, 1)[None]
        mixed = F.scaled_dot_product_attention(query, key, value, attn_mask=scores)
        mixed = rearrange(mixed, "b (m h) n d -> (b m) n (h d)", m=masks)
        return self.windows.join(self.proj(mixed))


class Block(nn.Module):
    """Window attention and an MLP, each a pre-normalised residual branch with drop path."""

    def __init__(
        self, width: int, heads: int, windows: Windows, drop_path: float, *, skip: bool = False
    ) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width)
        self.attn = WindowAttention(width, heads, windows, skip=skip)
        self.drop_path = DropPath(drop_path)
        self.norm2 = nn.LayerNorm(width)
        self.mlp = Mlp(width, 4 * width)

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        if skip is None:
            x = x + self.drop_path(self.attn(self.norm1(x)))
        else:
            x = x + skip + self.drop_path(self.attn(self.norm1(x), self.norm1(skip)))
        return x + self.drop_path(self.mlp(self.norm2(x)))
