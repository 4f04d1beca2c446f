"""`organbench profile`: the size, arithmetic, time and memory of each architecture."""

import statistics
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from nnunet_organbench.engine.cache import device_name
from nnunet_organbench.engine.checker import Checker
from nnunet_organbench.engine.choice import choose
from nnunet_organbench.engine.parts import Engine, Part
from nnunet_organbench.errors import InputError
from nnunet_organbench.files import user_path
from nnunet_organbench.inference.cases import open_window
from nnunet_organbench.inference.choosing import say
from nnunet_organbench.inference.devices import find_device
from nnunet_organbench.inference.model import untrained_model
from nnunet_organbench.inference.stock import StockWindow
from nnunet_organbench.inference.workloads import Workload, workloads
from nnunet_organbench.io.sheets import csv_bytes
from nnunet_organbench.io.written import Written
from nnunet_organbench.networks.cost import build_weightless, count_parameters, gflops
from nnunet_organbench.progress import progress

BATCH_SIZE = 2
_UNTRAINED = {Part.BFLOAT16: "its audits need trained weights"}
COLUMNS = (
    "model",
    "parameters",
    "gflops",
    "seconds",
    "peak_memory_gb",
    "device",
    "patch",
    "volume",
)


def profile(
    architectures: Sequence[str] | str | None = None,
    out: str | Path | None = None,
    *,
    dataset: int | str | None = None,
    plans: str = "nnUNetPlans",
    device: str | torch.device | None = None,
    repeats: int = 3,
) -> pd.DataFrame:
    """Return the efficiency table, with a row for each architecture. No training is needed.

    Args:
        architectures: Keys such as `swin_unetr`, or trainers' names. By default, the ten.
        out: A CSV file to write, which the report reads as its costs.
        dataset, plans: Take patches, options and median volumes from these plans. By default
            they are the published AMOS set-up's.
        device: Where to time. By default the GPU; without one, nothing is timed.
        repeats: The time is the median of this many passes. With 0, nothing is timed.
    """
    if repeats < 0:
        raise InputError(f"--repeats is {repeats}. Give 0 or more.")
    if out is not None and Path(out).suffix.lower() != ".csv":
        raise InputError(f"{out} is to hold a CSV table. Give a file name that ends in .csv.")
    if file := out and user_path(out):
        written = Written(file.parent, "Give another file with -o")
        written.require_ours([file.name])
    if device is None and torch.cuda.is_available():
        device = "cuda"
    timed_on = find_device(device) if device is not None and repeats else None
    work = workloads(architectures, dataset, plans)
    with Checker(say) as checker:  # before this process takes the GPU
        jobs = [workload.job(timed_on) for workload in work] if timed_on is not None else []
        engines = [choose(job, checker, ruled_out=_UNTRAINED) for job in jobs]

    rows = []
    for number, workload in enumerate(work):
        architecture = workload.architecture
        weightless = build_weightless(architecture, workload.geometry, workload.options)
        row = {
            "model": architecture.label,
            "parameters": count_parameters(weightless),
            "gflops": round(gflops(weightless, workload.geometry), 3),
            "patch": "×".join(map(str, workload.geometry.patch_size)),
            "volume": "×".join(map(str, workload.volume)),
        }
        if timed_on is not None:
            try:
                row |= _measure(workload, engines[number], timed_on, repeats)
            except torch.OutOfMemoryError:
                print(f"{architecture.label} does not fit on {timed_on}.", file=sys.stderr)
        rows.append(row)
    table = pd.DataFrame(rows, columns=COLUMNS).astype({"peak_memory_gb": float})
    if file:
        written.write_bytes(file.name, csv_bytes(table))
    return table


def _measure(
    workload: Workload, engine: Engine, device: torch.device, repeats: int
) -> dict[str, Any]:
    """Time the sliding window over noise, after one pass that warms a GPU up."""
    geometry, label, on_cuda = workload.geometry, workload.architecture.label, device.type == "cuda"
    network = workload.architecture.build(geometry, workload.options, workload.recipe.precision)
    network.deep_supervision = False
    model = untrained_model(network, geometry.patch_size, geometry.classes)
    window = open_window(model, device, engine, batch_size=BATCH_SIZE)
    shape = (geometry.input_channels, *workload.volume)
    image = np.random.default_rng(0).standard_normal(shape, np.float32)
    warm_ups = int(device.type != "cpu")

    def one_pass() -> float:
        start = time.perf_counter()
        if isinstance(window, StockWindow):  # As ours does, it leaves the logits on the device.
            slabs: Any = [window.logits_on_device(image)]
            advance(1)
        else:
            slabs = window.slabs(image, advance)
        for slab in slabs:
            slab[0, 0, 0, 0].item()  # waits for the GPU
        return time.perf_counter() - start

    with progress(f"Timing {label}", warm_ups + repeats) as advance:
        if warm_ups:
            one_pass()
        if on_cuda:
            torch.cuda.reset_peak_memory_stats(device)
        seconds = round(statistics.median(one_pass() for _ in range(repeats)), 4)
    peak_gb = round(torch.cuda.max_memory_allocated(device) / 1e9, 3) if on_cuda else None
    name = device_name(device) + f", {torch.get_num_threads()} thread(s)" * (device.type == "cpu")
    lacking = [
        part for part in (Part.LAYERS, Part.WINDOW) if part in engine.notes.keys() - engine.parts
    ]
    name += ", stock engine" if not engine.parts else "".join(f", stock {x}" for x in lacking)
    return {"seconds": seconds, "peak_memory_gb": peak_gb, "device": name}
