"""Time `organbench-evaluate` from files to tables, beside a nibabel and surface-distance loop.

Both use all the cores. Our time is the whole command's, with start-up and statistics. The cases
are synthetic: shifted copies of real AMOS maps, against a warp of them for each model.
"""

import argparse
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd
from scoring_inputs import COMPARED, add_data_argument, imitate, peer_scores, run_evaluate

from nnunet_organbench.processes import usable_cores

REFERENCE, IMAGES = "reference", "images"


def write_cases(folder: Path, maps: list[Path], cases: int, job: tuple[int, str]) -> None:
    """Write one side's cases that derive from one real map. Predictions are uint8, as nnU-Net's."""
    index, side = job
    image: Any = nib.load(maps[index])
    labels = np.asarray(image.dataobj)
    if side == IMAGES:
        noise = np.random.default_rng(0).integers(-30, 30, labels.shape, np.int16)
        labels = np.where(labels, 9 * labels, -900).astype(np.int16) + noise
    elif side != REFERENCE:
        seed = int(side.removeprefix("model_"))
        labels = imitate(labels, image.header.get_zooms(), seed).astype(np.uint8)
    (folder / side).mkdir(exist_ok=True)
    for case in range(index, cases, len(maps)):
        path = folder / side / f"case_{case}.nii.gz"
        if side == IMAGES and case > index:  # slow to write, and only ever drawn
            path.hardlink_to(path.with_name(f"case_{index}.nii.gz"))
        else:
            nib.save(nib.Nifti1Image(np.roll(labels, case, axis=0), image.affine), path)


def peer_case(folder: Path, models: list[str], case: str) -> list[list[Any]]:
    """Score every model on one case, reading its reference once."""
    image: Any = nib.load(folder / REFERENCE / f"{case}.nii.gz")
    reference, spacing_mm = np.asarray(image.dataobj), image.header.get_zooms()
    rows = []
    for model in models:
        predicted: Any = nib.load(folder / model / f"{case}.nii.gz")
        scores = peer_scores(reference, np.asarray(predicted.dataobj), spacing_mm, range(1, 16))
        rows += [[model, case, label, *values] for label, values in scores.items()]
    return rows


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--models", type=int, default=10)
    parser.add_argument("--cases", type=int, default=20)
    parser.add_argument("--peer-models", type=int, default=1, help="the peer's time is scaled up")
    parser.add_argument("--repeats", type=int, default=3, help="of our run")
    args = parser.parse_args()
    maps = sorted(args.data.glob("*.nii.gz"))[: args.cases]
    models = [f"model_{n}" for n in range(args.models)]
    peer_models = models[: args.peer_models]
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(usable_cores()) as pool:
        folder = Path(scratch)
        jobs = product(range(len(maps)), [REFERENCE, IMAGES, *models])
        list(pool.map(partial(write_cases, folder, maps, args.cases), jobs))

        inputs = [folder / side for side in (REFERENCE, *models)]
        runs = [
            run_evaluate(*inputs, "--no-report", "-o", folder / f"out_{n}")
            for n in range(args.repeats)
        ]
        again = run_evaluate(*inputs, "--no-report", "-o", folder / "out_0")
        drawn = run_evaluate(*inputs, "--images", folder / IMAGES, "-o", folder / "report")

        start = time.perf_counter()
        cases = [f"case_{case}" for case in range(args.cases)]
        rows = [
            row for each in pool.map(partial(peer_case, folder, peer_models), cases) for row in each
        ]
        keys = ["model", "case", "organ"]
        expected = pd.DataFrame(rows, columns=[*keys, *COMPARED]).set_index(keys)
        expected.to_csv(folder / "peer.csv")
        peer_s = (time.perf_counter() - start) * len(models) / len(peer_models)
        actual = pd.read_csv(folder / "out_0/cases.csv", index_col=keys)

    error = np.abs((actual.loc[expected.index, list(COMPARED)] - expected).to_numpy()).max()
    if not error <= 1e-6:
        raise SystemExit(f"The scores differ from surface-distance's by {error}")
    our_s = statistics.median(run.seconds for run in runs)
    scaled = f" (scaled up from {len(peer_models)} models)" if peer_models != models else ""
    print(f"{args.models} models × {args.cases} cases on {usable_cores()} cores")
    print(f"nibabel and surface-distance: {peer_s:.1f} s{scaled}")
    print(
        f"organbench-evaluate: {our_s:.1f} s, {peer_s / our_s:.1f}×, peak {runs[-1].peak_mb:.0f} MB"
    )
    print(f"the same command again: {again.seconds:.1f} s")
    print(f"with the report and overlays: {drawn.seconds:.1f} s, peak {drawn.peak_mb:.0f} MB")
    print(f"largest difference in {len(expected)} rows: {error:.0e}")


if __name__ == "__main__":
    main()
