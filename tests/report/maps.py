"""Label maps in memory, for the overlays."""

import numpy as np
from scipy.ndimage import find_objects


class Maps:
    """By default the organ is at the patient's right and front, and predicted at the back left."""

    shape, spacing_mm, files = (60, 60, 40), (2, 2, 5), ()

    def __init__(self, predicted=None):
        self.reference = np.zeros(self.shape, bool)
        self.reference[40:50, 40:50, 2:8] = True
        self.predicted = (
            self.reference[::-1, ::-1] if predicted is None else predicted(self.reference.copy())
        )

    def crops(self, model):
        mask = self.predicted if model else self.reference
        (box,) = find_objects(mask.view("u1"))
        return lambda _: (box, mask[box])

    def image_parts(self, _):
        return None
