"""Numba loops over float32 and bfloat16 tensors, on as many threads as torch has."""

import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from numba.extending import overload
from torch import Tensor

from nnunet_organbench.compiled import kernel

_ONE_AT_A_TIME = threading.Lock()  # Without OpenMP, Numba's own threads take one caller only.
inlined = numba.njit(inline="always", error_model="numpy")


def threaded(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a function with a `prange` loop. It is called with tensors and sees arrays."""
    compiled = kernel(function, parallel=True, fastmath={"contract"})

    def run(*arguments: Any) -> None:
        threads = torch.get_num_threads()
        with _ONE_AT_A_TIME:
            numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore
            compiled(*(_array(each) if isinstance(each, Tensor) else each for each in arguments))
        if torch.get_num_threads() != threads:  # Numba's first start resets OpenMP's count.
            torch.set_num_threads(threads)

    return run


def _array(tensor: Tensor) -> np.ndarray:
    """NumPy has no bfloat16, so a loop gets its bits, and reads and writes them as below."""
    tensor = tensor.detach()
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def read(values: np.ndarray, at: int) -> Any:
    """In a loop, return `values[at]` as float32."""
    raise NotImplementedError


def write(values: np.ndarray, at: int, value: Any) -> None:
    """In a loop, set `values[at]` to the number that is nearest to a float32."""
    raise NotImplementedError


@overload(read)
def _read(values: Any, at: Any) -> Any:
    def as_it_is(values: Any, at: Any) -> Any:
        return values[at]

    def widened(values: Any, at: Any) -> Any:
        return np.uint32(np.uint32(values[at]) << 16).view(np.float32)

    return widened if values.dtype == numba.uint16 else as_it_is


@overload(write)
def _write(values: Any, at: Any, value: Any) -> Any:
    def as_it_is(values: Any, at: Any, value: Any) -> Any:
        values[at] = value

    def rounded(values: Any, at: Any, value: Any) -> Any:
        bits = np.float32(value).view(np.uint32)
        values[at] = np.uint32(bits + np.uint32(0x7FFF) + ((bits >> 16) & np.uint32(1))) >> 16

    return rounded if values.dtype == numba.uint16 else as_it_is


@inlined
def exp(x: Any) -> Any:
    """`exp` of a float32, within two units in the last place, in a form that uses vectors.

    Arguments beyond ±87 count as ±87.
    """
    f = np.float32
    x = f(-87) if x < f(-87) else f(87) if x > f(87) else x
    twos = np.floor(x * f(1.442695041) + f(0.5))
    r = f(x - twos * f(0.693359375)) + twos * f(2.12194440e-4)  # ln 2, in two parts
    series = f(1 / 24) + r * (f(1 / 120) + r * (f(1 / 720) + r * f(1 / 5040)))
    series = f(1) + r * (f(1) + r * (f(1 / 2) + r * (f(1 / 6) + r * series)))
    return series * np.int32((np.int32(twos) + np.int32(127)) << 23).view(np.float32)
