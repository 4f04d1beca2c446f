"""`organbench profile`: the size, arithmetic, time and memory of each architecture."""

import statistics
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from nnunetv2.experiment_planning.experiment_planners.network_topology import (
    get_pool_and_conv_props,
)
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager

from nnunet_organbench.engine import is_fast
from nnunet_organbench.errors import InputError
from nnunet_organbench.files import read_json, write_bytes
from nnunet_organbench.inference.cases import open_window
from nnunet_organbench.inference.devices import find_device
from nnunet_organbench.inference.model import TrainedModel, channel_names
from nnunet_organbench.io.sheets import csv_bytes
from nnunet_organbench.networks.base import Geometry
from nnunet_organbench.networks.cost import build_weightless, count_parameters, gflops
from nnunet_organbench.networks.table import ARCHITECTURES
from nnunet_organbench.planning.architectures import find_architecture, geometry_of, network_options
from nnunet_organbench.planning.overrides import (
    ANISOTROPIC,
    CONFIGURATIONS,
    ISOTROPIC,
    Overrides,
    read_overrides,
    stored_overrides,
)
from nnunet_organbench.progress import progress
from nnunet_organbench.workspace import dataset_name, nnunet_folder

BATCH_SIZE = 2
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
# The published study's median volumes, and its 15 organs with the background.
_AMOS_VOLUMES = {ANISOTROPIC: (104, 512, 512), ISOTROPIC: (213, 358, 358)}
_AMOS_CLASSES = 16


@dataclass(frozen=True)
class _Workload:
    geometry: Geometry
    volume: tuple[int, ...]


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
    if device is None and torch.cuda.is_available():
        device = "cuda"
    timed_on = find_device(device) if device is not None and repeats else None
    overrides, source, workloads = _published() if dataset is None else _planned(dataset, plans)
    names = [architectures] if isinstance(architectures, str) else architectures or ARCHITECTURES
    chosen = dict(map(find_architecture, names))
    labels = [architecture.label for architecture in chosen.values()]
    if twice := [label for label in labels if labels.count(label) > 1]:
        raise InputError(f"Two of the architectures are labelled {twice[0]}. Relabel one.")
    setups = [
        (each, workloads[each.configuration], network_options(overrides, trainer, each, source))
        for trainer, each in chosen.items()
    ]
    for architecture, workload, options in setups:
        architecture.check_patch(workload.geometry, options)

    rows = []
    for architecture, workload, options in setups:
        weightless = build_weightless(architecture, workload.geometry, options)
        row = {
            "model": architecture.label,
            "parameters": count_parameters(weightless),
            "gflops": round(gflops(weightless, workload.geometry), 3),
            "patch": "×".join(map(str, workload.geometry.patch_size)),
            "volume": "×".join(map(str, workload.volume)),
        }
        if timed_on is not None:
            network = architecture.build(workload.geometry, options, overrides.recipe.precision)
            network.deep_supervision = False
            try:
                row |= _measure(architecture.label, network, workload, timed_on, repeats)
            except torch.OutOfMemoryError:
                print(f"{architecture.label} does not fit on {timed_on}.", file=sys.stderr)
        rows.append(row)
    table = pd.DataFrame(rows, columns=COLUMNS).astype({"peak_memory_gb": float})
    if out is not None:
        write_bytes(Path(out).expanduser(), csv_bytes(table))
    return table


def _published() -> tuple[Overrides, str, dict[str, _Workload]]:
    overrides, source = read_overrides("amos")
    grids, workloads = overrides.as_json()["configurations"], {}
    for name, volume in _AMOS_VOLUMES.items():
        patch, spacing = grids[name]["patch_size"], grids[name]["spacing"] or [1, 1, 1]
        _, strides, kernels, _, _ = get_pool_and_conv_props(spacing, patch, 4, 999999)
        geometry = Geometry(1, _AMOS_CLASSES, tuple(patch), strides, kernels)
        workloads[name] = _Workload(geometry, volume)
    return overrides, source, workloads


def _planned(dataset: int | str, name: str) -> tuple[Overrides, str, dict[str, _Workload]]:
    file = nnunet_folder("preprocessed") / dataset_name(dataset) / f"{name}.json"
    if not file.is_file():
        raise InputError(f"{file} is missing. Run: organbench plan -d {dataset}")
    plans, description = PlansManager(read_json(file)), read_json(file.with_name("dataset.json"))
    overrides = stored_overrides(plans.plans)
    classes = plans.get_label_manager(description).num_segmentation_heads
    workloads = {}
    for key in CONFIGURATIONS:
        configuration = plans.get_configuration(key)
        geometry = geometry_of(
            configuration.configuration, len(channel_names(description)), classes
        )
        volume = tuple(map(round, configuration.median_image_size_in_voxels))
        workloads[key] = _Workload(geometry, volume)
    return overrides, str(file), workloads


def _measure(
    label: str, network: torch.nn.Module, workload: _Workload, device: torch.device, repeats: int
) -> dict[str, Any]:
    """Time the sliding window over noise, after one pass that warms a GPU up."""
    geometry, on_cuda = workload.geometry, device.type == "cuda"
    window = open_window(_untrained(network, geometry), device, batch_size=BATCH_SIZE)
    shape = (geometry.input_channels, *workload.volume)
    image = np.random.default_rng(0).standard_normal(shape, np.float32)
    warm_ups = int(device.type != "cpu")

    def one_pass() -> float:
        start = time.perf_counter()
        for slab in window.slabs(image, advance):
            slab[0, 0, 0, 0].item()  # waits for the GPU
        return time.perf_counter() - start

    with progress(f"Timing {label}", warm_ups + repeats) as advance:
        if warm_ups:
            one_pass()
        if on_cuda:
            torch.cuda.reset_peak_memory_stats(device)
        seconds = round(statistics.median(one_pass() for _ in range(repeats)), 4)
    peak_gb = round(torch.cuda.max_memory_allocated(device) / 1e9, 3) if on_cuda else None
    engine = "" if is_fast(device.type) else ", stock engine"
    return {"seconds": seconds, "peak_memory_gb": peak_gb, "device": _name(device) + engine}


def _untrained(network: torch.nn.Module, geometry: Geometry) -> TrainedModel:
    """Describe a network to a window, which reads only the patch and the number of labels."""
    return TrainedModel(
        PlansManager({"label_manager": "LabelManager"}),
        ConfigurationManager({"architecture": None, "patch_size": geometry.patch_size}),
        {"labels": {"background": 0} | {str(n): n for n in range(1, geometry.classes)}},
        mirror_axes=(),
        network=network,
        weights={"all": network.state_dict()},
    )


def _name(device: torch.device) -> str:
    if device.type != "cpu":
        return torch.cuda.get_device_name(device) if device.type == "cuda" else "Apple MPS"
    about = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    return f"{about.get('cpu_name') or 'CPU'}, {torch.get_num_threads()} thread(s)"
