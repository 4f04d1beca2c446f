"""Label ids from the numbers that arrays and files hold."""

from pathlib import Path

import numpy as np

from nnunet_organbench.errors import InputError


def label_ids(values: np.ndarray, source: str | Path, *, slope: float = 1.0) -> np.ndarray:
    """Return `values` in the smallest unsigned type, or raise `InputError` if they are not ids.

    Args:
        slope: The file's scale factor. nibabel stores floats in an integer file by scaling them
            to the type's range, which moves each id by up to half of it.
    """
    ids = values
    if values.dtype.kind == "f":
        ids = np.rint(values)
        with np.errstate(invalid="ignore"):
            whole = np.abs(values - ids) <= 1e-3 + (abs(slope) / 2 if abs(slope) < 0.5 else 0)
        if not whole.all():
            raise InputError(
                f"{source} holds values such as {values[~whole][0]:.4g}, as probabilities and "
                "interpolated labels do. Save whole label ids (the argmax), and resample them "
                "by nearest neighbour."
            )
    lowest, highest = int(ids.min(initial=0)), int(ids.max(initial=0))
    if lowest < 0 or highest >= 2**32:
        raise InputError(
            f"{source} holds the value {lowest or highest}, which is no label id. Check that it "
            "is a label map and not an image."
        )
    return ids.astype(np.min_scalar_type(highest), copy=False)
