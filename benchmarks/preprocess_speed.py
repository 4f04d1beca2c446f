"""Time `organbench plan` beside `nnUNetv2_preprocess`: both configurations, as many workers.

Both are whole commands, with the fingerprint already taken. The cases are synthetic: real AMOS
label maps, painted with intensities and noise. The spacings and patches are the published ones.
"""

import argparse
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
from nnunetv2.training.dataloading.nnunet_dataset import nnUNetDatasetBlosc2
from predict_inputs import DATASET, run, write_dataset

from nnunet_organbench.planning.overrides import CONFIGURATIONS
from nnunet_organbench.processes import usable_cores


def painted(path: Path, slices: int | None, seed: int) -> tuple[nib.Nifti1Image, nib.Nifti1Image]:
    """Make an image for a label map: organs in an elliptic body, in air."""
    rng, volume = np.random.default_rng(seed), nib.Nifti1Image.from_filename(path)
    if slices:
        start = max(0, (volume.shape[2] - slices) // 2)
        volume = volume.slicer[:, :, start : start + slices]
    labels = np.asarray(volume.dataobj).astype(np.uint8)
    x, y = np.meshgrid(*(np.linspace(-1, 1, n) for n in labels.shape[:2]), indexing="ij")
    body = np.where((x / 0.85) ** 2 + (y / 0.65) ** 2 < 1, -60, -1000)[..., None]
    image = np.where(labels, rng.integers(-50, 200, 16)[labels], body) + rng.normal(
        0, 15, labels.shape
    )
    return nib.Nifti1Image(image.astype(np.int16), volume.affine), nib.Nifti1Image(
        labels, volume.affine
    )


def largest_difference(ours: Path, stock: Path) -> float:
    """Compare two preprocessed folders. Labels and properties must be equal."""
    cases = [nnUNetDatasetBlosc2(str(folder)) for folder in (ours, stock)]
    errors = []
    for name in cases[1].identifiers:
        actual, expected = (each[name] for each in cases)
        np.testing.assert_equal(actual[3], expected[3])
        if wrong := np.count_nonzero(actual[1][:] != expected[1][:]):
            raise SystemExit(f"{wrong} labels of {name} differ in {stock.name}")
        errors.append(np.abs(actual[0][:] - expected[0][:]).max())
    return max(errors)


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of AMOS label maps (.nii.gz)")
    parser.add_argument("--cases", type=int, default=2)
    parser.add_argument("--slices", type=int, help="keep only this many of each case")
    parser.add_argument("--workers", type=int, default=min(4, usable_cores()))
    args = parser.parse_args()
    maps = sorted(args.data.glob("*.nii.gz"))
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        cases = [painted(maps[n % len(maps)], args.slices, n) for n in range(args.cases)]
        write_dataset(root, cases, organs=15)
        (root / "overrides.toml").write_text(
            "folds = 2\n"
            "configurations.3d_fullres.spacing = [2, 0.685, 0.685]\n"
            "configurations.3d_fullres.patch_size = [64, 192, 192]\n"
            "configurations.3d_fullres_iso.patch_size = [128, 128, 128]\n"
        )
        plan = "plan", "-d", DATASET, "--overrides", root / "overrides.toml", "-j", args.workers
        first = run("organbench", *plan)
        folders = [root / "preprocessed" / DATASET / f"nnUNetPlans_{c}" for c in CONFIGURATIONS]
        kept = [folder.rename(root / folder.name) for folder in folders]
        ours = run("organbench", *plan)
        stock = run("nnUNetv2_preprocess", "-d", 990, "-c", *CONFIGURATIONS, "-np", args.workers)
        error = max(map(largest_difference, kept, folders))
        sizes = [
            sum(f.stat().st_size for d in side for f in d.iterdir()) for side in (kept, folders)
        ]
    print(f"{[image.shape for image, _ in cases]} voxels, {args.workers} workers")
    print(f"nnUNetv2_preprocess: {stock} in one worker")
    print(
        f"organbench plan: {ours} in all, {stock.seconds / ours.seconds:.1f}×; "
        f"with the fingerprint {first.seconds:.1f} s"
    )
    print(f"labels equal, images within {error:.0e}, {sizes[0] / sizes[1]:.2f}× the disk")


if __name__ == "__main__":
    main()
