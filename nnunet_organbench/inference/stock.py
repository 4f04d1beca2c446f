"""nnU-Net's own sliding window, for the devices on which ours is not the default."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from torch import Tensor

from nnunet_organbench.errors import InputError
from nnunet_organbench.inference.model import TrainedModel
from nnunet_organbench.inference.window import NOT_FINITE


class StockWindow:
    """Serves as `SlidingWindow` does. It holds the logits of the whole volume, in float16."""

    def __init__(
        self, model: TrainedModel, device: torch.device, *, step: float, sum_on_device: bool
    ) -> None:
        self.device = device
        self._predictor = nnUNetPredictor(
            step, perform_everything_on_device=sum_on_device, device=device, allow_tqdm=False
        )
        self._predictor.manual_initialization(
            model.network,
            model.plans,
            model.configuration,
            [*model.weights.values()],
            model.dataset_json,
            trainer_name=None,
            inference_allowed_mirroring_axes=model.mirror_axes or None,
        )

    def slabs(self, image: np.ndarray, advance: Callable[[float], object]) -> Iterator[Tensor]:
        """Yield the logits of an image `(C, Z, Y, X)` as one slab `(classes, Z, Y, X)`, in RAM."""
        try:
            yield self._predictor.predict_logits_from_preprocessed_data(torch.from_numpy(image))
        except RuntimeError as error:
            if "Encountered inf" in str(error):
                raise InputError(NOT_FINITE) from error
            raise
        advance(1)
