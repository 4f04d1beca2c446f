"""Seeded masks with lesions that are found, split, merged, missed and false."""

import numpy as np
from scipy import ndimage

SPACINGS_MM = [(1.0, 1.0, 1.0), (0.75, 1.25, 2.5), (2.0, 0.5, 1.0)]


def lesion_masks(seed):
    """Return a reference, a prediction and their spacing. Lesions may touch the image's border."""
    rng = np.random.default_rng(seed)
    smooth = ndimage.gaussian_filter(rng.normal(size=(2, 70, 36, 24)), (0, 2, 2, 2), mode="wrap")
    fields = smooth[0], smooth[0] + 0.3 * smooth[1]
    share = (0.985, 0.96)[seed % 2]
    masks = [(each > np.quantile(each, share)) | (rng.random(each.shape) < 1e-4) for each in fields]
    return *masks, SPACINGS_MM[seed % 3]
