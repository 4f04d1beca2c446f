"""Testing Triton kernels, with or without a GPU.

Import Triton modules lazily, where a kernel is first used, and choose them with `uses_triton`.

- **Values.** Take the `device` fixture and put the tensors on it. It is CUDA if
  there is a GPU, and otherwise the CPU under `interpreted()`, for that test only. The interpreter
  costs about 0.1 ms an operation whatever the block's size, so keep grids and loops short.
- **Accuracy.** `assert_as_accurate(ours, stock, exact)`.
- **Compilation.** `compile_launches(lambda: op(torch.empty(...)), capability)` builds a cubin for
  each launch and runs nothing. CPU tensors from `torch.empty` take no memory until touched, so use
  the published sizes; for a backward pass, call its operator directly. `assert_fits` checks them.
"""

import re
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

pytest.importorskip("triton", "3.6")  # What follows uses its private names.
import triton
import triton.language as tl
from torch.utils._pytree import tree_leaves
from triton.backends.compiler import GPUTarget
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

from nnunet_organbench.kernels import backend

CAPABILITIES = (80, 90)  # A100 and H100
SHARED_BYTES = 99 * 1024  # For one block, on the smallest cards since the A100.
SPILLED_BYTES = 32  # A kernel that fills the registers spills a few, by the compiler's version.


@contextmanager
def _triton_on_the_cpu():
    """Make `uses_triton` true. `triton.jit` must not see why, or its choice would outlive us."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend, "INTERPRETING", True)
        patch.setitem(vars(triton.knobs.runtime), "interpret", False)
        yield patch


@contextmanager
def interpreted():
    """Run kernels in Triton's interpreter, and fail any access outside a launch's tensors."""
    twin = cache(interpreter.InterpretedFunction)
    builder = interpreter.interpreter_builder
    convert, patch_tensor = interpreter._convert_float, interpreter._patch_lang_tensor
    spans = []

    def run(kernel, *args, **kwargs):
        tensors = filter(torch.is_tensor, tree_leaves((args, kwargs)))
        storages = (tensor.untyped_storage() for tensor in tensors)
        spans[:] = [(each.data_ptr(), each.data_ptr() + each.nbytes()) for each in storages]
        language = interpreter._patch_lang(tl.sum.fn)  # What Triton's own jit functions call.
        try:
            with np.errstate(all="ignore"):
                return twin(kernel.fn).run(*args, **kwargs)
        finally:
            language.restore()

    def checked(access, mask_at):
        def check(pointers, *args):
            used = pointers.data[np.broadcast_to(args[mask_at].data, pointers.data.shape) != 0]
            if used.size:
                low, high = used.min(), used.max()
                assert any(start <= low and high < end for start, end in spans), "out of bounds"
            return access(pointers, *args)

        return check

    def round_as_a_gpu(values, source, target, mode):  # The interpreter truncates to bfloat16.
        if (source, target) != (tl.float32, tl.bfloat16):
            return convert(values, source, target, mode)
        return torch.tensor(values).bfloat16().view(torch.uint16).numpy()

    def allow_ranges(tensor, scope):  # Triton 3.6's own `__index__` fails from NumPy 2.4 on.
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())

    def call(function, *args, **kwargs):
        return twin(function.fn).rewrite()(*args, **kwargs)

    def bind(function, tensor, _owner):  # For `x.sum()` and its like.
        return function if tensor is None else partial(function, tensor)

    with _triton_on_the_cpu() as patch:
        patch.setattr(JITFunction, "run", run)
        patch.setattr(JITFunction, "__call__", call)
        patch.setattr(JITFunction, "__get__", bind, raising=False)
        patch.setattr(interpreter, "_convert_float", round_as_a_gpu)
        patch.setattr(interpreter, "_patch_lang_tensor", allow_ranges)
        patch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))  # slow
        patch.setattr(builder, "create_masked_load", checked(builder.create_masked_load, 0))
        patch.setattr(builder, "create_masked_store", checked(builder.create_masked_store, 1))
        yield


@dataclass(frozen=True)
class Launch:
    """A compiled kernel with its grid. Registers and spills are for one thread."""

    name: str
    grid: tuple[int, ...]
    warps: int
    registers: int
    spilled_bytes: int
    shared_bytes: int
    cubin: str

    @property
    def sass(self):
        return _cuobjdump("-sass", self.cubin)


def _cuobjdump(*arguments):
    return subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, *arguments], text=True)


def compile_launches(launching_code, capability):
    """Compile, for a GPU of this compute capability, each kernel that the code would launch."""
    launches = []
    run = JITFunction.run

    def compile_only(kernel, *args, grid, warmup, **kwargs):
        built = run(kernel, *args, grid=grid, warmup=True, **kwargs)
        cubin = built.metadata_group[f"{built.name}.cubin"]
        usage = re.search(r"REG:(\d+) STACK:(\d+)", _cuobjdump("-res-usage", cubin))
        if callable(grid):
            grid = grid(dict(zip(kernel.arg_names, args, strict=False)) | kwargs)
        warps, shared = built.metadata.num_warps, built.metadata.shared
        launches.append(Launch(built.name, grid, warps, *map(int, usage.groups()), shared, cubin))

    driver = SimpleNamespace(
        get_current_device=lambda: f"sm_{capability}",  # Keys each kernel's cache.
        get_current_stream=lambda device: None,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    with _triton_on_the_cpu() as patch:
        patch.setattr(triton.runtime.driver, "_active", driver)
        patch.setattr(JITFunction, "run", compile_only)
        launching_code()
    return launches


def assert_fits(launches):
    """Something was launched, within CUDA's limits and with next to nothing spilled."""
    assert launches
    for launch in launches:
        assert launch.spilled_bytes <= SPILLED_BYTES, launch
        assert launch.shared_bytes <= SHARED_BYTES, launch
        assert launch.grid[0] < 2**31 and all(size < 2**16 for size in launch.grid[1:]), launch


def assert_as_accurate(ours, stock, exact):
    """Our error against float64 is at most twice stock's. Each is a tensor or a list of them.

    Errors are root mean squares. Stock's counts as at least half an epsilon of the result, since on
    a few values it can be exact by luck.
    """
    leaves = (tree_leaves(results) for results in (ours, stock, exact))
    for index, (mine, theirs, true) in enumerate(zip(*leaves, strict=True)):
        assert (mine.shape, mine.dtype, true.dtype) == (true.shape, theirs.dtype, torch.float64)
        error, allowed = ((each.cpu() - true.cpu()).norm().item() for each in (mine, theirs))
        allowed = max(allowed, torch.finfo(mine.dtype).eps / 2 * true.norm().item())
        assert error <= 2 * allowed, f"result {index}: error {error:.3g}, stock's {allowed:.3g}"
