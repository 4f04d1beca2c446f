"""What the training benchmarks share: synthetic AMOS-sized cases, and trainers on them."""

import argparse
import contextlib
import io
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import torch
from batchgeneratorsv2.transforms.noise.gaussian_blur import GaussianBlurTransform
from nnunetv2.run.run_training import get_trainer_from_args
from predict_inputs import DATASET, write_dataset

from nnunet_organbench import plan
from nnunet_organbench.engine.choice import ENGINE
from nnunet_organbench.networks.table import ARCHITECTURES
from nnunet_organbench.training.feeding import end_workers

# About AMOS's median case, in NIfTI's axis order. It is off the plans' spacing and one organ holds
# gas, for an image that is not resampled, or is mostly clipped, compresses far too well.
SHAPE, SPACING_MM = (512, 512, 104), (0.69, 0.69, 2.01)
ORGANS, CASES = 15, 4
_OVERRIDES = {
    "published": """
        configurations.3d_fullres = {spacing = [2.0, 0.685, 0.685], patch_size = [64, 192, 192]}
        configurations.3d_fullres_iso.patch_size = [128, 128, 128]
    """,
    "small": """
        configurations.3d_fullres = {spacing = [6.0, 5.0, 5.0], patch_size = [24, 32, 32]}
        configurations.3d_fullres_iso = {spacing = [5.0, 5.0, 5.0], patch_size = [64, 64, 64]}
        networks.plain_unet = {base_features = 8, max_features = 32}
    """,
}


def parser_for(description: str | None) -> argparse.ArgumentParser:
    """Ask for the device and for a folder in which the benchmarks share their cases."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "train-benchmark"))
    return parser


def add_models(parser: argparse.ArgumentParser) -> None:
    """Ask which networks to train, and at what size."""
    parser.add_argument("--models", nargs="+", choices=ARCHITECTURES, default=["plain_unet"])
    parser.add_argument("--size", choices=_OVERRIDES, help="default: small on the CPU")


def chosen_size(arguments: argparse.Namespace) -> str:
    return arguments.size or ("small" if arguments.device == "cpu" else "published")


def synthetic_case(seed: int) -> tuple[nib.Nifti1Image, nib.Nifti1Image]:
    """Draw a noisy body with 15 ellipsoids, from liver to adrenal gland in size."""
    layout, rng = np.random.default_rng(0), np.random.default_rng(seed + 1)
    axes = np.ix_(*(np.linspace(-1, 1, edge, dtype=np.float32) for edge in SHAPE))
    body = (axes[0] / 0.9) ** 2 + (axes[1] / 0.7) ** 2 + 0 * axes[2] < 1
    labels = np.zeros(SHAPE, np.uint8)
    for label, radius in enumerate(np.geomspace(0.4, 0.07, ORGANS), 1):
        centre = layout.uniform(-1, 1, 3) * (0.55, 0.4, 0.6) + rng.normal(0, 0.03, 3)
        distance = sum((axis - float(at)) ** 2 for axis, at in zip(axes, centre, strict=True))
        labels[body & (distance < float(radius) ** 2)] = label
    hu = np.array([-100, *layout.permutation(np.linspace(-40, 300, ORGANS))], np.float32)
    hu[4] = -1000
    image = np.where(body, hu[labels], -1000) + 15 * rng.standard_normal(SHAPE, np.float32)
    affine = np.diag([*SPACING_MM, 1])
    return nib.Nifti1Image(image.astype(np.int16), affine), nib.Nifti1Image(labels, affine)


def prepare(work: Path, size: str) -> None:
    """Write and plan the cases under the plans name `size`, unless an earlier run has."""
    os.environ.update({f"nnUNet_{k}": str(work / k) for k in ("raw", "preprocessed", "results")})
    if not (work / "raw" / DATASET / "dataset.json").exists():
        write_dataset(work, [synthetic_case(seed) for seed in range(CASES)], ORGANS)
    overrides = work / f"{size}.toml"
    overrides.write_text(f"folds = {CASES}\n{_OVERRIDES[size]}")
    with contextlib.redirect_stdout(io.StringIO()):
        plan(DATASET, overrides, name=size)


@contextlib.contextmanager
def started(key: str, size: str, device: str) -> Iterator[Any]:
    """Bring a trainer to its first step, as `nnUNetv2_train` does. The weights are seeded."""
    if device == "cuda":
        torch.set_num_threads(1)
        torch.backends.cudnn.benchmark = True
    model = ARCHITECTURES[key]
    with tempfile.TemporaryDirectory() as results, contextlib.redirect_stdout(io.StringIO()):
        os.environ.update(nnUNet_results=results)
        trainer = get_trainer_from_args(
            DATASET, model.configuration, 0, model.trainer, size, device=torch.device(device)
        )
        torch.manual_seed(0)
        trainer.initialize()
        torch.seed()
        trainer.on_train_start()
        trainer.on_train_epoch_start()
        try:
            yield trainer
        finally:
            end_workers(trainer.dataloader_train, trainer.dataloader_val)


def settle_blur(loader: Any) -> None:
    """Let the blur of nnU-Net's loader time its two methods now: a long run does so only once."""
    for member in loader.transforms.transforms:
        if isinstance(blur := getattr(member, "transform", None), GaussianBlurTransform):
            for sigma in np.linspace(*blur.blur_sigma, 6):
                image = torch.zeros(1, *loader.final_patch_size)
                blur.apply({"image": image}, apply_to_channel=[True], sigmas=[[sigma] * 3])


def synchronize(device: str) -> None:
    if device == "cuda":
        torch.cuda.synchronize()


def on_engine(engine: str, work: Callable[..., Any], *arguments: Any) -> Any:
    """Do `work` in a new process, which has only its own memory and caches."""
    os.environ.update({ENGINE: engine})
    context = multiprocessing.get_context("spawn")
    # From there nnU-Net's workers are forked, as they are from `nnUNetv2_train`.
    with ProcessPoolExecutor(1, context, multiprocessing.set_start_method, ("fork", True)) as pool:
        return pool.submit(work, *arguments).result()
