"""Time the sliding window alone beside nnU-Net's, for each architecture at full width.

The volume is one patch of noise. With mirroring along one axis that is two forward passes.
Export THP_MEM_ALLOC_ENABLE=1 to give both sides the huge pages that our commands use.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from types import SimpleNamespace

import numpy as np
import torch
from nnunetv2.experiment_planning.experiment_planners.network_topology import (
    get_pool_and_conv_props,
)
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

from nnunet_organbench.inference.devices import ready_for
from nnunet_organbench.inference.window import SlidingWindow
from nnunet_organbench.networks.base import Geometry
from nnunet_organbench.networks.table import ARCHITECTURES

CLASSES = 16


def seconds(work: Callable[[], object]) -> float:
    """Time one call."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def compare(key: str, args: argparse.Namespace) -> float:
    """Print and return how many times as long nnU-Net takes."""
    _, strides, kernels, _, _ = get_pool_and_conv_props((1, 1, 1), args.patch, 4, 999999)
    geometry = Geometry(1, CLASSES, tuple(args.patch), strides, kernels)
    network = ARCHITECTURES[key].build(geometry, ARCHITECTURES[key].options())
    network.deep_supervision = False
    image = np.random.default_rng(0).standard_normal((1, *args.patch), np.float32)
    axes = tuple(range(args.mirrored_axes))
    networks = [ready_for(args.device, network)]
    window = SlidingWindow(networks, args.patch, CLASSES, args.device, mirror_axes=axes)
    on_gpu = args.device.type == "cuda"
    stock = nnUNetPredictor(
        device=args.device, perform_everything_on_device=on_gpu, allow_tqdm=False
    )
    stock.network, stock.allowed_mirroring_axes = network, axes or None
    stock.configuration_manager = SimpleNamespace(patch_size=args.patch)
    stock.label_manager = SimpleNamespace(num_segmentation_heads=CLASSES)

    def ours() -> np.ndarray:
        return np.moveaxis(np.concatenate(list(window.slabs(image))), -1, 0)

    def theirs() -> np.ndarray:
        return stock.predict_sliding_window_return_logits(torch.from_numpy(image)).cpu().numpy()

    error = np.median(np.abs(ours() - theirs()))
    times = [(seconds(theirs), seconds(ours)) for _ in range(args.repeats)]
    stock_s, our_s = np.median(times, axis=0)
    print(
        f"{key}: stock {stock_s:.3f} s, ours {our_s:.3f} s, {stock_s / our_s:.2f}×, "
        f"median difference of logits {error:.0e}"
    )
    return stock_s / our_s


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=list(ARCHITECTURES))
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--patch", type=int, nargs=3, default=(32, 64, 64))
    parser.add_argument("--mirrored-axes", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=1)
    args = parser.parse_args()
    ratios = [compare(key, args) for key in args.networks]
    print(f"geometric mean: {statistics.geometric_mean(ratios):.2f}×")


if __name__ == "__main__":
    main()
