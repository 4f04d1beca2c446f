"""The largest volume that we score."""

import math
from collections.abc import Sequence

from nnunet_organbench.errors import InputError

MAX_VOXELS = 2**31  # 1024 × 1024 × 2048, four times a whole-body CT in 1 mm slices
MAX_AXIS = 2**14
# Finding the largest of several channels takes 9 bytes a voxel.
MAX_VOXELS_WITH_CHANNELS = 2**29
# Past this many channels, or distinct values with no label set, a volume is not a label map.
MAX_LABELS = 1000


def require_supported_size(shape: Sequence[int], source: str, *, channels: int = 1) -> None:
    """Refuse a volume that is empty or past the limits, before any voxel is read."""
    size, voxels = " × ".join(map(str, shape)), math.prod(map(int, shape))
    if min(shape) < 1 or max(shape) > MAX_AXIS or voxels > MAX_VOXELS:
        raise InputError(
            f"{source} has {size} voxels. The limits are 1 to {MAX_AXIS:,} along an axis and "
            f"{MAX_VOXELS:,} in all. Check its header, or crop it."
        )
    if channels > 1 and (channels > MAX_LABELS or voxels > MAX_VOXELS_WITH_CHANNELS):
        raise InputError(
            f"{source} has {channels:,} channels of {size} voxels. The limits are {MAX_LABELS:,} "
            f"channels of {MAX_VOXELS_WITH_CHANNELS:,} voxels. Save one label id a voxel."
        )
