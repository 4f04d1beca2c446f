"""The largest volume that we score."""

import math
from collections.abc import Sequence

from nnunet_organbench.errors import InputError

MAX_VOXELS = 2**31  # 1024 × 1024 × 2048, four times a whole-body CT in 1 mm slices
MAX_AXIS = 2**14


def require_supported_size(shape: Sequence[int], source: str) -> None:
    """Refuse a volume that is empty or past the limits, before any voxel is read."""
    if min(shape) < 1 or max(shape) > MAX_AXIS or math.prod(map(int, shape)) > MAX_VOXELS:
        raise InputError(
            f"{source} has {' × '.join(map(str, shape))} voxels. The limits are 1 to {MAX_AXIS:,} "
            f"along an axis and {MAX_VOXELS:,} in all. Check its header, or crop it."
        )
