"""Telling a wrong result from rounding."""

import math
import statistics
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

Results = Mapping[str, Tensor]
GRADIENT = "the gradient of "
# Relative errors that always pass. An activation that rounds to the other side of zero moves a
# gradient by much more than rounding does.
_FLOOR, _GRADIENT_FLOOR = 1e-4, 2e-2


def distance(result: Tensor, exact: Tensor) -> float:
    """Return the root of the summed squared differences, or infinity if that is no number."""
    if result.shape != exact.shape:
        return math.inf
    return float(_norm(result.float() - exact.float()).nan_to_num(math.inf, math.inf))


def relative_error(result: Tensor, exact: Tensor) -> float:
    return distance(result, exact) / (float(_norm(exact.float())) or 1)


def _norm(values: Tensor) -> Tensor:
    return values.square().sum().sqrt()  # `norm` loses digits on millions of values


def judge(ours: Results, stock: Results, exact: Results) -> tuple[str | None, float]:
    """Return the fault, if any, and our largest relative error in an output.

    Our error may be about twice stock's, in each result by itself: one norm over all gradients
    would hide a wrong one. A gradient that should be zero is measured by the size of the others.
    """
    if missing := sorted(exact.keys() - ours.keys()):
        return f"{missing[0]} is missing", math.inf
    gradients = [name for name in exact if name.startswith(GRADIENT)]
    sizes = {name: float(_norm(value.float())) or 1e-30 for name, value in exact.items()}
    roots = {name: math.sqrt(value.numel()) for name, value in exact.items()}
    usual = statistics.median([sizes[name] / roots[name] for name in gradients] or [0])
    sizes |= {name: max(sizes[name], 0.05 * usual * roots[name]) for name in gradients}
    mine, theirs = ({n: distance(x[n], exact[n]) / sizes[n] for n in exact} for x in (ours, stock))
    typical = statistics.median([theirs[name] for name in gradients] or [0])
    excess = {}
    for name in exact:
        least, floor = (typical, _GRADIENT_FLOOR) if name.startswith(GRADIENT) else (0, _FLOOR)
        luck = 1 + 8 / roots[name]  # On few values, stock's error can be small by chance.
        allowed = 2 * luck * max(theirs[name], least) + floor
        excess[name] = mine[name] / allowed if math.isfinite(allowed) else 0
    worst = max(excess, key=excess.__getitem__)
    if excess[worst] > 1:
        fault = f"{worst} is off by {mine[worst]:.0e}, where stock's is off by {theirs[worst]:.0e}"
        return fault, mine[worst]
    return None, max(error for name, error in mine.items() if name.startswith("output"))


def is_out_of_memory(error: BaseException) -> bool:
    words = ("out of memory", "can't allocate memory", "_alloc_failed", "not enough memory")
    return isinstance(error, MemoryError) or any(each in str(error).lower() for each in words)


class Scrutiny(TorchDispatchMode):
    """Fills new memory with NaN, and runs each of our kernels twice, which must give the same.

    A kernel that reads what nobody wrote, or whose threads race, is otherwise right by luck.
    """

    _ALLOCATING = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.namespace != "organbench":
            result = func(*args, **kwargs or {})
            if func.overloadpacket.__name__ in self._ALLOCATING and result.is_floating_point():
                result.fill_(math.nan)
            return result
        with _filling_new_memory():  # A mode does not see what an operator does inside.
            first, second = (func(*args, **kwargs or {}) for _ in range(2))
        for one, other in zip(tree_leaves(first), tree_leaves(second), strict=True):
            if not ((one == other) | one.isnan()).all():
                raise RuntimeError(f"{func} gave two different results for one input")
        return first


@contextmanager
def _filling_new_memory() -> Iterator[None]:
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("warn")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(before)
