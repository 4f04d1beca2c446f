"""Estimate a small CPU study on synthetic data, then run it, and print both.

Run on a quiet machine, from the repository's root: python -m benchmarks.study_estimate
"""

import argparse
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from nnunet_organbench import estimate_study
from nnunet_organbench.discovery import bundled_folder
from nnunet_organbench.study.demo import write_demo
from nnunet_organbench.study.estimating.sample import folder_bytes


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=30, help="in each of 3 epochs")
    parser.add_argument("--at-once", type=int, default=2, help="runs at a time")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        study = write_demo(folder)
        overrides = Path(bundled_folder("plans"), "demo.toml").read_text()
        recipe = overrides.replace("epoch = 100", f"epoch = {args.iterations}")
        (folder / "short.toml").write_text(recipe)
        text = study.read_text().replace('"demo"', '"short.toml"')
        text = re.sub(r"models = .*", 'models = ["plain_unet", "segresnet"]', text)
        study.write_text(text.replace("runs_at_once = 2", f"runs_at_once = {args.at_once}"))
        before, started = folder_bytes(folder), time.perf_counter()

        estimate = estimate_study(study)
        print(estimate.table.assign(seconds=estimate.table["hours"] * 3600).to_string())
        print(f"The estimate took {time.perf_counter() - started:.0f} s.", flush=True)

        cpu, started = _cpu_seconds(), time.perf_counter()
        program = Path(sys.executable).with_name("organbench")
        subprocess.run([program, "run", study], check=True, stdout=subprocess.DEVNULL)
        figures = {
            "seconds to the report": (estimate.elapsed_hours * 3600, time.perf_counter() - started),
            "all steps' seconds, against CPU seconds": (
                estimate.hours * 3600,
                _cpu_seconds() - cpu,
            ),
            "MB on disk": (estimate.disk_gb * 1000, (folder_bytes(folder) - before) / 1e6),
        }
    for name, (estimated, real) in figures.items():
        print(f"{name}: estimated {estimated:.1f}, real {real:.1f} ({estimated / real - 1:+.0%})")


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    main()
