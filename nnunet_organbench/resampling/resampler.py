"""The resampling functions that plans name, as taps along each axis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from inspect import signature
from typing import Any, Literal

import numpy as np
from nnunetv2.preprocessing.resampling.default_resampling import (
    determine_do_sep_z_and_axis,
    resample_data_or_seg_to_shape,
)
from nnunetv2.preprocessing.resampling.resample_torch import resample_torch_fornnunet

from nnunet_organbench.resampling.labels import resize_labels
from nnunet_organbench.resampling.taps import Taps, nearest_taps, spline_taps

Role = Literal["data", "seg", "probabilities"]
_STOCK = {f.__name__: f for f in (resample_data_or_seg_to_shape, resample_torch_fornnunet)}


@dataclass(frozen=True)
class Resampler:
    """One of nnU-Net's two resampling functions, with the arguments that the plans give it.

    Across thick slices both take the nearest slice, and interpolate only within it.
    """

    order: int
    is_seg: bool
    by_torch: bool
    force_separate_z: bool | None
    anisotropy_threshold: float

    def __call__(
        self,
        data: np.ndarray,
        new_shape: Sequence[int],
        current_spacing: Sequence[float],
        new_spacing: Sequence[float],
    ) -> np.ndarray:
        """Resample an array `(C, Z, Y, X)`, as the stock function would."""
        shape = data.shape[1:]
        if shape == tuple(new_shape):
            return data
        taps = self.taps(shape, new_shape, current_spacing, new_spacing)
        if self.is_seg:
            nearest = list(map(nearest_taps, shape, new_shape))
            channels = [resize_labels(channel, taps, nearest) for channel in data]
        else:
            thick = self._thick_axis(current_spacing, new_spacing)
            channels = [_clip(resize(channel, taps), channel, taps, thick) for channel in data]
        return np.stack(channels) if len(channels) > 1 else channels[0][None]

    def taps(
        self,
        shape: Sequence[int],
        new_shape: Sequence[int],
        current_spacing: Sequence[float],
        new_spacing: Sequence[float],
    ) -> list[Taps]:
        """Return the taps of the three axes."""
        thick = self._thick_axis(current_spacing, new_spacing)
        return [
            nearest_taps(int(old), int(new), by_torch=self.by_torch)
            if axis == thick or self.order == 0
            else spline_taps(int(old), int(new), self.order)
            for axis, (old, new) in enumerate(zip(shape, new_shape, strict=True))
        ]

    def _thick_axis(self, *spacings: Sequence[float]) -> int | None:
        rule = self.force_separate_z, *spacings, self.anisotropy_threshold
        return determine_do_sep_z_and_axis(*rule)[1]


def planned_resampler(configuration: Mapping[str, Any], role: Role) -> Resampler | None:
    """Return the twin of the function that a configuration names, or None if there is none."""
    stock = _STOCK.get(configuration[f"resampling_fn_{role}"])
    if stock is None:
        return None
    given = {name: parameter.default for name, parameter in signature(stock).parameters.items()}
    given |= configuration[f"resampling_fn_{role}_kwargs"]
    by_torch, order = stock is resample_torch_fornnunet, given.get("order", 1)
    if by_torch:
        modes = given["mode"], given["aniso_axis_mode"]
        covered = modes == ("linear", "nearest-exact") and not given["is_seg"]
    else:
        covered = given["order_z"] == 0 and order in ((0, 1) if given["is_seg"] else (0, 1, 3))
    rule = given["force_separate_z"], given["separate_z_anisotropy_threshold"]
    return Resampler(order, given["is_seg"], by_torch, *rule) if covered else None


def resize(array: np.ndarray, taps: Sequence[Taps]) -> np.ndarray:
    """Resize the first three axes. Those that shrink go first, which leaves the least to do."""
    for axis in sorted(range(3), key=lambda axis: len(taps[axis].first) / array.shape[axis]):
        array = taps[axis].apply(array, axis)
    return array


def _clip(
    resized: np.ndarray, source: np.ndarray, taps: Sequence[Taps], thick: int | None
) -> np.ndarray:
    """Cut a spline's overshoot to the range of the volume, or of each thick slice."""
    within = tuple(axis for axis in range(3) if axis != thick)
    bounds = [extreme(source, within, keepdims=True) for extreme in (np.min, np.max)]
    if thick is not None:
        bounds = [taps[thick].apply(bound, thick) for bound in bounds]
    return resized.clip(*bounds, out=resized)
