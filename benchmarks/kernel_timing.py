"""Comparing and timing implementations of one operator, forward and backward."""

import argparse
import os
import time
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.benchmark import Timer


class Side(NamedTuple):
    """An implementation, and the inputs to differentiate by. Their strides may suit it."""

    forward: Callable[[], Tensor]
    inputs: Sequence[Tensor]


def parse_arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--seconds", type=float, default=0.5, help="the least to time a pass for")
    return parser.parse_args()


def _peak_bytes(work: Callable[[], object], device: str) -> int:
    """The most that torch holds during `work`, beyond what it held before."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # The profiler would log each start and stop.
    with torch.profiler.profile(profile_memory=True) as profile:
        work()
    events = profile.profiler.kineto_results.events()
    changes = sorted((e.start_ns(), e.nbytes()) for e in events if e.name() == "[memory]")
    return max(accumulate(size for _, size in changes))


def _measure(
    side: Side, args: argparse.Namespace, expected: list[Tensor], tolerance: float
) -> tuple[list[float], str]:
    """Median seconds forward and backward, and the other figures as text.

    The first side fills `expected` with its output and gradients, and the others must match them.
    """
    start = time.perf_counter()
    y = side.forward()
    torch.manual_seed(0)
    dy = torch.empty_like(y).copy_(torch.randn(y.shape, device=y.device))
    results = [y.detach(), *torch.autograd.grad(y, side.inputs, dy)]
    torch.get_device_module(args.device).synchronize()
    first_s = time.perf_counter() - start
    expected[:] = expected or results
    pairs = ((a.double(), b.double()) for a, b in zip(results, expected, strict=True))
    difference = torch.stack([(a - b).norm() / b.norm() for a, b in pairs]).max()
    if not difference < tolerance:
        raise SystemExit(f"The results differ by {difference:.1e}.")

    def both() -> None:
        torch.autograd.grad(side.forward(), side.inputs, dy)

    timers = (
        Timer("work()", globals={"work": work}, num_threads=torch.get_num_threads())
        for work in (torch.no_grad()(side.forward), both)
    )
    forward, total = (timer.blocked_autorange(min_run_time=args.seconds).median for timer in timers)
    peak_mb = _peak_bytes(both, args.device) / 1e6
    notes = f"first call {first_s:.1f} s, peak {peak_mb:.0f} MB, differs by {difference:.0e}"
    return [forward, total - forward], notes


def compare(title: str, sides: dict[str, Side], args: argparse.Namespace, tolerance: float) -> None:
    """Print each side's times, and their ratios to the first side's."""
    print(title)
    expected: list[Tensor] = []
    ours: list[float] = []
    for name, side in sides.items():
        seconds, notes = _measure(side, args, expected, tolerance)
        ours = ours or seconds
        forward, backward = (
            f"{1e3 * theirs:8.2f} ms ({theirs / mine:5.2f}×)"
            for theirs, mine in zip(seconds, ours, strict=True)
        )
        print(f"  {name:22} forward {forward}, backward {backward}; {notes}", flush=True)
