"""nnFormer's attention blocks, on channels-last grids `(batch, z, y, x, channels)`."""

import torch
from timm.layers import DropPath, Mlp
from torch import Tensor, nn

from nnunet_organbench.networks.windows import Windows


def cubes(grid: tuple[int, ...], edge: int, *, shifted: bool) -> Windows:
    """Windows of `edge`; on a grid no thicker than that, unshifted ones of its thickness."""
    shift = edge // 2 if shifted and min(grid) > edge else 0
    return Windows(grid, (min(*grid, edge),) * 3, (shift,) * 3)


def _bias_rows(edge: int) -> Tensor:
    """For each query and key of a window, their row in the position bias table."""
    positions = torch.cartesian_prod(*[torch.arange(edge)] * 3)
    dz, dy, dx = (positions[:, None] - positions + edge - 1).unbind(-1)
    # Swin has (2 edge − 1)² for the first factor. nnFormer's makes offsets share rows, and its
    # weights were learned that way.
    return dz * (3 * edge - 1) + dy * (2 * edge - 1) + dx


class WindowAttention(nn.Module):
    """Attention within windows, with a learned bias for each relative position.

    With `skip`, keys and values come from a second grid and the query is not projected.
    """

    relative_position_index: Tensor

    def __init__(self, width: int, heads: int, windows: Windows, *, skip: bool) -> None:
        super().__init__()
        self.windows, edge = windows, windows.edges[0]
        table = torch.empty((2 * edge - 1) ** 3, heads).normal_(std=0.02)
        # In a window of one token the bias cannot change the softmax.
        self.relative_position_bias_table = nn.Parameter(table, requires_grad=edge > 1)
        self.register_buffer("relative_position_index", _bias_rows(edge))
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
        bias = self.relative_position_bias_table[self.relative_position_index]
        return self.proj(self.windows.attend(query, key, value, bias))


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
