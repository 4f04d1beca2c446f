"""Time `organbench predict` beside stock nnU-Net: whole commands, start-up included.

The model is plain nnU-Net at full width, with 15 organs and random weights. The case is synthetic:
a real CT stretched over a grid of 5 mm slices. On a GPU both have the published study's size. On
a CPU, where that would take hours, the patch and the case are smaller.
"""

import shutil
import tempfile
from pathlib import Path

from predict_inputs import (
    agreement,
    parser_for,
    real_case,
    regridded,
    run,
    save,
    sliver,
    write_model,
)

from nnunet_organbench.files import read_json, write_json

SIZES = {"cpu": ((32, 96, 96), (128, 87, 19)), "cuda": ((64, 192, 192), (512, 512, 90))}


def with_default_resampler(model: Path) -> Path:
    """Copy a model, naming the resampler for probabilities that stock plans have."""
    copy = Path(shutil.copytree(model, model.with_name("default")))
    plans = read_json(copy / "plans.json")
    plans["configurations"]["3d_fullres"].update(
        resampling_fn_probabilities="resample_data_or_seg_to_shape",
        resampling_fn_probabilities_kwargs={"order": 1, "force_separate_z": None},
    )
    write_json(copy / "plans.json", plans)
    return copy


def main() -> None:
    """Run the benchmark."""
    parser = parser_for(__doc__)
    parser.add_argument("--folds", type=int, default=1)
    parser.add_argument("--patch", type=int, nargs=3, metavar=("Z", "Y", "X"))
    parser.add_argument("--shape", type=int, nargs=3, metavar=("X", "Y", "Z"))
    args = parser.parse_args()
    patch, shape = args.patch or SIZES[args.device][0], args.shape or SIZES[args.device][1]
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        model = write_model(root, sliver(args.data), patch=patch, folds=args.folds)
        image = regridded(real_case(args.data)[0], shape, (0.75, 0.75, 5))
        save(image, root / "images/case_0000.nii.gz")
        flags = "-i", root / "images", "-f", *range(args.folds), "-device", args.device
        ours = run("organbench", "predict", *flags, "-m", model, "-o", root / "ours")
        print(f"{shape} voxels, patch {patch}, {args.folds} fold(s), {args.device}")
        print(f"organbench predict: {ours}")

        peers = {"stock": (with_default_resampler(model), "false")}
        if args.device == "cuda":
            peers["stock at its best"] = model, "true"
        for name, (folder, compiled) in peers.items():
            arguments = *flags, "-m", folder, "-o", root / name
            peer = run("nnUNetv2_predict_from_modelfolder", *arguments, nnUNet_compile=compiled)
            share, _ = agreement(root / "ours/case.nii.gz", root / name / "case.nii.gz")
            ratio = peer.seconds / ours.seconds
            print(f"{name}: {peer}, {ratio:.2f}× ours; {share:.2%} of labels agree")


if __name__ == "__main__":
    main()
