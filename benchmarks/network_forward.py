"""Time one patch through each architecture at full width, on the fast engine and on the stock one.

The stock engine runs the libraries' own layers. Both sides share one set of random weights, and
the patch is noise. A GPU takes the published patches under float16 autocast, as nnU-Net's predictor
does, and the CPU 64³ in float32. With --backward the pass includes the weights' gradients.
"""

import argparse
import statistics
import time
from typing import NamedTuple

import numpy as np
import torch
from nnunetv2.experiment_planning.experiment_planners.network_topology import (
    get_pool_and_conv_props,
)
from torch import Tensor, nn

from nnunet_organbench.engine import CHOICES, ENGINE
from nnunet_organbench.networks.base import Geometry
from nnunet_organbench.networks.table import ARCHITECTURES
from nnunet_organbench.processes import environment

PUBLISHED = {
    "3d_fullres": ((2.0, 0.685, 0.685), (64, 192, 192)),
    "3d_fullres_iso": ((1.0, 1.0, 1.0), (128, 128, 128)),
}


class Pass(NamedTuple):
    """A pass's logits, its time, and its peak GPU memory."""

    logits: Tensor
    seconds: float
    peak_gb: float


def run(network: nn.Module, image: Tensor, engine: str, backward: bool) -> Pass:
    """Run the network once, on one engine."""
    torch.manual_seed(0)  # for drop path
    network.zero_grad()
    if image.is_cuda:
        torch.cuda.reset_peak_memory_stats()
    with environment({ENGINE: engine}):
        start = time.perf_counter()
        with torch.set_grad_enabled(backward), torch.autocast("cuda", enabled=image.is_cuda):
            logits = network(image)
        if backward:
            logits.sum().backward()
        torch.get_device_module(image.device).synchronize()
        seconds = time.perf_counter() - start
    peak_gb = torch.cuda.max_memory_allocated() / 1e9 if image.is_cuda else 0
    return Pass(logits.detach().cpu().float(), seconds, peak_gb)


def compare(key: str, args: argparse.Namespace) -> float:
    """Print and return how many times as long the stock engine takes."""
    architecture = ARCHITECTURES[key]
    spacing, patch = PUBLISHED[architecture.configuration]
    patch = tuple(args.patch or (patch if args.device == "cuda" else (64, 64, 64)))
    _, strides, kernels, _, _ = get_pool_and_conv_props(spacing, patch, 4, 999999)
    network = architecture.build(Geometry(1, 16, patch, strides, kernels), architecture.options())
    network.to(args.device).train(args.backward).deep_supervision = False
    image = torch.randn(args.batch, 1, *patch, device=args.device)

    first = {engine: run(network, image, engine, args.backward) for engine in CHOICES}
    difference = (first["fast"].logits - first["stock"].logits).norm() / first[
        "stock"
    ].logits.norm()
    if not difference < 0.02:
        raise SystemExit(f"{key}: the engines' logits differ by {difference:.1%}")

    later: dict[str, list[tuple[float, float]]] = {engine: [] for engine in CHOICES}
    for engine in CHOICES * args.repeats:  # in turn, so that a busy spell slows both
        later[engine].append(run(network, image, engine, args.backward)[1:])
    medians = {engine: np.median(passes, axis=0) for engine, passes in later.items()}
    ratio = medians["stock"][0] / medians["fast"][0]
    print(f"{key}: {ratio:.2f}×; logits differ by {difference:.0e}")
    for engine, (seconds, peak_gb) in medians.items():
        memory = f", {peak_gb:.1f} GB" if peak_gb else ""
        print(f"  {engine}: {1e3 * seconds:.1f} ms, at first {first[engine].seconds:.1f} s{memory}")
    return ratio


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=list(ARCHITECTURES))
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--patch", type=int, nargs=3)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--backward", action="store_true")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    torch.backends.cudnn.benchmark = True  # as nnU-Net sets it
    ratios = [compare(key, args) for key in args.networks]
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}×, least {min(ratios):.2f}×")


if __name__ == "__main__":
    main()
