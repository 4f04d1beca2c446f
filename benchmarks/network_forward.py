"""Time one patch through each architecture at full width, on the fast engine and on the stock one.

The stock engine runs the libraries' own layers. Both sides share one set of random weights, and
the patch is noise. A GPU takes the published patches under float16 autocast, as nnU-Net's predictor
does, and the CPU 64³ in float32. With --backward the pass includes the weights' gradients.
"""

import argparse
import statistics
import time
from typing import NamedTuple

import torch
from nnunetv2.experiment_planning.experiment_planners.network_topology import (
    get_pool_and_conv_props,
)
from torch import Tensor, nn
from torch.utils.benchmark import Timer

from nnunet_organbench.engine import ENGINE
from nnunet_organbench.networks.base import Geometry
from nnunet_organbench.networks.table import ARCHITECTURES
from nnunet_organbench.processes import environment

PUBLISHED = {
    "3d_fullres": ((2.0, 0.685, 0.685), (64, 192, 192)),
    "3d_fullres_iso": ((1.0, 1.0, 1.0), (128, 128, 128)),
}


class Pass(NamedTuple):
    """One engine's logits, first and median seconds, and peak GPU memory."""

    logits: Tensor
    first_s: float
    seconds: float
    peak_gb: float

    def __str__(self) -> str:
        memory = f", {self.peak_gb:.1f} GB" if self.peak_gb else ""
        return f"{1e3 * self.seconds:.1f} ms (first call {self.first_s:.1f} s{memory})"


def measure(network: nn.Module, image: Tensor, engine: str, args: argparse.Namespace) -> Pass:
    """Run the network on one engine."""

    def work() -> Tensor:
        torch.manual_seed(0)  # for drop path
        network.zero_grad()
        with torch.set_grad_enabled(args.backward), torch.autocast("cuda", enabled=image.is_cuda):
            logits = network(image)
        if args.backward:
            logits.sum().backward()
        return logits.detach()

    with environment({ENGINE: engine}):
        start = time.perf_counter()
        logits = work().cpu().float()
        first_s = time.perf_counter() - start
        if image.is_cuda:
            torch.cuda.reset_peak_memory_stats()
        timer = Timer("work()", globals={"work": work}, num_threads=torch.get_num_threads())
        seconds = timer.blocked_autorange(min_run_time=args.seconds).median
    return Pass(logits, first_s, seconds, torch.cuda.max_memory_allocated() / 1e9 * image.is_cuda)


def compare(key: str, args: argparse.Namespace) -> float:
    """Print and return how many times as long the stock engine takes."""
    architecture = ARCHITECTURES[key]
    spacing, patch = PUBLISHED[architecture.configuration]
    patch = tuple(args.patch or (patch if args.device == "cuda" else (64, 64, 64)))
    _, strides, kernels, _, _ = get_pool_and_conv_props(spacing, patch, 4, 999999)
    network = architecture.build(Geometry(1, 16, patch, strides, kernels), architecture.options())
    network.to(args.device).train(args.backward).deep_supervision = False
    image = torch.randn(args.batch, 1, *patch, device=args.device)

    stock, fast = (measure(network, image, engine, args) for engine in ("stock", "fast"))

    difference = (fast.logits - stock.logits).norm() / stock.logits.norm()
    if not difference < 0.02:
        raise SystemExit(f"{key}: the engines' logits differ by {difference:.1%}")
    ratio = stock.seconds / fast.seconds
    print(f"{key}: stock {stock}, fast {fast}, {ratio:.2f}×; logits differ by {difference:.0e}")
    return ratio


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=list(ARCHITECTURES))
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--patch", type=int, nargs=3)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--backward", action="store_true")
    parser.add_argument("--seconds", type=float, default=2, help="the least to time each side for")
    args = parser.parse_args()
    torch.backends.cudnn.benchmark = True  # as nnU-Net sets it
    ratios = [compare(key, args) for key in args.networks]
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}×, least {min(ratios):.2f}×")


if __name__ == "__main__":
    main()
