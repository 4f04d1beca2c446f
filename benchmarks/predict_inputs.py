"""What the prediction and preprocessing benchmarks share: commands, volumes and models."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import nibabel as nib
import numpy as np
import torch
from nnunetv2.run.run_training import get_trainer_from_args
from nnunetv2.training.dataloading.nnunet_dataset import nnUNetDatasetBlosc2
from scipy import ndimage

from nnunet_organbench import plan
from nnunet_organbench.datasets.layout import ct_description
from nnunet_organbench.files import write_json

DATASET = "Dataset990_Benchmark"
# Groups of TotalSegmentator's ids, large enough to be learnt in minutes on a CPU.
ORGANS = {
    "liver": [5],
    "spleen_and_kidneys": [1, 2, 3],
    "gut": [6, 18, 19, 20],
    "bone": [*range(25, 51), *range(69, 79), *range(92, 117)],
    "muscle": range(80, 90),
}


class Run(NamedTuple):
    """A command's wall and processor time, and the peak resident memory of its largest process.

    Linux starts that peak at the benchmark's own, so a small one is only an upper bound.
    """

    seconds: float
    cpu_seconds: float
    peak_gb: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s ({self.cpu_seconds:.0f} s of CPU), peak {self.peak_gb:.1f} GB"


def run(name: str, *arguments: object, **variables: str) -> Run:
    """Run one of this environment's commands as a user does."""
    command = [str(Path(sys.executable).with_name(name)), *map(str, arguments)]
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | variables)
        _, status, usage = os.wait4(process.pid, 0)
        log.seek(0)
        output = log.read()
    if status:
        raise SystemExit(output)
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return Run(time.perf_counter() - start, cpu_seconds, usage.ru_maxrss * 1024 / 1e9, output)


def run_ours(*arguments: object, engine: str = "auto") -> Run:
    """Run `organbench predict`."""
    return run("organbench", "predict", *arguments, ORGANBENCH_ENGINE=engine)


def run_nnunet(*arguments: object, engine: str = "stock", compiled: bool = False) -> Run:
    """Run nnU-Net's predictor, by default over the libraries' own networks."""
    variables = {"ORGANBENCH_ENGINE": engine, "nnUNet_compile": str(compiled)}
    return run("nnUNetv2_predict_from_modelfolder", *arguments, **variables)


def parser_for(description: str | None) -> argparse.ArgumentParser:
    """Ask for the real CT and the device."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="holds ct.nii.gz and labels_v2.nii.gz")
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    return parser


def real_case(data: Path) -> tuple[nib.Nifti1Image, nib.Nifti1Image]:
    """Read TotalSegmentator's example CT, with its model-labelled `ORGANS`."""
    ct, labels = (
        nib.Nifti1Image.from_filename(data / f"{name}.nii.gz") for name in ("ct", "labels_v2")
    )
    groups = np.zeros(ct.shape, np.uint8)
    for label, ids in enumerate(ORGANS.values(), 1):
        groups[np.isin(labels.dataobj, ids)] = label
    return (
        nib.Nifti1Image(np.asarray(ct.dataobj).astype(np.int16), ct.affine),
        nib.Nifti1Image(groups, ct.affine),
    )


def regridded(
    volume: nib.Nifti1Image, shape: tuple[int, ...], spacing_mm: tuple[float, ...], seed: int = 0
) -> nib.Nifti1Image:
    """Stretch a volume over another grid. A CT gets noise, or it would compress too well."""
    values = np.asarray(volume.dataobj)
    is_ct = values.dtype == np.int16
    values = ndimage.zoom(values, np.divide(shape, values.shape), order=int(is_ct), mode="nearest")
    if is_ct:
        values += np.random.default_rng(seed).integers(-20, 21, shape, np.int16)
    return nib.Nifti1Image(values, np.diag([*spacing_mm, 1]))


def write_dataset(
    root: Path, cases: list[tuple[nib.Nifti1Image, nib.Nifti1Image]], organs: int
) -> None:
    """Write `DATASET`, and point nnU-Net's three folders into `root`."""
    os.environ.update({f"nnUNet_{k}": str(root / k) for k in ("raw", "preprocessed", "results")})
    folder = root / "raw" / DATASET
    for number, (image, labels) in enumerate(cases):
        save(image, folder / f"imagesTr/case_{number}_0000.nii.gz")
        save(labels, folder / f"labelsTr/case_{number}.nii.gz")
    names = {n: f"organ_{n}" for n in range(1, organs + 1)}
    write_json(folder / "dataset.json", ct_description(names, len(cases)))


def write_model(
    root: Path,
    *cases: tuple[nib.Nifti1Image, nib.Nifti1Image],
    spacing_mm: Sequence[float] = (2.0, 0.685, 0.685),
    patch: Sequence[int] = (64, 192, 192),
    width: int = 32,
    organs: int = 15,
    folds: int = 1,
    steps: int = 0,
) -> Path:
    """Write a plain nnU-Net, by default the published one. Each fold takes `steps` on its cases."""
    image, labels = cases[0]  # two folds need two different cases
    spare = [(image.slicer[::-1, 1:], labels.slicer[::-1, 1:])] * (len(cases) == 1)
    write_dataset(root, [*cases, *spare], organs)
    (root / "overrides.toml").write_text(
        f"folds = 2\nnetworks.plain_unet.base_features = {width}\n"
        f"configurations.3d_fullres = {{spacing = {[*spacing_mm]}, patch_size = {[*patch]}}}\n"
    )
    plans_file = plan(DATASET, root / "overrides.toml")
    model, name = root / "model", "nnUNetTrainerPlainUNet"
    model.mkdir()
    shutil.copy(plans_file, model / "plans.json")
    shutil.copy(plans_file.with_name("dataset.json"), model)
    for fold in range(folds):
        torch.manual_seed(fold)
        trainer = get_trainer_from_args(DATASET, "3d_fullres", 0, name, device=torch.device("cpu"))
        trainer.initialize()
        trainer.inference_allowed_mirroring_axes = (0, 1, 2)
        _fit(trainer, patch, steps, [n for n in range(len(cases)) if n % folds != fold] or [0])
        trainer.save_checkpoint(str(model / f"fold_{fold}/checkpoint_final.pth"))
    return model


def _fit(trainer: Any, patch: Sequence[int], steps: int, cases: Sequence[int]) -> None:
    """Learn these cases. Adam does in a minute what the recipe's SGD does in an hour."""
    dataset = nnUNetDatasetBlosc2(trainer.preprocessed_dataset_folder)
    pairs = (dataset[f"case_{number}"] for number in cases)
    both = cycle([torch.from_numpy(np.concatenate([p[0][:], p[1][:].clip(0)])) for p in pairs])
    trainer.set_deep_supervision_enabled(False)
    optimiser = torch.optim.Adam(trainer.network.parameters(), 1e-2)

    def draw() -> torch.Tensor:
        crop = next(both)
        for axis, edge in enumerate(patch, 1):
            crop = crop.narrow(axis, int(torch.randint(crop.shape[axis] - edge + 1, ())), edge)
            crop = crop.flip(axis) if torch.rand(()) < 0.5 else crop
        return crop

    for _ in range(steps):
        batch = torch.stack([draw(), draw()])
        optimiser.zero_grad()
        trainer.loss.loss(trainer.network(batch[:, :1]), batch[:, 1:]).backward()
        optimiser.step()


def agreement(ours: Path, stock: Path) -> tuple[float, int]:
    """Among the voxels that either calls foreground, return the share that agrees, and how many."""
    images = [nib.Nifti1Image.from_filename(path) for path in (ours, stock)]
    if images[0].header != images[1].header:
        raise SystemExit(f"{ours} and {stock} have different headers")
    first, second = (np.asarray(image.dataobj) for image in images)
    either = (first > 0) | (second > 0)
    return (first == second)[either].mean(), either.sum()


def sliver(data: Path) -> tuple[nib.Nifti1Image, nib.Nifti1Image]:
    """Cut enough from the real case to plan with, for a model that is timed and not trained."""
    ct, labels = real_case(data)
    return ct.slicer[50:90, 30:70, 60:80], labels.slicer[50:90, 30:70, 60:80]


def save(volume: nib.Nifti1Image, path: Path) -> None:
    """Write a volume, and its folder if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(volume, path)
