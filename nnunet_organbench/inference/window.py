"""nnU-Net's sliding window, in batches, handing over each slab of logits once it is final.

Only one row of patches is held at a time, so memory does not grow with the volume's length.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import combinations, groupby, product
from operator import itemgetter

import numpy as np
import torch
from acvl_utils.cropping_and_padding.padding import pad_nd_image
from nnunetv2.inference.sliding_window_prediction import (
    compute_gaussian,
    compute_steps_for_sliding_window,
)
from torch import Tensor

from nnunet_organbench.inference import devices
from nnunet_organbench.inference.precision import Audited

SLAB_VALUES = 2**22
NOT_FINITE = (
    "the network's output is not finite. Look for NaN or infinite voxels in the image; if there "
    "are none, try another checkpoint."
)
# A patch's place within its row, and the axes along which it is mirrored.
View = tuple[tuple[slice, ...], tuple[int, ...]]
Network = Callable[[Tensor], Tensor]
# Is told of each forward pass: the fold's number, the patch's first voxel in the image, the axes
# along which it was mirrored (1 to 3), and its logits `(classes, Z, Y, X)`, still mirrored.
Watch = Callable[[int, Sequence[int], tuple[int, ...], Tensor], None]


def mirrorings(mirror_axes: Sequence[int]) -> list[tuple[int, ...]]:
    """List the ways to mirror a patch `(C, Z, Y, X)`, in nnU-Net's order."""
    axes = [axis + 1 for axis in mirror_axes]
    return [each for n in range(len(axes) + 1) for each in combinations(axes, n)]


def gaussian_for(patch_size: tuple[int, ...]) -> Tensor:
    """Return nnU-Net's weights for a patch's voxels."""
    return compute_gaussian(patch_size, value_scaling_factor=10, device=torch.device("cpu")).float()


class SlidingWindow:
    """Averages the logits of networks over mirrorings and overlapping patches.

    Args:
        networks: One for each fold, on `device`, in evaluation mode, without deep supervision.
        classes: The networks' output channels.
        step: The distance between patches, as a share of the patch.
        batch_size: By default, what suits the device, and less if memory runs out.
        sum_on_device: False keeps the logits in RAM even if they would fit on the device.
    """

    def __init__(
        self,
        networks: Sequence[Network],
        patch_size: Sequence[int],
        classes: int,
        device: torch.device,
        *,
        mirror_axes: Sequence[int] = (),
        step: float = 0.5,
        batch_size: int | None = None,
        sum_on_device: bool = True,
    ) -> None:
        self.networks, self.patch_size, self.classes = networks, tuple(patch_size), classes
        self.device, self.step, self.sum_on_device = device, step, sum_on_device
        self.batch_size = batch_size or devices.batch_size(device, math.prod(patch_size))
        self._smallest_batch = batch_size or 1
        self._mirrorings, self._gaussian = mirrorings(mirror_axes), gaussian_for(self.patch_size)

    @torch.inference_mode()
    def slabs(
        self, image: np.ndarray, advance: Callable[[float], object], watches: Sequence[Watch] = ()
    ) -> Iterator[Tensor]:
        """Yield the logits of an image `(C, Z, Y, X)` as consecutive slabs `(classes, z, Y, X)`.

        They lie where they were added up, channels last. Nothing here waits for a GPU within a row.

        Args:
            advance: Is given each patch's share of the image, once that patch is done.
        """
        for network in self.networks:
            if isinstance(network, Audited):
                network.start_scan()
        image, (_, inside, *in_plane) = pad_nd_image(image, self.patch_size, return_slicer=True)
        rows, *corners = compute_steps_for_sliding_window(
            image.shape[1:], self.patch_size, self.step
        )
        depth, height, width = self.patch_size
        places = [np.s_[:, y : y + height, x : x + width] for y, x in product(*corners)]
        shape = (depth, *image.shape[2:], self.classes + 1)
        fits = self.sum_on_device and devices.has_room(self.device, 4 * math.prod(shape))
        gaussian = self._gaussian.to(self.device if fits else "cpu")[..., None]
        total = gaussian.new_zeros((*shape[:3], self.classes))
        weight = gaussian.new_zeros((*shape[:3], 1))
        slab_depth = max(1, SLAB_VALUES // total[0].numel())

        for top, next_top in zip(rows, [*rows[1:], image.shape[1]], strict=True):
            row = torch.tensor(image[:, top : top + depth], dtype=torch.float32, device=self.device)
            first = top - inside.start, *(-part.start for part in in_plane)
            views = self._forward(row, [*product(places, self._mirrorings)], first, watches)
            for place, mirrored in groupby(views, itemgetter(0)):
                logits = reduce(_add, map(itemgetter(1), mirrored))
                total[place].addcmul_(logits.movedim(0, -1).to(total.device), gaussian)
                weight[place].add_(gaussian, alpha=len(self.networks) * len(self._mirrorings))
                advance(1 / (len(rows) * len(places)))
            stop = min(next_top, inside.stop) - top
            for start in range(max(inside.start - top, 0), stop, slab_depth):
                box = (slice(start, min(start + slab_depth, stop)), *in_plane)
                yield (total[box] / weight[box]).movedim(-1, 0)
            for sums in (total, weight):
                _shift(sums, next_top - top)

    def _forward(
        self, row: Tensor, views: list[View], start: Sequence[int], watches: Sequence[Watch]
    ) -> Iterator[tuple[tuple, Tensor]]:
        """Yield each view's place, and its logits summed over the networks and mirrored back.

        Args:
            start: The row's first voxel in the image. Padding lies before 0.
        """
        while views:
            batch = views[: self.batch_size]
            try:
                logits = self._batch_logits(row, batch, start, watches)
            except torch.OutOfMemoryError:
                if len(batch) <= self._smallest_batch:
                    raise
                self.batch_size = len(batch) // 2
                continue
            yield from zip((place for place, _ in batch), logits, strict=True)
            views = views[len(batch) :]
            del logits

    def _batch_logits(
        self, row: Tensor, batch: list[View], start: Sequence[int], watches: Sequence[Watch]
    ) -> list[Tensor]:
        def run(fold: int) -> Tensor:
            with devices.running_on(self.device):
                logits = self.networks[fold](patches)
            for watch, (number, (place, axes)) in product(watches, enumerate(batch)):
                corner = [at + (part.start or 0) for at, part in zip(start, place, strict=True)]
                watch(fold, corner, axes, logits[number])
            return logits

        patches = torch.stack([row[:, *place].flip(axes) for place, axes in batch])
        logits = reduce(_add, map(run, range(len(self.networks))))
        return [one.flip(axes) for one, (_, axes) in zip(logits, batch, strict=True)]


def _add(total: Tensor, more: Tensor) -> Tensor:
    """Add in float32, in place once the total is that."""
    return total.float().add_(more)


def _shift(sums: Tensor, slices: int) -> None:
    """Drop the first slices and append zeros, without a second copy."""
    for z in range(len(sums) - slices):
        sums[z] = sums[z + slices]
    sums[-slices:] = 0
