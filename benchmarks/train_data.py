"""Training batches for each second of CPU: nnU-Net's loader against ours, at both patches.

Both take the same seeds, and so the same cases, crops and parameters. Noise is the exception, for
ours draws its values later, so batches are compared with it switched off, and timed with it on.
"""

import os
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from batchgeneratorsv2.transforms.intensity.gaussian_noise import GaussianNoiseTransform
from train_inputs import parser_for, prepare, settle_blur, started, synchronize

from nnunet_organbench.augmentation.loader import DeviceLoader
from nnunet_organbench.engine.choice import ENGINE

# The models serve only to bring their configuration and their deep-supervision scales.
MODELS = ("plain_unet", "segresnet")


def seeded(loader: Iterator[Any], seed: int) -> Any:
    np.random.seed(seed)  # noqa: NPY002 (nnU-Net draws from the global generator)
    torch.manual_seed(seed)
    return next(loader)


def compare(stock: Any, device: torch.device) -> str:
    """Word how far the two loaders' batches differ when all are rotated and scaled."""
    spatial, *others = stock.transforms.transforms
    spatial.p_rotation = spatial.p_scaling = 1
    for member in others:
        if isinstance(getattr(member, "transform", None), GaussianNoiseTransform):
            member.apply_probability = 0
    theirs, ours = seeded(stock, 0), seeded(DeviceLoader(stock, device, 0), 0)
    image = (ours["data"].cpu() - theirs["data"]).abs().max()
    labels = ours["target"][0].cpu() != theirs["target"][0]
    if image > 0.01 or labels.float().mean() > 1e-5:
        raise SystemExit(f"the batches differ: images by {image}, and {labels.sum()} labels")
    return f"images within {image:.0e}, {labels.sum()} of {labels.numel()} labels differ"


def seconds_a_batch(loader: Iterator[Any], batches: int, device: str) -> tuple[float, float]:
    """Return the CPU seconds, in all threads, and the wall seconds."""
    cpu, wall = time.process_time(), time.perf_counter()
    for seed in range(batches):
        seeded(loader, seed)
    synchronize(device)
    return (time.process_time() - cpu) / batches, (time.perf_counter() - wall) / batches


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--batches", type=int, default=24)
    arguments = parser.parse_args()
    device, batches = arguments.device, arguments.batches
    prepare(arguments.work, "published")
    os.environ.update({ENGINE: "stock", "nnUNet_n_proc_DA": "0", "nnUNet_compile": "false"})
    for key in MODELS:
        with started(key, "published", device) as trainer:
            torch.set_num_threads(1)
            stock = trainer.dataloader_train.data_loader
            settle_blur(stock)
            ours = DeviceLoader(stock, trainer.device, 0)
            seconds_a_batch(ours, 4, device)
            theirs, _ = seconds_a_batch(stock, batches, device)
            mine, _ = seconds_a_batch(ours, batches, device)
            reading, _ = seconds_a_batch(iter(ours._read_batch, None), batches, device)
            ahead = DeviceLoader(stock, trainer.device, 3)
            _, wall = seconds_a_batch(ahead, 2 * batches, device)
            ahead._finish()
            agreement = compare(stock, trainer.device)
        print(f"patch {stock.final_patch_size}, augmented on {device}: {agreement}")
        print(f"  nnU-Net  {1 / theirs:6.2f} batches a CPU second")
        print(f"  ours     {1 / mine:6.2f} batches a CPU second, {theirs / mine:.1f}×")
        print(f"  drawing and reading alone: {1000 * reading:.0f} ms of CPU a batch")
        print(f"  with three reading threads: a batch every {1000 * wall:.0f} ms", flush=True)


if __name__ == "__main__":
    main()
