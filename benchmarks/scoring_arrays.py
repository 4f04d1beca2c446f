"""Time `score_arrays` beside surface-distance on one core, with the arrays in memory.

The predictions are synthetic: warped copies of real AMOS maps, and masks made to be hard.
Times are the process's CPU time, and include building the result.
"""

import argparse
import statistics
import time
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from scipy import ndimage
from scoring_inputs import COMPARED, add_data_argument, imitate, peer_scores

from nnunet_organbench import score_arrays

Job = tuple[str, np.ndarray, np.ndarray, Sequence[float]]


def real_jobs(data: Path, seed: int) -> Iterator[Job]:
    """Each real map against a warped copy, in both memory orders."""
    for path in sorted(data.glob("*.nii.gz")):
        image: Any = nib.load(path)
        reference, spacing_mm = np.asarray(image.dataobj), image.header.get_zooms()
        prediction = imitate(reference, spacing_mm, seed)
        name = path.name.removesuffix(".nii.gz")
        for order, lay_out in (("Fortran", np.asfortranarray), ("C", np.ascontiguousarray)):
            yield f"{name}, {order} order", lay_out(reference), lay_out(prediction), spacing_mm


def hard_jobs(size: int, seed: int) -> Iterator[Job]:
    """Cubes of `size` voxels on which a search for the nearest point does badly."""
    rng = np.random.default_rng(seed)
    shape, spacing_mm = (size,) * 3, (0.8, 0.8, 1.0)

    def ball(centre: float, radius: float) -> np.ndarray:
        offsets = [(index / size - centre) ** 2 for index in np.indices(shape, sparse=True)]
        return offsets[0] + offsets[1] + offsets[2] < radius**2

    def noise(share: float) -> np.ndarray:
        return rng.random(shape) < share

    tiny = np.pad(np.ones((4, 4, 4), bool), 2)
    yield "8 × 8 × 8", tiny, np.roll(tiny, 1, axis=0), spacing_mm
    yield "far apart", ball(0.2, 0.19), ball(0.8, 0.19), spacing_mm
    yield "one inside the other", ball(0.5, 0.49), ball(0.5, 0.28), spacing_mm
    yield "speckled, 1%", ball(0.5, 0.3), ball(0.5, 0.3) ^ noise(0.01), spacing_mm
    yield "random, 0.01%", noise(1e-4), noise(1e-4), spacing_mm
    yield "random, 50%", noise(0.5), noise(0.5), spacing_mm
    cells = np.zeros(shape, np.uint8)
    cells.flat[rng.choice(cells.size, 117, replace=False)] = np.arange(1, 118)
    nearest = ndimage.distance_transform_edt(
        cells == 0, return_distances=False, return_indices=True
    )
    cells = cells[tuple(nearest)]
    yield "117 labels", cells, imitate(cells, spacing_mm, seed), spacing_mm
    scattered = rng.integers(118, size=(2, *[size // 3] * 3), dtype=np.uint8)
    yield "117 random labels", scattered[0], scattered[1], spacing_mm


def timed(work: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    """Return the median CPU seconds, and the result."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        result = work()
        seconds.append(time.process_time() - start)
    return statistics.median(seconds), result


def compare(job: Job, repeats: int, peer_repeats: int) -> None:
    """Print one row, after checking that the two agree."""
    name, reference, prediction, spacing_mm = job
    ids = range(1, int(reference.max()) + 1)
    peer_s, expected = timed(
        lambda: peer_scores(reference, prediction, spacing_mm, ids), peer_repeats
    )
    tracemalloc.start()
    score_arrays(reference, prediction, spacing_mm=spacing_mm)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    our_s, table = timed(
        lambda: score_arrays(reference, prediction, spacing_mm=spacing_mm), repeats
    )
    actual = table.set_index("organ").loc[[*map(str, expected)], list(COMPARED)].to_numpy()
    error = np.abs(actual - list(expected.values())).max()
    if not error <= 1e-6:
        raise SystemExit(f"{name}: the scores differ from surface-distance's by {error}")
    cells = f"{peer_s:.3g}", f"{our_s:.2g}", f"{peer_s / our_s:.3g}×", f"{peak / 1e6:.0f}"
    print("|", " | ".join([name, *cells, f"{error:.0e}"]), "|", flush=True)


def main() -> None:
    """Run the benchmark and print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--size", type=int, default=160, help="edge of the hard cubes, in voxels")
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--peer-repeats", type=int, default=1)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    print("| Input | surface-distance, s | ours, s | ratio | our peak, MB | largest difference |")
    print("|---|---|---|---|---|---|")
    for jobs in (real_jobs(args.data, args.seed), hard_jobs(args.size, args.seed)):
        for job in jobs:
            compare(job, args.repeats, args.peer_repeats)


if __name__ == "__main__":
    main()
