"""Time `organbench compare`, from a synthetic cases.csv to the finished report.

Run from the repository's root: python -m benchmarks.report
With --verdicts, print instead how often the test over folds is wrong, and how often it finds a gap.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.stats.simulation import separated, simulate
from tests.stats.synthetic import synthetic_cases


def measure(models: int, cases: int, organs: int, *options: str) -> None:
    """Print the wall time, CPU time and peak memory so far of one fresh process."""
    with tempfile.TemporaryDirectory() as folder:
        synthetic_cases(models, cases, organs).to_csv(Path(folder, "cases.csv"), index=False)
        program = Path(sys.executable).with_name("organbench")
        command = [str(program), "compare", "cases.csv", "-o", "out", *options]
        before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(
        f"{models} models x {cases} cases x {organs} organs {' '.join(options)}: "
        f"{wall:.1f} s, CPU {cpu:.1f} s, {after.ru_maxrss / 1024:.0f} MB",
        flush=True,
    )


def verdicts(models: int) -> None:
    """Print the shares of 4000 simulated studies with a false verdict, and with a gap found."""

    def studies(**noise: object) -> np.ndarray:
        batches = (simulate(models, 1000, seed=100 + batch, **noise) for batch in range(4))
        return np.vstack([separated(dice) for dice in batches])

    unequal = np.where(np.arange(models) < min(2, models - 1), 3, 1)
    false = [
        studies(**noise).any(axis=1).mean() for noise in ({"run_sd": 0}, {}, {"scale": unequal})
    ]
    found = studies(gap=0.015)[:, : models - 1].mean()
    print(f"{models} models: false {', '.join(f'{x:.1%}' for x in false)}; found {found:.0%}")


if __name__ == "__main__":
    if "--verdicts" in sys.argv:
        for count in (2, 3, 10):
            verdicts(count)
    else:
        for size in ((2, 12, 5), (10, 300, 15), (19, 100, 100), (10, 3000, 15)):
            measure(*size, "--no-report")
            measure(*size)
