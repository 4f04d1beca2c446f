"""Learning curves on synthetic cases: the fast engine against stock runs.

All start from the same weights and draw their own batches. Each loss must be finite and fall.
"""

from itertools import combinations

import numpy as np
from train_inputs import add_models, chosen_size, on_engine, parser_for, prepare, started

WINDOWS = 10


def losses(key: str, size: str, device: str, iterations: int) -> np.ndarray:
    with started(key, size, device) as trainer:
        outputs = [trainer.train_step(next(trainer.dataloader_train)) for _ in range(iterations)]
        return np.array([float(output["loss"]) for output in outputs])


def main() -> None:
    parser = parser_for(__doc__)
    add_models(parser)
    parser.add_argument("--iterations", type=int, default=300)
    parser.add_argument("--stock-runs", type=int, default=2)
    arguments = parser.parse_args()
    size = chosen_size(arguments)
    prepare(arguments.work, size)
    runs = ["fast", *(f"stock {number + 1}" for number in range(arguments.stock_runs))]
    failed = []
    for key in arguments.models:
        print(f"{key}: mean loss in each tenth of {arguments.iterations} iterations")
        curves = {}
        for run in runs:
            settings = key, size, arguments.device, arguments.iterations
            each = on_engine(run.split()[0], losses, *settings)
            curve = curves[run] = np.array([part.mean() for part in np.array_split(each, WINDOWS)])
            print(f"  {run:<8}", *(f"{loss:6.3f}" for loss in curve), flush=True)
            if not (np.isfinite(each).all() and curve[-1] < curve[0]):
                failed.append(f"{key} ({run})")
        for first, second in combinations(runs, 2):
            gap = np.sqrt(np.mean((curves[first] - curves[second]) ** 2))
            print(f"  {first} against {second}: root mean square difference {gap:.3f}")
    if failed:
        raise SystemExit(f"not finite and falling: {', '.join(failed)}")


if __name__ == "__main__":
    main()
