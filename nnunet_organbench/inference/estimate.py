"""How long a prediction will take on the CPU, from its first forward passes."""

import math
import time
from collections.abc import Callable, Iterable

import numpy as np
from nnunetv2.inference.sliding_window_prediction import compute_steps_for_sliding_window

from nnunet_organbench.inference.model import TrainedModel
from nnunet_organbench.io.grids import Grid
from nnunet_organbench.progress import time_left

_TIMED_S = 3
_TIMED_PASSES = 4


def forward_passes(model: TrainedModel, grids: Iterable[Grid], step: float) -> int:
    """Count the patches of all folds and mirrorings. nnU-Net's crop may leave fewer."""
    patch, patches = model.configuration.patch_size, 0
    for grid in grids:
        lengths = np.multiply(grid.shape, grid.spacing_mm)[model.axes_of(grid)]
        shape = lengths / model.configuration.spacing
        shape = np.maximum(shape.round(), patch).astype(int)
        patches += math.prod(map(len, compute_steps_for_sliding_window(shape, patch, step)))
    return patches * len(model.weights) * 2 ** len(model.mirror_axes)


class Estimate:
    """Times a model's first passes, and then says once how long the rest will take."""

    def __init__(self, name: str, passes: int) -> None:
        self._name, self._passes = name, passes
        self._done, self._timed, self._seconds, self._is_said = 0, 0, 0.0, False

    def watch(self) -> Callable[..., None]:
        """Return what to call after each pass over one scan. Its first only starts the clock."""
        last = None

        def passed(*_: object) -> None:
            nonlocal last
            now, self._done = time.perf_counter(), self._done + 1
            if last is not None:
                self._timed, self._seconds = self._timed + 1, self._seconds + now - last
            last = now
            is_timed = self._seconds >= _TIMED_S and self._timed >= _TIMED_PASSES
            if not self._is_said and (is_timed or 2 * self._done >= self._passes):
                self._is_said = True
                left = self._seconds / max(1, self._timed) * (self._passes - self._done)
                words = f"about {time_left(left)}" if left >= 60 else "less than a minute left"
                print(f"Time for {self._name} on this CPU: {words}.", flush=True)

        return passed
