"""Time `organbench predict` beside stock nnU-Net: whole commands, start-up included.

The model is plain nnU-Net at full width, with 15 organs and random weights. The case is synthetic:
a real CT stretched over a grid of 5 mm slices. On a GPU both have the published study's size. On
a CPU, where that would take hours, the patch and the case are smaller.

The baseline is nnU-Net's predictor over the library's network, with its default resampler. "At its
best" has its torch resampler, and on a GPU `torch.compile`. A ratio is the baseline's time over
the row's.
"""

import argparse
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from predict_inputs import (
    Run,
    agreement,
    parser_for,
    real_case,
    regridded,
    run_nnunet,
    run_ours,
    save,
    sliver,
    write_model,
)

from nnunet_organbench.files import read_json, write_json

SIZES = {"cpu": ((32, 96, 96), (87, 87, 12)), "cuda": ((64, 192, 192), (512, 512, 90))}


def copy_with_default_resampler(model: Path) -> None:
    """Copy a model to `default`, naming the resampler for probabilities that stock plans have."""
    copy = Path(shutil.copytree(model, model.with_name("default")))
    plans = read_json(copy / "plans.json")
    plans["configurations"]["3d_fullres"].update(
        resampling_fn_probabilities="resample_data_or_seg_to_shape",
        resampling_fn_probabilities_kwargs={"order": 1, "force_separate_z": None},
    )
    write_json(copy / "plans.json", plans)


def compare(root: Path, model: Path, folds: int, args: argparse.Namespace) -> None:
    """Print a row for each way to predict the case."""
    default = model.with_name("default")
    ways: dict[str, tuple[Callable[..., Run], Path]] = {
        "nnUNetv2_predict": (run_nnunet, default),
        "organbench predict": (run_ours, model),
        "nnUNetv2_predict at its best": (
            partial(run_nnunet, compiled=args.device == "cuda"),
            model,
        ),
        "nnUNetv2_predict, our fast network": (partial(run_nnunet, engine="fast"), default),
        "organbench predict, stock engine": (partial(run_ours, engine="stock"), model),
    }
    flags = "-i", root / "images", "-f", *range(folds), "-device", args.device
    seconds = []
    for number, (name, (predict, folder)) in enumerate([*ways.items()][: args.rows]):
        outs = [root / f"out-{folds}-{row}" for row in (number, 0)]
        taken = predict(*flags, "-m", folder, "-o", outs[0])
        seconds.append(taken.seconds)
        share, _ = agreement(*(out / "case.nii.gz" for out in outs))
        print(f"  {name}: {taken}, {seconds[0] / taken.seconds:.2f}×; {share:.2%} of labels agree")


def main() -> None:
    """Run the benchmark."""
    parser = parser_for(__doc__)
    parser.add_argument("--folds", type=int, nargs="+", help="default: 1, and on a GPU 5 too")
    parser.add_argument("--rows", type=int, default=5, help="2 is the baseline and ours alone")
    parser.add_argument("--patch", type=int, nargs=3, metavar=("Z", "Y", "X"))
    parser.add_argument("--shape", type=int, nargs=3, metavar=("X", "Y", "Z"))
    args = parser.parse_args()
    patch, shape = args.patch or SIZES[args.device][0], args.shape or SIZES[args.device][1]
    ensembles = args.folds or ([1, 5] if args.device == "cuda" else [1])
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        model = write_model(root, sliver(args.data), patch=patch, folds=max(ensembles))
        copy_with_default_resampler(model)
        image = regridded(real_case(args.data)[0], shape, (0.75, 0.75, 5))
        save(image, root / "images/case_0000.nii.gz")
        if args.device == "cuda":  # Triton and Numba compile once after installing
            flags = "-i", root / "images", "-o", root / "first", "-m", model, "-f", 0
            print(f"organbench predict, the first run: {run_ours(*flags)}")
        for folds in ensembles:
            print(f"{shape} voxels, patch {patch}, {folds} fold(s), {args.device}")
            compare(root, model, folds, args)


if __name__ == "__main__":
    main()
