"""Measure the peak RAM of `organbench predict` on a synthetic 512×512×1000 volume.

The model has the published spacing, patch and 15 organs, and random weights. On a CPU the full
network would take hours, so a narrow one predicts the volume without overlap or mirroring, neither
of which adds memory. The full one then predicts one patch, and the two peaks' sum bounds its own.
"""

import tempfile
from pathlib import Path

from predict_inputs import parser_for, real_case, regridded, run, save, sliver, write_model


def main() -> None:
    """Run the benchmark."""
    parser = parser_for(__doc__)
    parser.add_argument("--spacing", type=float, nargs=3, default=(0.8, 0.8, 1.0), metavar="MM")
    args = parser.parse_args()
    jobs: list[tuple[int, tuple[int, ...], list[str]]] = [(32, (512, 512, 1000), [])]
    if args.device == "cpu":
        quick = ["--disable_tta", "-step_size", "1"]
        jobs = [(2, (512, 512, 1000), quick), (32, (64, 64, 32), quick)]
    for width, shape, flags in jobs:
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch)
            model = write_model(root, sliver(args.data), width=width)
            save(regridded(real_case(args.data)[0], shape, args.spacing), root / "in/a_0000.nii.gz")
            folders = "-i", root / "in", "-o", root / "out", "-m", model
            ours = run("organbench", "predict", *folders, "-device", args.device, *flags)
        print(
            f"width {width}, {shape} voxels of {args.spacing} mm: peak {ours.peak_gb:.1f} GB, "
            f"{ours.seconds:.0f} s"
        )


if __name__ == "__main__":
    main()
