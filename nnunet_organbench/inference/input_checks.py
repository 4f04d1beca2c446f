"""Whether a scan can be of the kind that a model was trained on. It loads no torch.

Each rule needs clear evidence, since an ordinary scan must never be refused.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnunet_organbench.io.readers.formats import Volume

_SAMPLES = 2**17
# The other normalisations scale each scan by its own values, so its units do not matter.
_IN_UNITS = ("CTNormalization", "NoNormalization")
_SOFT_TISSUE_HU = 200  # A crop that holds nothing denser may lack fat and air too.
_SCANNER_MATRICES = (512, 768, 1024)


def sample(volume: Volume) -> np.ndarray:
    """Read a whole file, which tests its checksum, and return evenly spread finite values."""
    step = 1 + volume.grid.size // _SAMPLES
    while math.gcd(step, volume.grid.size) > 1:  # or it would take the same columns in each row
        step += 1
    values = volume.scaled(np.concatenate([s[::step].astype(float) for s in volume.slabs()]))
    return values[np.isfinite(values)]


def findings(
    volumes: Sequence[Volume],
    plans: dict[str, Any],
    configuration: str,
    samples: Sequence[np.ndarray] | None = None,
) -> list[str]:
    """Say why a case does not suit a model. `samples` are read from its channels by default."""
    settings = plans["configurations"][configuration]
    for _ in plans["configurations"]:  # each may inherit from another
        if "normalization_schemes" not in settings:
            settings = plans["configurations"].get(settings.get("inherits_from"), {})
    schemes = settings.get("normalization_schemes", ())
    intensities = plans.get("foreground_intensity_properties_per_channel", {})
    causes = [(volumes[0], _spacing_fault(volumes[0], plans))]
    for channel, (volume, scheme) in enumerate(zip(volumes, schemes, strict=False)):
        if scheme in _IN_UNITS and (trained := intensities.get(str(channel))):
            values = samples[channel] if samples else sample(volume)
            causes.append((volume, _units_fault(values, trained) if values.size else None))
    return [f"{volume.path} {cause}" for volume, cause in causes if cause]


def _units_fault(values: np.ndarray, trained: dict[str, float]) -> str | None:
    """Compare a scan's values with those inside the training cases' organs."""
    low, high = trained["percentile_00_5"], trained["percentile_99_5"]
    least, most = trained.get("min", low), trained.get("max", high)
    start, end = np.percentile(values, (0.1, 99.9))
    seen = (
        f"has values from {start:.4g} to {end:.4g}, and the model's training organs from "
        f"{low:.4g} to {high:.4g}."
    )
    is_hounsfield = least < -50 and high - low > 20

    def share(first: float, last: float) -> float:
        return np.count_nonzero((values >= first) & (values <= last)) / values.size

    # With the offset, soft tissue lies near 1024, and nothing lies between air and fat.
    tissue = share(824, 1224)
    is_offset = tissue > max(0.02, share(300, math.inf) / 2) and share(-800, -150) < tissue / 1000
    if is_hounsfield and is_offset:
        return f"{seen} It looks like a CT with 1024 added. Export it in Hounsfield units."
    advice = "Export it in Hounsfield units." if is_hounsfield else "Scale it as they were."
    if end - start < (high - low) / 20:
        return f"{seen} It looks scaled or normalised. {advice}"
    if is_hounsfield and values.min() >= 0 and values.max() > _SOFT_TISSUE_HU:
        return f"{seen} With no negative value, it looks windowed, shifted or not a CT. {advice}"
    if end - start > 100 * (most - least) > 0 or not share(least, most):
        return f"{seen} It is in other units. {advice}"
    return None


def _spacing_fault(volume: Volume, plans: dict[str, Any]) -> str | None:
    """Compare the lengths that a scan covers with the median training case's, shortest first."""
    usual, shape = (plans.get(f"original_median_{k}_after_transp") for k in ("spacing", "shape"))
    grid = volume.grid
    if not (usual and shape) or volume.unit_mm != 1:  # plans may be in the header's own unit
        return None
    covered, usually = np.multiply(grid.shape, grid.spacing_mm), np.multiply(usual, shape)[::-1]
    ratios = np.sort(covered) / np.sort(usually)
    finer = np.cbrt(math.prod(usual) / math.prod(grid.spacing_mm))
    is_wrong = (finer > 2 and ratios.max() < 1 / 6) or (finer < 1 / 2 and ratios.min() > 6)
    # Programs write 1 mm, and often an origin of 0, where they are given no header.
    if grid.spacing_mm == (1, 1, 1) and not np.allclose(usual, 1, rtol=0.25):
        is_coarse, is_fine = max(usual) > 1.25, min(usual) < 0.75
        is_wrong |= (is_coarse and ratios.prod() < 1 / 8) or (is_fine and ratios.min() > 2)
        if not grid.affine[:3, 3].any():
            is_matrix = any(grid.shape.count(edge) >= 2 for edge in _SCANNER_MATRICES)
            is_wrong |= is_matrix or (is_coarse and ratios.min() < 1 / 2)
    if not is_wrong:
        return None
    return (
        f"has voxels of {_by(grid.spacing_mm)} mm, so it covers {_by(covered)} mm. The model's "
        f"training scans cover about {_by(usually)} mm. It seems to have lost its spacing. Copy "
        "the original scan's header to it."
    )


def _by(sizes: Any) -> str:
    return " × ".join(f"{size:.4g}" for size in sizes)
