"""Measure `organbench-evaluate`'s start-up, and its memory on whole-body volumes.

The whole-body cases are synthetic: a real AMOS map and a warp of it, stretched to the given size.
"""

import argparse
import os
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import SimpleITK as sitk
from scoring_inputs import Run, add_data_argument, imitate, run_evaluate

_AFFINE = np.diag([0.8, 0.8, 1, 1])


def write_inputs(folder: Path, real: Path, shape: list[int], cases: int) -> None:
    """Write a prediction for the real map, `cases` stretched pairs and one of speckle."""
    image: Any = nib.load(real)
    reference = np.asarray(image.dataobj)
    prediction = imitate(reference, image.header.get_zooms(), seed=0).astype(np.uint8)
    nib.save(nib.Nifti1Image(prediction, image.affine), folder / real.name)
    picks = [np.arange(new) * old // new for old, new in zip(reference.shape, shape, strict=True)]
    noisy = np.zeros(shape, np.uint8, order="F")
    noisy.T.flat[np.random.default_rng(0).integers(noisy.size, size=noisy.size // 100)] = 1
    nib.save(nib.Nifti1Image(noisy, _AFFINE), folder / "speckled.nii.gz")
    # Floats of 8 bytes are the worst that users have: 2 GB for 512 × 512 × 1000.
    for side, labels, dtype in (("reference", reference, "f8"), ("prediction", prediction, "u1")):
        stretched = labels.T[np.ix_(*picks[::-1])].T
        first = folder / f"{side}.nii.gz"
        large = nib.Nifti1Image(stretched, _AFFINE, dtype=dtype)
        nib.save(large, first)
        sitk.WriteImage(sitk.ReadImage(first), folder / f"{side}.nrrd", useCompression=True)
        (folder / side).mkdir()
        for case in range(cases):
            (folder / side / f"{case}.nii.gz").hardlink_to(first)


def show(name: str, *runs: Run) -> None:
    """Print the median time and the peak memory."""
    seconds = statistics.median(run.seconds for run in runs)
    print(f"| {name} | {seconds:.2f} | {max(run.peak_mb for run in runs):.0f} |", flush=True)


def main() -> None:
    """Run the benchmark and print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--shape", type=int, nargs=3, default=[512, 512, 1000])
    parser.add_argument("--cases", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    real = min(args.data.glob("*.nii.gz"))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # A child's peak memory counts its parent's, so the large arrays are made elsewhere.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_inputs, folder, real, args.shape, args.cases).result()
        os.environ["NUMBA_CACHE_DIR"] = str(folder / "compiled")
        print("| Run | seconds | peak, MB |\n|---|---|---|")
        one = real, folder / real.name, "--labels", "amos", "--no-report", "-o"
        show(f"{real.name}, compiling", run_evaluate(*one, folder / "first"))
        show(real.name, *(run_evaluate(*one, folder / str(n)) for n in range(args.repeats)))
        show("--help", *(run_evaluate("--help") for _ in range(args.repeats)))
        size = " × ".join(map(str, args.shape))
        sides = folder / "reference", folder / "prediction"
        show(f"{size}, one case", run_evaluate(*(f"{side}.nii.gz" for side in sides), "-j", "1"))
        show(f"{size}, as NRRD", run_evaluate(*(f"{side}.nrrd" for side in sides), "-j", "1"))
        show(f"{size}, {args.cases} cases with one worker", run_evaluate(*sides, "-j", "1"))
        speckled = folder / "reference.nii.gz", folder / "speckled.nii.gz"
        show(f"{size}, 1% of it speckled with one organ", run_evaluate(*speckled))


if __name__ == "__main__":
    main()
