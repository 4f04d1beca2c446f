"""Measure how well `quality.csv` finds failing organs, and what it costs. All data is synthetic.

A narrow U-Net learns clean abdomens, with other cases in each fold. Half of the test cases are then
degraded. An organ fails if its Dice is below a limit. AUROC is the chance that a failing organ has
less agreement than a sound one. An organ that no voter found has no agreement, and ranks last.
"""

import argparse
import io
import os
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
import torch
from predict_inputs import save, write_model
from scipy import ndimage, stats

from nnunet_organbench import predict
from nnunet_organbench.datasets.synthetic import ORGANS, abdomen
from nnunet_organbench.processes import CORES_VARIABLE, environment

SPACING_MM = (8.0, 8.0, 8.0)
LIMITS = (0.5, 0.7, 0.8)


def degraded(hu: np.ndarray, kind: int, rng: np.random.Generator) -> np.ndarray:
    """Add noise, blur, a loss of contrast, or shading, each of a random strength."""
    strength = rng.uniform(0.3, 1)
    if kind == 0:
        return hu + rng.normal(0, 150 * strength, hu.shape)
    if kind == 1:
        return ndimage.gaussian_filter(hu, 2 * strength)
    if kind == 2:
        return np.where(hu > -500, -100 + (hu + 100) * (1 - 0.6 * strength), hu)
    field = ndimage.gaussian_filter(rng.normal(size=hu.shape), 4)
    return hu + 120 * strength * field / field.std()


def timed(*arguments: Any, **options: Any) -> float:
    """Predict quietly, and return the processor's seconds."""
    start = time.process_time()
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        predict(*arguments, device="cpu", progress=False, **options)
    return time.process_time() - start


def report(out: Path, truths: dict[str, np.ndarray]) -> None:
    """Print how well the agreement ranks the failures, and how many the flags find."""
    table = pd.read_csv(out / "quality.csv")
    maps = {c: np.asarray(nib.Nifti1Image.load(out / f"{c}.nii.gz").dataobj) for c in truths}
    masks = [(maps[c] == n, truths[c] == n) for c, n in zip(table.case, table.label, strict=True)]
    dice = np.array([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in masks])
    agreement = table.agreement.fillna(1)
    for limit in LIMITS:
        fails = dice < limit
        lower = stats.mannwhitneyu(agreement[~fails], agreement[fails]).statistic
        print(
            f"  {table.voters[0]}, Dice below {limit}: {fails.sum()} of {len(dice)} organs, AUROC "
            f"{lower / (fails.sum() * (~fails).sum()):.3f}; flagged are "
            f"{table.flag[fails].mean():.0%} of them and {table.flag[~fails].mean():.0%} of others"
        )


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=120, help="of training, for each fold")
    parser.add_argument("--cases", type=int, default=24)
    args = parser.parse_args()
    os.environ.update({CORES_VARIABLE: "1", "ORGANBENCH_ENGINE": "fast"})
    torch.set_num_threads(1)  # waiting threads would count as work
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        root, truths = Path(scratch), {}
        training = [abdomen(rng, SPACING_MM, "RAS") for _ in range(4 * args.folds)]
        sizes: Any = {"spacing_mm": SPACING_MM, "patch": (16, 24, 32), "organs": len(ORGANS)}
        with redirect_stdout(io.StringIO()):
            model = write_model(
                root, *training, width=8, folds=args.folds, steps=args.steps, **sizes
            )
        for number in range(args.cases):
            image, labels = abdomen(rng, SPACING_MM, "RAS")
            hu = degraded(image.get_fdata(), number // 2 % 4, rng) if number % 2 else image.dataobj
            truths[name := f"case{number}"] = np.asarray(labels.dataobj)
            save(nib.Nifti1Image(np.int16(hu), image.affine), root / f"images/{name}.nii.gz")
        few = sorted((root / "images").iterdir())[:1]
        for folds in ([*range(args.folds)], [0]):
            timed(root / "images", out := root / f"out{len(folds)}", model, folds=folds)
            report(out, truths)
            for engine in ("fast", "stock"):
                with environment({"ORGANBENCH_ENGINE": engine}):
                    rounds = [
                        [
                            timed(few, root / "t", model, folds=folds, quality=q)
                            for q in (True, False)
                        ]
                        for _ in range(3)
                    ]
                on, off = np.min(rounds, axis=0)
                print(f"  {engine}: {on:.2f} s of CPU, {off:.2f} s without; {on / off - 1:+.1%}")


if __name__ == "__main__":
    main()
