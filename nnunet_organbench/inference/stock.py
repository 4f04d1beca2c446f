"""nnU-Net's own sliding window, for where ours is turned off."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from itertools import product

import numpy as np
import torch
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from torch import Tensor

from nnunet_organbench.errors import InputError
from nnunet_organbench.inference.devices import free_bytes
from nnunet_organbench.inference.model import TrainedModel
from nnunet_organbench.inference.window import NOT_FINITE, Watch, mirrorings


class _Predictor(nnUNetPredictor):
    """nnU-Net's predictor, which tells its `watches` of each forward pass."""

    watches: Sequence[Watch] = ()
    # The number of the fold that runs, and the image's shape without padding.
    fold = -1
    shape: Sequence[int] = ()

    def predict_sliding_window_return_logits(self, input_image: Tensor) -> Tensor:
        self.fold, self.shape = self.fold + 1, tuple(input_image.shape[1:])
        return super().predict_sliding_window_return_logits(input_image)

    def _internal_predict_sliding_window_return_logits(
        self, data: Tensor, slicers: Sequence[Sequence[slice]], do_on_device: bool = True
    ) -> Tensor:
        padding = np.subtract(data.shape[1:], self.shape) // 2
        corners = [([part.start for part in place[1:]] - padding).tolist() for place in slicers]
        views = product(corners, mirrorings(self.allowed_mirroring_axes or ()))

        def tell(_: object, __: object, logits: Tensor) -> None:
            corner, axes = next(views)
            for watch in self.watches:
                watch(self.fold, corner, axes, logits[0])

        with self.network.register_forward_hook(tell) if self.watches else nullcontext():
            return super()._internal_predict_sliding_window_return_logits(
                data, slicers, do_on_device
            )


class StockWindow:
    """Serves as `SlidingWindow` does. It holds the logits of the whole volume, in float16."""

    def __init__(
        self, model: TrainedModel, device: torch.device, *, step: float, sum_on_device: bool
    ) -> None:
        self.device, self._sum_on_device = device, sum_on_device
        self._predictor = _Predictor(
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

    def slabs(
        self, image: np.ndarray, advance: Callable[[float], object], watches: Sequence[Watch] = ()
    ) -> Iterator[Tensor]:
        """Yield the logits of an image `(C, Z, Y, X)` as one slab `(classes, Z, Y, X)`, in RAM."""
        self._predictor.watches, self._predictor.fold = watches, -1
        try:
            yield self._sized_for(image).predict_logits_from_preprocessed_data(
                torch.from_numpy(image)
            )
        except RuntimeError as error:
            if "Encountered inf" in str(error):
                raise InputError(NOT_FINITE) from error
            raise
        finally:
            self._predictor.watches = ()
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
