"""Fetching results from the device without holding up the host, which has more work to queue."""

from typing import Any

import numpy as np
import torch
from torch import Tensor


class Fetched:
    """A tensor on its way to the host. Only reading it waits, and only for the work before it."""

    def __init__(self, tensor: Tensor) -> None:
        self._copy = tensor.to("cpu", non_blocking=True)
        # A blocking event lets the core sleep, or read data, where the default would spin.
        self._arrival = torch.cuda.Event(blocking=True) if tensor.is_cuda else None
        if self._arrival is not None:
            self._arrival.record()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self._arrival is not None:
            self._arrival.synchronize()
        return np.array(self._copy.numpy(), dtype)

    def __float__(self) -> float:
        return float(np.asarray(self))


def arrived(outputs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return an epoch's step outputs with an array in place of every `Fetched`."""
    return [
        {key: np.asarray(v) if isinstance(v, Fetched) else v for key, v in output.items()}
        for output in outputs
    ]
