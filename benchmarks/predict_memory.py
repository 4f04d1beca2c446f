"""Measure the peak RAM and GPU memory of `organbench predict` on a synthetic 512×512×1000 volume.

The model has the published spacing, patch and 15 organs, and random weights. On a CPU the full
network would take hours, so a narrow one predicts the volume without overlap or mirroring, neither
of which adds memory. The full one then predicts one patch, and the two peaks' sum bounds its own.
On a GPU the full network predicts it with five folds, under each engine.
"""

import tempfile
from pathlib import Path

from predict_inputs import parser_for, real_case, regridded, run, save, sliver, write_model

# The command, followed by torch's own count. CUDA's context, which that leaves out, is what the
# card has in use beyond it, if no other process is there.
_MEASURED = """
import sys
from nnunet_organbench.cli.main import main
status = main(sys.argv[1:])
import torch
if torch.cuda.is_initialized():
    free, total = torch.cuda.mem_get_info()
    context = total - free - torch.cuda.memory_reserved()
    peaks = torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved(), context
    print("GPU GB allocated, reserved and in the context:", *(f"{p / 1e9:.1f}" for p in peaks))
else:
    print("GPU: none")
sys.exit(status)
"""


def main() -> None:
    """Run the benchmark."""
    parser = parser_for(__doc__)
    parser.add_argument("--spacing", type=float, nargs=3, default=(0.8, 0.8, 1.0), metavar="MM")
    parser.add_argument("--slices", type=int, default=1000)
    parser.add_argument("--members", type=int, default=1, help="an ensemble of so many copies")
    args = parser.parse_args()
    whole: tuple[int, ...] = (512, 512, args.slices)
    if args.device == "cpu":
        jobs, engines, folds = [(2, whole), (32, (64, 64, 32))], ["fast"], 1
        flags = ["--disable_tta", "-step_size", "1"]
    else:
        jobs, engines, folds, flags = [(32, whole)], ["fast", "stock"], 5, []
    for width, shape in jobs:
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch)
            model = write_model(root, sliver(args.data), width=width, folds=folds)
            save(regridded(real_case(args.data)[0], shape, args.spacing), root / "in/a_0000.nii.gz")
            models = ["-m", model] * args.members
            command = "predict", "-i", root / "in", "-o", root / "out", *models, *flags
            for engine in engines:
                arguments = "-c", _MEASURED, *command, "-device", args.device
                ours = run("python", *arguments, ORGANBENCH_ENGINE=engine)
                print(f"width {width}, {shape} voxels of {args.spacing} mm, {engine}: {ours}")
                print(" ", ours.output.splitlines()[-1])


if __name__ == "__main__":
    main()
