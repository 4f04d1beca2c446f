"""Predicting preprocessed cases, with their export running beside the network."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager
from torch import nn

from nnunet_organbench.errors import InputError
from nnunet_organbench.inference.devices import ready_for
from nnunet_organbench.inference.export import Case, Export
from nnunet_organbench.inference.window import SlidingWindow

# The network waits when export is this many slabs behind.
_BACKLOG = 32


def predict_cases(
    networks: nn.Module | Sequence[nn.Module],
    plans: PlansManager,
    configuration: ConfigurationManager,
    dataset_json: dict[str, Any],
    mirror_axes: Sequence[int] | None,
    device: torch.device,
    cases: Iterable[tuple[Any, dict[str, Any], Path | str]],
    *,
    save_probabilities: bool = False,
    step_size: float = 0.5,
    sum_on_device: bool = True,
    workers: int = 3,
) -> list[Path]:
    """Write the label maps of preprocessed cases, and return their paths.

    Args:
        networks: One, or an ensemble: not wrapped by DDP or `torch.compile`, and with deep
            supervision off. They are copied, and stay as they are.
        cases: Each is an image (NumPy or Blosc2), its properties, and a path without ending.
        workers: Threads that resample and write.

    Raises:
        InputError: For the cases that could not be predicted, once the others are written.
    """
    members = [networks] if isinstance(networks, nn.Module) else networks
    window = SlidingWindow(
        [ready_for(device, network) for network in members],
        configuration.patch_size,
        plans.get_label_manager(dataset_json).num_segmentation_heads,
        device,
        mirror_axes=mirror_axes or (),
        step=step_size,
        sum_on_device=sum_on_device,
    )
    faults: list[str] = []
    written: list[Future[Path]] = []
    with ThreadPoolExecutor(workers) as pool:
        for case in map(Case._make, cases):
            export = Export(
                case, plans, configuration, dataset_json, probabilities=save_probabilities
            )
            try:
                steps = _start(pool, export.steps(window.slabs(np.asarray(case.image[:]))))
            except InputError as error:
                faults.append(f"{Path(case.output).name}: {error}")
                continue
            except torch.OutOfMemoryError as error:
                raise InputError(
                    f"{device} ran out of memory on one patch of {Path(case.output).name}. Free "
                    "some, or use --not_on_device or fewer folds."
                ) from error
            if len(written) >= workers:
                written[-workers].result()  # a full disk stops the run here
            written.append(pool.submit(_finish, export, steps))
            del case, export  # before the next case is read
    paths = [each.result() for each in written]
    if faults:
        raise InputError("\n".join(faults))
    return paths


def _start(pool: ThreadPoolExecutor, steps: Iterable[Callable[[], None]]) -> list[Future[None]]:
    started: list[Future[None]] = []
    for step in steps:
        if len(started) >= _BACKLOG:
            started[-_BACKLOG].result()
        started.append(pool.submit(step))
    return started


def _finish(export: Export, steps: list[Future[None]]) -> Path:
    for step in steps:  # all were queued earlier, so this cannot wait on itself
        step.result()
    return export.write()
