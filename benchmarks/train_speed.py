"""A training iteration with its data, the step alone and peak memory: stock against fast.

Stock is the libraries' networks in nnU-Net's loop, with its workers and, unless nnUNet_compile is
false, its `torch.compile`. Results are kept in the work folder, and the table shows all that are
there, so the ten can be measured in several calls.
"""

import json
import os
import resource
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
import torch
from train_inputs import (
    add_models,
    chosen_size,
    end_workers,
    on_engine,
    parser_for,
    prepare,
    settle_blur,
    started,
    synchronize,
)

from nnunet_organbench.engine import CHOICES
from nnunet_organbench.networks.table import ARCHITECTURES
from nnunet_organbench.processes import environment, usable_cores

FOLDS, EPOCHS, ITERATIONS, VALIDATIONS = 5, 1000, 250, 50


def seconds_each(work: Callable[[], object], warm: int, timed: int, device: str) -> float:
    """Time a run of calls as a whole: waiting for the device after each would change the work."""
    for _ in range(warm):
        work()
    synchronize(device)
    start = time.perf_counter()
    for _ in range(timed):
        work()
    synchronize(device)
    return (time.perf_counter() - start) / timed


def pin(cores: int) -> None:
    """Hold this process's threads, and the workers that it goes on to start, to so many cores."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    for thread in psutil.Process().threads():
        os.sched_setaffinity(thread.id, allowed)


def with_data(trainer: Any, cores: int, iterations: int) -> dict[str, float]:
    """Time training and validation iterations on so many cores."""
    pin(cores)
    trainer.share_cores()
    with environment({"nnUNet_n_proc_DA": str(trainer._workers)}):
        train, val = trainer.get_dataloaders()
    if stock := getattr(train, "generator", getattr(train, "data_loader", None)):
        end_workers(train)  # they start again, with the blur settled
        settle_blur(stock)
    device = trainer.device.type
    warm = 2 * trainer._workers + 2  # to use up the batches that were made while nothing was timed
    trainer.network.train()
    training = seconds_each(lambda: trainer.train_step(next(train)), warm, iterations, device)
    end_workers(train)
    trainer.network.eval()
    with torch.no_grad():
        validation = seconds_each(
            lambda: trainer.validation_step(next(val)), warm, iterations // 2 + 1, device
        )
    end_workers(val)
    return {"training": training, "validation": validation}


def measure(key: str, size: str, device: str, cores: list[int], iterations: int) -> dict[str, Any]:
    pin(max(cores))
    with started(key, size, device) as trainer:
        batch = next(trainer.dataloader_train)
        end_workers(trainer.dataloader_train, trainer.dataloader_val)
        batch["data"] = batch["data"].to(device)
        batch["target"] = [target.to(device) for target in batch["target"]]
        first = seconds_each(lambda: trainer.train_step(batch), 0, 1, device)
        step = seconds_each(lambda: trainer.train_step(batch), 3, iterations // 4 + 1, device)
        if device == "cuda":
            torch.cuda.reset_peak_memory_stats()  # cuDNN's trials take whatever is free
        by_cores = {str(n): with_data(trainer, n, iterations) for n in sorted(cores, reverse=True)}
        compiled = trainer._do_i_compile()
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    peak = torch.cuda.max_memory_allocated() if device == "cuda" else resident
    return {"first": first, "step": step, "gb": peak / 1e9, "compiled": compiled, "cores": by_cores}


def hours(seconds: dict[str, float]) -> float:
    epoch = ITERATIONS * seconds["training"] + VALIDATIONS * seconds["validation"]
    return FOLDS * EPOCHS * epoch / 3600


def versus(name: str, stock: float, fast: float, unit: str) -> str:
    return f"  {name:<32}{stock:9.1f}{fast:9.1f} {unit:<3}{stock / fast:6.2f}×"


def report(folder: Path) -> None:
    totals: dict[str, list[tuple[float, float]]] = {}
    for key, model in ARCHITECTURES.items():
        paths = [folder / f"{key}-{engine}.json" for engine in ("stock", "fast")]
        if not all(path.exists() for path in paths):
            continue
        stock, fast = (json.loads(path.read_text()) for path in paths)
        title = f"{model.label} (stock {'compiled' if stock['compiled'] else 'eager'})"
        print(f"{title:<34}{'stock':>9}{'fast':>9}")
        print(versus("first step", stock["first"], fast["first"], "s"))
        print(versus("step alone", 1000 * stock["step"], 1000 * fast["step"], "ms"))
        print(versus("peak memory", stock["gb"], fast["gb"], "GB"))
        for cores in sorted(stock["cores"].keys() & fast["cores"].keys(), key=int):
            theirs, ours = stock["cores"][cores], fast["cores"][cores]
            for name in theirs:
                label = f"{name} iteration, {cores} cores"
                print(versus(label, 1000 * theirs[name], 1000 * ours[name], "ms"))
            print(versus(f"five folds, {cores} cores", hours(theirs), hours(ours), "h"))
            totals.setdefault(cores, []).append((hours(theirs), hours(ours)))
    print("Projected training of the study, without checkpoints, plots and final validation")
    for cores, models in totals.items():
        theirs, ours = map(sum, zip(*models, strict=True))
        print(versus(f"{len(models)} of the ten, {cores} cores", theirs, ours, "h"))


def main() -> None:
    parser = parser_for(__doc__)
    add_models(parser)
    parser.add_argument("--engines", nargs="+", choices=CHOICES, default=CHOICES)
    parser.add_argument("--cores", type=int, nargs="+", default=[usable_cores()], help="as: 16 4")
    parser.add_argument("--iterations", type=int, default=60)
    arguments = parser.parse_args()
    size, device = chosen_size(arguments), arguments.device
    if max(arguments.cores) > usable_cores():
        parser.error(f"--cores asks for more than the {usable_cores()} that there are")
    prepare(arguments.work, size)
    folder = arguments.work / f"speed-{size}-{device}"
    folder.mkdir(exist_ok=True)
    for key in arguments.models:
        for engine in arguments.engines:
            path = folder / f"{key}-{engine}.json"
            path.unlink(missing_ok=True)
            settings = key, size, device, arguments.cores, arguments.iterations
            try:
                path.write_text(json.dumps(on_engine(engine, measure, *settings)))
                print(f"{key}, {engine}: {path.read_text()}", flush=True)
            except torch.OutOfMemoryError:
                print(f"{key}, {engine}: out of memory", flush=True)
    report(folder)


if __name__ == "__main__":
    main()
