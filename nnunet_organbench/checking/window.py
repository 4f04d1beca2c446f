"""The trial of our sliding window, with its resampling on the device, against nnU-Net's."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from nnunet_organbench.checking.judging import relative_error
from nnunet_organbench.checking.specimens import build, phantom
from nnunet_organbench.checking.timing import race
from nnunet_organbench.engine.parts import STOCK, Engine
from nnunet_organbench.engine.trials import Trial, Verdict
from nnunet_organbench.inference.cases import Window, open_window
from nnunet_organbench.inference.export import Case, Export
from nnunet_organbench.inference.model import untrained_model

_ERROR = 5e-3  # nnU-Net adds up in float16
# With next to no network only the windows' own small cost is timed, and ours saves much memory.
_SLOWEST = 1.5
_LONGEST_EDGE = 96  # None of this code is compiled for a size, and a CPU would take long.


def try_window(trial: Trial) -> Verdict:
    """Predict two rows of two patches with four mirrorings, and resample them to another grid."""
    job, device = trial.job, torch.device(trial.job.device)
    patch = [min(edge, _LONGEST_EDGE) for edge in job.patch]
    model = untrained_model(build(job), patch, job.classes, mirror_axes=(0, 2))
    shape = [patch[0] * 4 // 3, patch[1] - 1, patch[2] * 5 // 4]
    new_shape = [shape[0] * 3 // 4, shape[1] * 5 // 4, shape[2] + 1]
    properties = {
        "spacing": [old / new for old, new in zip(shape, new_shape, strict=True)],
        "shape_before_cropping": new_shape,
        "shape_after_cropping_and_before_resampling": new_shape,
        "bbox_used_for_cropping": [[0, edge] for edge in new_shape],
    }
    image = phantom(1, job.channels, shape, job.classes)[0][0].numpy()

    nowhere: Any = None  # Nothing is written.

    def probabilities(window: Window) -> Tensor:
        export = Export(Case(image, properties, nowhere), model, probabilities=True)
        export.fill(window.slabs(image, lambda _: None), lambda step: step())
        # Near the corners, nnU-Net's weights are too small for float16.
        inside = (slice(edge // 5, edge - edge // 5) for edge in new_shape)
        return torch.from_numpy(export.probabilities)[:, *inside]

    ours, stock = (
        partial(probabilities, open_window(model, device, engine))
        for engine in (Engine(trial.on), STOCK)
    )
    error = relative_error(ours(), stock())
    if error > _ERROR:
        return Verdict("its probabilities are not nnU-Net's", {"error": error})
    return race(ours, stock, job.device, error, _SLOWEST)
