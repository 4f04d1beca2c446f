"""Time `organbench compare`, from a synthetic cases.csv to the finished report.

Run from the repository's root: python -m benchmarks.report
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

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


if __name__ == "__main__":
    for size in ((2, 12, 5), (10, 300, 15), (10, 3000, 15)):
        measure(*size, "--no-report")
        measure(*size)
