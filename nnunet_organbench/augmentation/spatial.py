"""Cutting a rotated and scaled patch from only the voxels that it needs.

nnU-Net cuts a large crop from the case and its spatial transform takes the patch from the crop's
middle. Whatever lies outside the case, or outside the crop, is 0 in the image and `OUTSIDE` in the
labels. So the voxels that count are those in the case, the crop and the patch's reach at once.
"""

from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nnunet_organbench.augmentation.transfer import sent

OUTSIDE = -1
_ROUNDING = 0.01  # voxels by which a float32 position may stray, generously


class Cut:
    """One patch's place in one case.

    Attributes:
        box: The part of the case to read.
    """

    def __init__(
        self,
        case_shape: np.ndarray,
        crop_start: np.ndarray,
        crop_size: np.ndarray,
        patch_size: np.ndarray,
        affine: np.ndarray | None,
    ) -> None:
        """`affine` maps offsets from the patch's centre to offsets from the crop's, if need be."""
        self._patch_size, self._affine = patch_size, affine
        if affine is None:
            low = crop_start + crop_size // 2 - patch_size // 2
            high = low + patch_size
            centre = (low + high - 1) / 2
        else:
            centre = crop_start + (crop_size - 1) / 2
            reach = np.abs(affine) @ (patch_size - 1) / 2 + _ROUNDING
            low, high = (
                np.floor(centre - reach).astype(int),
                np.ceil(centre + reach).astype(int) + 1,
            )
        start = np.max([low, crop_start, np.zeros_like(low)], axis=0)
        stop = np.min([high, crop_start + crop_size, case_shape], axis=0)
        self.box = tuple(map(slice, start.tolist(), stop.tolist()))
        self._padding = np.column_stack([start - low, high - stop])[::-1].ravel().tolist()
        self._centre = centre - start

    def __call__(self, image: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Make the patch from what was read in `box`. Both are `(channels, Z, Y, X)`."""
        if self._affine is None:
            if any(self._padding):
                image = functional.pad(image, self._padding)
                labels = functional.pad(labels, self._padding, value=OUTSIDE)
            return image, labels
        positions = self._positions(self._affine, image.device)
        patch_labels = [interpolate_labels(channel, positions.flatten(1)) for channel in labels]
        return (
            _interpolate_image(image, positions),
            torch.stack(patch_labels).view(-1, *positions.shape[1:]),
        )

    def _positions(self, affine: np.ndarray, device: torch.device) -> Tensor:
        """Return where in `box` each voxel of the patch lies, as `(3, Z, Y, X)`."""
        edges = self._patch_size.tolist()
        lines = [np.outer(affine[:, k], np.arange(n) - (n - 1) / 2) for k, n in enumerate(edges)]
        lines[0] += self._centre[:, None]
        z, y, x = sent(torch.from_numpy(np.hstack(lines)).float(), device).split(edges, 1)
        return z[:, :, None, None] + y[:, None, :, None] + x[:, None, None, :]


def _interpolate_image(image: Tensor, positions: Tensor) -> Tensor:
    grid = torch.empty_like(positions)  # x first, from -1 to 1 between the image's outer faces
    for axis, edge in enumerate(image.shape[1:]):
        torch.mul(positions[axis], 2 / edge, out=grid[2 - axis]).add_(1 / edge - 1)
    return functional.grid_sample(image[None], grid.movedim(0, -1)[None], align_corners=False)[0]


def interpolate_labels(labels: Tensor, positions: Tensor) -> Tensor:
    """Return the label with the most trilinear weight at each of `(3, N)` positions.

    batchgeneratorsv2 interpolates one volume for each label. Only the labels of the eight voxels
    around a position can win, so the work here does not grow with the number of labels.
    """
    padded = functional.pad(labels, (1, 2) * 3, value=OUTSIDE)
    within = torch.empty_like(positions)
    for axis, edge in enumerate(labels.shape):
        torch.clamp(positions[axis], -1, edge, out=within[axis])
    cells = within.add_(1).int()
    plane, row, _ = strides = padded.stride()
    first = cells[2].add(cells[1], alpha=row).add_(cells[0], alpha=plane)
    corners = labels.new_empty(8, len(first))
    for corner, step in zip(corners, product((0, 1), repeat=3), strict=True):
        torch.index_select(padded.view(-1)[np.dot(step, strides) :], 0, first, out=corner)
    if not labels.is_cpu:  # picking out the positions between labels would wait for the device
        return _vote(corners, within.frac_())
    mixed = torch.from_numpy(np.flatnonzero(corners.amin(0) != corners.amax(0)))
    return corners[0].index_copy_(0, mixed, _vote(corners[:, mixed], within[:, mixed].frac_()))


def _vote(corners: Tensor, fractions: Tensor) -> Tensor:
    """Choose among `(8, N)` labels. A tie goes to the nearest voxel's, or else to the lowest."""
    z, y, x = torch.stack([1 - fractions, fractions], dim=1)
    weights = (1000 * z[:, None, None] * y[None, :, None] * x[None, None, :]).flatten(0, 2)
    scores = torch.zeros_like(weights)
    for label, weight in zip(corners, weights, strict=True):
        scores.addcmul_(corners == label, weight)
    scores = scores.half()  # batchgeneratorsv2 calls it a tie when thousandths agree in float16
    winning = scores == scores.amax(0)
    lowest = torch.where(winning, corners, torch.iinfo(corners.dtype).max).amin(0)
    upper = (fractions > 0.5).long()
    nearest = upper[2:].add(upper[1], alpha=2).add_(upper[0], alpha=4)
    return torch.where(winning.gather(0, nearest), corners.gather(0, nearest), lowest)[0]
