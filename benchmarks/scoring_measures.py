"""Time the lesion and radiotherapy measures on one core, in CPU seconds.

Lesions are timed beside panoptica (`pip install panoptica`), with the arrays in memory. All
lesions and predictions are synthetic.
"""

import argparse
import contextlib
import io
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from scoring_arrays import Job, real_jobs, timed
from scoring_inputs import add_data_argument, run_evaluate

from nnunet_organbench import score_arrays
from nnunet_organbench.scoring.folders import score_folders

# Our columns, and panoptica's names for them.
COMPARED = {
    **{"found_lesions": "tp", "missed_lesions": "fn", "false_lesions": "fp"},
    **{"lesion_f1": "rq", "matched_dice": "sq_dsc", "matched_hd95_mm": "sq_hd95"},
}


def lesion_job(
    name: str, shape: Sequence[int], spacing_mm: Sequence[float], count: int, largest_mm: float
) -> Job:
    """Balls of many sizes. The prediction moves and scales each, and misses or adds a tenth."""
    rng = np.random.default_rng(count)
    masks = np.zeros((2, *shape), np.uint8)
    size_mm = np.multiply(shape, spacing_mm)
    for place in range(count):
        centre = rng.uniform(0.2, 0.8, 3) * size_mm
        radius = max(largest_mm / (1 + place) ** 0.6, 3)
        for mask in masks[{8: slice(1), 9: slice(1, 2)}.get(place % 10, slice(2))]:
            at, reach = centre + rng.normal(0, radius / 12, 3), radius * rng.uniform(0.9, 1.1)
            low = ((at - reach) / spacing_mm).astype(int).clip(0)
            high = np.minimum((at + reach) / spacing_mm + 2, shape).astype(int)
            box = tuple(map(slice, low, high))
            offsets = zip(np.ogrid[box], spacing_mm, at, strict=True)
            mask[box] |= sum((index * mm - middle) ** 2 for index, mm, middle in offsets) < reach**2
    return name, masks[0], masks[1], spacing_mm


def lesion_jobs() -> Iterator[Job]:
    """From a small crop to a liver CT."""
    yield lesion_job("64³, 3 lesions", (64, 64, 64), (1, 1, 1), 3, 8)
    yield lesion_job("240 × 240 × 155, 3 lesions", (240, 240, 155), (1, 1, 1), 3, 28)
    yield lesion_job("240 × 240 × 155, 40 lesions", (240, 240, 155), (1, 1, 1), 40, 12)
    yield lesion_job("512 × 512 × 150, 20 lesions", (512, 512, 150), (0.8, 0.8, 2), 20, 35)


def panoptica_scores(
    reference: np.ndarray, prediction: np.ndarray, spacing_mm: Sequence[float], whole: bool = False
) -> list[float]:
    """Ask panoptica for the lesions' Dice and HD95, and with `whole` for the whole masks' too."""
    with contextlib.redirect_stdout(io.StringIO()):
        import panoptica

        metrics = [panoptica.Metric.DSC, panoptica.Metric.HD95]
        evaluator = panoptica.Panoptica_Evaluator(
            expected_input=panoptica.InputType.SEMANTIC,
            instance_approximator=panoptica.ConnectedComponentsInstanceApproximator(),
            instance_matcher=panoptica.NaiveThresholdMatching(),
            instance_metrics=metrics,
            global_metrics=metrics if whole else [],
        )
        results = evaluator.evaluate(prediction, reference, voxelspacing=tuple(spacing_mm))
    return [getattr(results["ungrouped"], name) for name in COMPARED.values()]


def show(*cells: object) -> None:
    """Print a row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def time_lesions(repeats: int) -> None:
    """Our times always include all the scores of the whole masks."""
    peers = "panoptica, lesions only, s", "panoptica, whole masks too, s"
    show("Lesions", *peers, "ours, s", "ours with BraTS's rule, s")
    show(*["---"] * 5)
    panoptica_scores(*next(lesion_jobs())[1:])  # imports it
    for name, *arrays, spacing_mm in lesion_jobs():
        peer_s, expected = timed(partial(panoptica_scores, *arrays, spacing_mm), 3)
        whole_s, _ = timed(partial(panoptica_scores, *arrays, spacing_mm, whole=True), 1)
        ours = partial(score_arrays, *arrays, spacing_mm=spacing_mm, lesions=1)
        our_s, table = timed(partial(ours, convention="medpy"), repeats)
        brats_s, _ = timed(partial(ours, lesion_matching="brats"), repeats)
        if not np.allclose(table[list(COMPARED)].iloc[0], expected, rtol=0, atol=1e-6):
            raise SystemExit(f"{name}: the scores differ from panoptica's")
        cells = (f"{seconds:.3g} ({seconds / our_s:.3g}×)" for seconds in (peer_s, whole_s))
        show(name, *cells, f"{our_s:.2g}", f"{brats_s:.2g}")


def time_radiotherapy(data: Path, folder: Path, repeats: int) -> None:
    """Time each real map against a warped copy, from arrays and from files."""
    show("Radiotherapy measures", "without, s", "with, s", "ratio")
    show(*["---"] * 4)
    for name, *arrays, spacing_mm in real_jobs(data, seed=1):
        jobs: dict[str, Any] = {
            name: partial(score_arrays, *arrays, spacing_mm=spacing_mm, orientation="RAS")
        }
        if name.endswith("C order"):
            files = save(folder, arrays, spacing_mm)
            jobs[name.replace("C order", ".nii.gz")] = partial(score_folders, *files, workers=1)
        for title, job in jobs.items():
            plain_s, _ = timed(job, repeats)
            our_s, _ = timed(partial(job, metrics="radiotherapy"), repeats)
            show(title, f"{plain_s:.2g}", f"{our_s:.2g}", f"{our_s / plain_s:.2f}×")


def time_specks(folder: Path) -> None:
    """Run the command on a CT-sized prediction with 100,000 specks."""
    _, reference, prediction, spacing_mm = list(lesion_jobs())[-1]
    specks = prediction[::2, ::2, ::2]
    specks.flat[np.random.default_rng(0).choice(specks.size, 101_000, replace=False)] = 1
    files = save(folder, [reference, prediction], spacing_mm)
    show("100,000 specks, organbench-evaluate", "wall s", "peak MB")
    show(*["---"] * 3)
    for number, options in enumerate(["", "--lesions 1", "--lesions 1 --lesion-matching brats"]):
        run = run_evaluate(*files, "--no-report", "-o", folder / str(number), *options.split())
        show(options or "without lesions", f"{run.seconds:.1f}", f"{run.peak_mb:.0f}")


def save(folder: Path, arrays: Sequence[np.ndarray], spacing_mm: Sequence[float]) -> list[Path]:
    """Write a reference and a prediction."""
    paths = [folder / "reference.nii.gz", folder / "model.nii.gz"]
    for path, array in zip(paths, arrays, strict=True):
        nib.save(nib.Nifti1Image(array, np.diag([*spacing_mm, 1])), path)
    return paths


def main() -> None:
    """Run the benchmarks and print Markdown tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--only", choices=["specks", "radiotherapy", "lesions"])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for part, run in {
            "specks": partial(time_specks, Path(folder)),
            "radiotherapy": partial(time_radiotherapy, args.data, Path(folder), args.repeats),
            "lesions": partial(time_lesions, args.repeats),
        }.items():
            if args.only in (None, part):
                run()
                print()


if __name__ == "__main__":
    main()
