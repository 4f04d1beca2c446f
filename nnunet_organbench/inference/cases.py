"""Predicting preprocessed cases, with their export running beside the network."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Protocol

import numpy as np
import torch

from nnunet_organbench.engine.parts import Engine, Part
from nnunet_organbench.errors import InputError
from nnunet_organbench.inference.devices import ready_for
from nnunet_organbench.inference.export import Case, Export
from nnunet_organbench.inference.model import TrainedModel
from nnunet_organbench.inference.precision import Audited
from nnunet_organbench.inference.window import Network, SlidingWindow, Watch

# The network waits when export is this many steps behind.
_BACKLOG = 64


class Window(Protocol):
    """Our sliding window or nnU-Net's."""

    device: torch.device

    def slabs(
        self, image: np.ndarray, advance: Callable[[float], object], watches: Sequence[Watch] = ()
    ) -> Iterator[torch.Tensor]: ...


def open_window(
    model: TrainedModel,
    device: torch.device,
    engine: Engine,
    *,
    step: float = 0.5,
    sum_on_device: bool = True,
    batch_size: int | None = None,
) -> Window:
    """Return the engine's window. nnU-Net's takes one patch at a time."""
    if Part.WINDOW not in engine:
        from nnunet_organbench.inference.stock import StockWindow  # seconds to import

        model = replace(model, network=ready_for(device, model.network, engine))
        return StockWindow(model, device, step=step, sum_on_device=sum_on_device)
    classes, regions = model.labels.num_segmentation_heads, model.labels.has_regions
    networks: list[Network] = []
    for weights in model.weights.values():
        model.network.load_state_dict(weights)
        network = ready_for(device, model.network, engine)
        lower = Part.BFLOAT16 in engine
        networks.append(Audited(network, classes, regions=regions) if lower else network)
    return SlidingWindow(
        networks,
        model.configuration.patch_size,
        classes,
        device,
        mirror_axes=model.mirror_axes,
        step=step,
        batch_size=batch_size,
        sum_on_device=sum_on_device,
    )


class Steps:
    """One case's export, which runs in a pool of threads beside the network."""

    def __init__(self, pool: ThreadPoolExecutor, earlier: "Steps | None") -> None:
        self._pool = pool
        self._earlier: list[Future[None]] = earlier._steps[-1:] if earlier else []
        self._steps: list[Future[None]] = []

    def defer(self, step: Callable[[], None]) -> None:
        self._steps.append(self._pool.submit(step))

    def paced(self, slabs: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
        """Hold a slab back while the last case's export, or a backlog of this one's, is in memory.

        So a volume that comes as one slab is exported while the network takes the next.
        """
        for slab in slabs:
            wait(self._earlier)
            if len(self._steps) > _BACKLOG:
                self._steps[-_BACKLOG].result()
            yield slab

    def finish(self) -> None:
        """Wait for the steps so far. They were queued earlier, so a thread of the pool may too."""
        for step in self._steps:
            step.result()


def predict_cases(
    model: TrainedModel,
    window: Window,
    cases: Iterable[Case],
    advance: Callable[[float], object],
    *,
    save_probabilities: bool,
    workers: int,
) -> None:
    """Write one model's label maps, as `write_cases` does. `advance` is told of each share."""

    def predict(case: Case, steps: Steps) -> Callable[[], None]:
        export = Export(case, model, probabilities=save_probabilities)
        export.fill(steps.paced(window.slabs(case.image, advance)), steps.defer)
        return export.write

    write_cases(cases, predict, window.device, workers)


def write_cases(
    cases: Iterable[Case],
    predict: Callable[[Case, Steps], Callable[[], None]],
    device: torch.device,
    workers: int,
) -> None:
    """Write the label maps of preprocessed cases.

    Args:
        predict: Runs the networks over a case. What it returns is called once its steps are done.
        workers: Threads that resample and write.

    Raises:
        InputError: For the cases that could not be predicted, once the others are written.
    """
    faults: list[str] = []
    written: list[Future[None]] = []

    def finish(name: str, write: Callable[[], None], steps: Steps) -> None:
        try:
            steps.finish()
            write()
        except InputError as error:
            faults.append(f"{name}: {error}")

    with ThreadPoolExecutor(workers) as pool:
        steps = None
        for case in cases:
            name, steps = case.output.name, Steps(pool, steps)
            try:
                write = predict(case, steps)
            except InputError as error:
                faults.append(f"{name}: {error}")
                continue
            except torch.OutOfMemoryError as error:
                raise InputError(
                    f"{device} ran out of memory on one patch of {name}. Free some, or "
                    "use --not_on_device or fewer folds."
                ) from error
            if len(written) >= workers:
                written[-workers].result()  # a full disk stops the run here
            written.append(pool.submit(finish, name, write, steps))
            del case, write  # before the next case is read
    for each in written:
        each.result()
    if faults:
        raise InputError("\n".join(sorted(faults)))
