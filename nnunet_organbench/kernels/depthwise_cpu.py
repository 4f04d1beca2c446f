"""The depthwise operators on the CPU.

Torch's plain channels-last convolution is close to the speed of memory, and its transpose and
gradients are far from it. So the first serves for the transpose too, and Numba sums the taps'
gradient.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from nnunet_organbench.compiled import kernel


def convolve(
    x: Tensor, taps: Tensor, bias: Tensor, size: list[int], stride: int, transposed: bool
) -> Tensor:
    source = x if x.dtype == torch.bfloat16 else x.float()  # oneDNN sums either in float32
    if transposed and stride > 1:
        source = source.new_zeros(len(x), *size, x.shape[4])
        source[:, ::stride, ::stride, ::stride] = x
    if transposed:
        taps, stride = taps.flip(0, 1, 2), 1
    weight = taps.movedim(-1, 0)[:, None].to(source.dtype).contiguous()
    bias = bias.to(source.dtype)
    with torch.autocast("cpu", enabled=False):
        y = F.conv3d(source.movedim(-1, 1), weight, bias, stride, len(taps) // 2, groups=len(bias))
    return y.movedim(1, -1).to(x.dtype).contiguous()


@kernel
def _correlate_plane(
    fine: np.ndarray, plane: np.ndarray, z: int, k: int, stride: int
) -> np.ndarray:
    """The share of plane `z` of one sample."""
    depth, height, width, channels = fine.shape
    share, pad = np.zeros((k, k, k, channels)), k // 2
    sums = np.empty(channels, np.float32)
    for y in range(len(plane)):
        for kz, ky, kx in np.ndindex(k, k, k):
            fine_z, fine_y = z * stride + kz - pad, y * stride + ky - pad
            if not (0 <= fine_z < depth and 0 <= fine_y < height):
                continue
            sums[:] = 0
            for x in range(plane.shape[1]):
                fine_x = x * stride + kx - pad
                if 0 <= fine_x < width:
                    for channel in range(channels):
                        sums[channel] += (
                            plane[y, x, channel] * fine[fine_z, fine_y, fine_x, channel]
                        )
            for channel in range(channels):
                share[kz, ky, kx, channel] += sums[channel]
    return share


def correlate(fine: Tensor, coarse: Tensor, k: int, stride: int) -> Tensor:
    samples, planes = (each.float().numpy(force=True) for each in (fine, coarse))

    def share(at: tuple[int, ...]) -> np.ndarray:
        return _correlate_plane(samples[at[0]], planes[at], at[1], k, stride)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return torch.tensor(sum(pool.map(share, np.ndindex(planes.shape[:2])))).float()
