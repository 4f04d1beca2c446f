"""Time `organbench predict` from its start to its first patch, beside nnU-Net's predictor.

The models have random weights, and the scan is a small synthetic one. The machine is warm: files
are cached, Numba has compiled, and no self-check is outstanding.
"""

import argparse
import io
import os
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from predict_inputs import Run, run, save, write_model

from nnunet_organbench.datasets.synthetic import abdomen

# Runs a command, and ends the process when a network is given its first patch.
_UNTIL_A_PATCH = """
import os, sys, threading, time
def stop(module, inputs):
    if getattr(inputs[0], "ndim", 0) == 5:
        os._exit(0)
def wait():
    while not hasattr(sys.modules.get("torch.nn.modules.module"), "Module"):
        time.sleep(0.2)
    sys.modules["torch.nn.modules.module"].register_module_forward_pre_hook(stop)
threading.Thread(target=wait, daemon=True).start()
"""
_COMMANDS = {
    "organbench predict": "from nnunet_organbench.cli.main import main\n"
    "main(['predict', *sys.argv[1:]])",
    "nnU-Net, in one process": "from nnunetv2.inference.predict_from_raw_data import *\n"
    "p = nnUNetPredictor(device=torch.device('cpu'))\n"
    "p.initialize_from_trained_model_folder(sys.argv[6], None)\n"
    "os.makedirs(sys.argv[4], exist_ok=True)\n"
    "p.predict_from_files_sequential(sys.argv[2], sys.argv[4])",
}


def _shown(taken: Run) -> str:
    return f"{taken.seconds:.2f} s ({taken.cpu_seconds:.2f} s of CPU)"


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    case = abdomen(np.random.default_rng(0), (4, 4, 4), "LAS")
    with tempfile.TemporaryDirectory() as scratch:
        floor = min(run("python", "-c", "import torch") for _ in range(args.repeats))
        print(f"import torch alone: {_shown(floor)}")
        for width, folds in ((8, 1), (32, 5)):
            root, grid = Path(scratch, str(width)), {"spacing_mm": (3, 3, 3), "patch": (64, 64, 64)}
            with redirect_stdout(io.StringIO()):
                model = write_model(root, case, width=width, folds=folds, **grid)
            save(case[0], root / "in/a_0000.nii.gz")
            for number, (name, code) in enumerate(_COMMANDS.items()):
                flags = "-i", root / "in", "-o", root / f"out{number}", "-m", model
                command = "python", "-c", _UNTIL_A_PATCH + code, *flags, "-device", "cpu"
                engine = "stock" if number else "fast"
                best = min(run(*command, ORGANBENCH_ENGINE=engine) for _ in range(args.repeats))
                print(f"width {width}, {folds} fold(s), {name}: {_shown(best)}")


if __name__ == "__main__":
    main()
