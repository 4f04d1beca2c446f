"""Faults to plant in the fast code. Run as a script, this is the check's child with one planted."""

import ctypes
import math
import sys
import time

import pytest
import torch

from nnunet_organbench.augmentation.spatial import Cut
from nnunet_organbench.checking import child, timing
from nnunet_organbench.kernels import backend, norm, norm_cpu, norm_triton
from nnunet_organbench.training import steps


def _after(patch, owner, name, change):
    original = getattr(owner, name)
    patch.setattr(owner, name, lambda *arguments: change(original(*arguments)))


def wrong_forward(patch):
    _after(patch, norm_triton, "forward", lambda y: 1.02 * y)


def wrong_gradient(patch):
    """Of one norm's bias: the last in the network, which is the first in a backward pass."""
    armed = []
    _after(patch, norm_triton, "forward", lambda y: armed.append(True) or y)

    def spoil(gradients):
        gradients[0][0] *= 0.5 if armed else 1
        return gradients

    _after(patch, norm_triton, "backward", spoil)
    _after(patch, norm, "_backward", lambda result: armed.clear() or result)


def unwritten_memory(patch):
    _after(patch, norm_triton, "forward", lambda y: y + 0 * torch.empty_like(y))


def race(patch):
    _after(patch, norm_triton, "forward", lambda y: y + 1e-6 * torch.rand_like(y))


def wrong_augmentation(patch):
    _after(patch, Cut, "__call__", lambda pair: (pair[0], pair[1].roll(1, -1)))


def wrong_step(patch):
    patch.setattr(steps, "LARGEST_GRADIENT_NORM", 13)


def slow_kernel(patch):
    def spin(y):
        until = time.thread_time() + 0.05
        while time.thread_time() < until:
            pass
        return y

    _after(patch, norm_cpu, "forward", spin)


def crash(patch):
    patch.setattr(norm_cpu, "forward", lambda *_: ctypes.string_at(0))


def hang(patch):
    def spin(*_):
        timing.watchdog._patience_s = 0.2  # in place of minutes
        timing.watchdog._longest_s = 0
        timing.watchdog.wind(0)
        ctypes.PyDLL(None).sleep(600)  # with the GIL held

    patch.setattr(norm_cpu, "forward", spin)


def missing_compiler(patch):
    """Triton's own builder runs, as it does before a first launch, and finds no compiler."""
    from triton.runtime.build import compile_module_from_src

    patch.setattr(backend, "INTERPRETING", True)
    patch.delenv("CC", raising=False)
    patch.setenv("PATH", "")
    patch.setattr(norm_triton, "moments", lambda _: compile_module_from_src("/* new */", "planted"))


def nothing(patch):
    pass


def accept_any_speed(patch):
    patch.setattr(timing, "SLOWEST", math.inf)


if __name__ == "__main__":
    patch = pytest.MonkeyPatch()
    accept_any_speed(patch)
    globals()[sys.argv.pop(1)](patch)
    child.main()
