"""nnU-Net's own sliding window, for where ours is turned off."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from torch import Tensor

from nnunet_organbench.errors import InputError
from nnunet_organbench.inference.devices import free_bytes
from nnunet_organbench.inference.model import TrainedModel
from nnunet_organbench.inference.window import NOT_FINITE


class StockWindow:
    """Serves as `SlidingWindow` does. It holds the logits of the whole volume, in float16."""

    def __init__(
        self, model: TrainedModel, device: torch.device, *, step: float, sum_on_device: bool
    ) -> None:
        self.device, self._sum_on_device = device, sum_on_device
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
            yield self._sized_for(image).predict_logits_from_preprocessed_data(
                torch.from_numpy(image)
            )
        except RuntimeError as error:
            if "Encountered inf" in str(error):
                raise InputError(NOT_FINITE) from error
            raise
        advance(1)

    def logits_on_device(self, image: np.ndarray) -> Tensor:
        """Return the logits of the network as it is, without their copy to RAM."""
        return self._sized_for(image).predict_sliding_window_return_logits(torch.from_numpy(image))

    def _sized_for(self, image: np.ndarray) -> nnUNetPredictor:
        """Add up in RAM from the start if nnU-Net would run out of memory, and begin again, later.

        Its closing search for infinities takes 3 bytes for each logit, beside the logit's own 2.
        """
        logits = image[0].size * self._predictor.label_manager.num_segmentation_heads
        needed = 5 * logits + image.nbytes
        fits = self.device.type == "cuda" and needed <= 0.8 * free_bytes(self.device)
        self._predictor.perform_everything_on_device = self._sum_on_device and fits
        return self._predictor
